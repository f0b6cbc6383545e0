"""The JSON of each model API. No code outside `models` reads it.

Chat completions are the common form: the other dialects translate to and from it. Each module has:

- `PATH`, and the fields that repeat a conversation: `MESSAGES` and `PROMPT_IDS`;
- `fields_from_chat` and `messages_from_chat`, which write a request, and `to_chat`, which reads it;
- `is_reply` and `to_completion`, which read a response, and `Stream`, which puts one together;
- `swap_pictures`.
"""

from rollyard.models.dialects import chat, messages, responses

DIALECTS = {"chat": chat, "responses": responses, "messages": messages}
