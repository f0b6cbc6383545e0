"""Translating one episode's requests to the chat form, and the replies back."""

import json
from collections.abc import Hashable
from hashlib import blake2b

from pydantic_core import to_json

from rollyard.core.errors import Fault
from rollyard.core.model import Dialect
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.common import AssistantMessage, Original, as_object, objects
from rollyard.models.dialects.responses import items_in
from rollyard.models.gateway.replies import in_dialect
from rollyard.models.view import View, read_message
from rollyard.util.json import JsonObject

_PORTABLE = {
    *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed"),
    *("reasoning_effort", "logprobs"),
}
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


def bad_request(message: str) -> Fault:
    return Fault("bad_request", message)


class Translator:
    """The gateway's memory of an episode.

    A program cannot send back the signed reasoning of another dialect, so that is kept here and
    put back. So are the conversations that `previous_response_id` stands for.
    """

    def __init__(self) -> None:
        self._replies: dict[Hashable, JsonObject] = {}
        self._histories: dict[object, list[JsonObject]] = {}

    def whole(self, dialect: Dialect, body: object) -> JsonObject:
        """Return a request with all of its conversation. Raises `Fault` if it is malformed."""
        name = DIALECTS[dialect].MESSAGES
        listed = as_object(body).get(name)
        is_text = dialect == "responses" and isinstance(listed, str)
        if not isinstance(body, dict) or not (is_text or (listed and objects(listed) == listed)):
            raise bad_request(
                f"the request must be a JSON object, with a list of objects as {name}."
            )
        if dialect != "responses":
            return body
        if kept := next((each for each in ("conversation", "background") if body.get(each)), None):
            raise bad_request(f"a call with `{kept}` cannot be recorded. Send the whole input.")
        if (previous := body.get("previous_response_id")) is None:
            return body
        if (history := self._histories.get(str(previous))) is None:
            raise bad_request("previous_response_id names no response of this episode.")
        rest = {key: value for key, value in body.items() if key != "previous_response_id"}
        return rest | {name: history + items_in(listed)}

    def note(self, dialect: Dialect, body: JsonObject, response: JsonObject) -> None:
        """Remember a response that a later request may name."""
        if dialect == "responses":
            history = items_in(body["input"]) + objects(response.get("output"))
            self._histories[response.get("id")] = history

    def request(self, dialect: Dialect, body: JsonObject) -> JsonObject:
        """Return a request in the chat form, for a model of another dialect."""
        chat = DIALECTS[dialect].to_chat(body)
        for tool in objects(chat.get("tools")):
            if "function" not in tool:
                kind = str(tool.get("type"))[:60]
                raise bad_request(f"a tool of type '{kind}' works only in its own API. See --api.")
        for part in (p for each in chat["messages"] for p in objects(each.get("content"))):
            if (kind := str(part.get("type"))[:60]) not in ("text", "image_url", "refusal"):
                raise bad_request(f"content of type '{kind}' works only in its own API. See --api.")
        if chat.get("n") not in (None, 1):
            raise bad_request("n above 1 works only with a server of chat completions. See --api.")
        messages = [self._restored(at, each) for at, each in enumerate(chat["messages"])]
        fields = {k: v for k, v in chat.items() if k in _PORTABLE and v is not None}
        return fields | {"messages": messages}

    def response(
        self, dialect: Dialect, request: JsonObject, view: View, completion: JsonObject
    ) -> JsonObject:
        """Return the reply to a `request`, for the client. `completion` is what it is to hear."""
        place, choice = len(request["messages"]), completion["choices"][0]
        # From what it holds, so that a resumed program sends the same ids again.
        name = blake2b(
            to_json([place, request["messages"][-1:], choice]), digest_size=12
        ).hexdigest()
        message = dict(choice["message"])
        if calls := objects(message.get("tool_calls")):
            message["tool_calls"] = [
                call | {"id": call.get("id") or f"c{name[:6]}{at:02d}"}
                for at, call in enumerate(calls)
            ]
        said = view.choice["message"]
        self._replies[place, _gist(message)] = said
        if calls:
            self._replies[_gist(message)] = said
        named = {"model": completion.get("model") or request.get("model")}
        heard = completion | named | {"choices": [choice | {"message": message}]}
        return in_dialect(dialect, heard, name)

    def _restored(self, place: int, message: JsonObject) -> JsonObject:
        """Return an assistant's message with the reasoning that it came with, and no other."""
        if message.get("role") != "assistant":
            return message
        plain = {key: value for key, value in message.items() if key in ("role", "content")}
        calls, gist = objects(message.get("tool_calls")), _gist(message)
        said = self._replies.get((place, gist)) or self._replies.get(gist)
        if said is None or isinstance(said, AssistantMessage):
            plain |= {"tool_calls": calls} if calls else {}
            return AssistantMessage.of(plain, said.original if said else None)
        if calls:
            own = objects(said.get("tool_calls")) or [{}] * len(calls)
            plain["tool_calls"] = [
                call | {name: was[name] for name in ("extra_content",) if name in was}
                for call, was in zip(calls, own, strict=True)
            ]
            plain |= {name: said[name] for name in _REASONING if said.get(name)}
        return AssistantMessage.of(plain, Original("chat", [said]))


def _gist(message: JsonObject) -> Hashable:
    """Return what a reply says, in a form that each dialect's round trip leaves alone."""
    said = read_message(message)
    ids = tuple(str(call.get("id")) for call in objects(message.get("tool_calls")))
    calls = [(call.name, call.arguments or {}) for call in said.tool_calls]
    return said.text.strip(), ids, json.dumps(calls, sort_keys=True)
