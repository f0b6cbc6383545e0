"""From a chat request to tokens, through a model's own chat template."""

from typing import Any

from jinja2 import TemplateError

from rollyard.chat.lenient import arguments_from
from rollyard.core.errors import Fault, UsageError
from rollyard.core.json import JsonObject

_PROBE = "zq_probe"


class Template:
    """Templates drop or refuse what they do not know, so each is asked what it can show."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        if not tokenizer.chat_template:
            raise UsageError(f"'{name}' has no chat template. Use an instruction-tuned model.")
        self._tokenizer = tokenizer
        self._name = name
        user = {"role": "user", "content": "Hello."}
        parameters = {"type": "object", "properties": {}}
        function = {"name": _PROBE, "description": "A tool.", "parameters": parameters}
        self.knows_tools = self._shows([user], [{"type": "function", "function": function}])
        self._knows_system = self._shows([{"role": "system", "content": _PROBE}, user], None)

    def tokens(self, request: JsonObject) -> list[int]:
        messages = [_for_template(message) for message in request["messages"]]
        if not self._knows_system and messages[0]["role"] == "system" and messages[1:]:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        options = request.get("chat_template_kwargs", {})
        try:
            text = self._render(messages, request.get("tools"), **options)
        except TemplateError as error:
            raise Fault(
                "template_error",
                f"the chat template of {self._name} refused the conversation: {error}. "
                "Try --tool-style prompt.",
            ) from None
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _shows(self, messages: list[JsonObject], tools: list[JsonObject] | None) -> bool:
        try:
            return _PROBE in self._render(messages, tools)
        except TemplateError:
            return False

    def _render(
        self, messages: list[JsonObject], tools: list[JsonObject] | None, **options: object
    ) -> str:
        text: str = self._tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, tokenize=False, **options
        )
        return text


def _for_template(message: JsonObject) -> JsonObject:
    """Templates want text where the wire has null, and arguments as an object."""
    message = {**message, "content": message.get("content") or ""}
    if "tool_calls" in message:
        message["tool_calls"] = [
            {
                **call,
                "function": {
                    "name": call["function"]["name"],
                    "arguments": arguments_from(call["function"]["arguments"]),
                },
            }
            for call in message["tool_calls"]
        ]
    return message
