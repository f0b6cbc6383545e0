"""OpenAI's chat completions: the common form, and so all but unchanged here."""

from collections.abc import Callable
from typing import Any

from rollyard.models.dialects.common import as_object, event_in, objects
from rollyard.util.json import JsonObject

PATH = "/chat/completions"
MESSAGES = "messages"
"""The field of a request that repeats the conversation so far."""
PROMPT_IDS = "prompt_token_ids"
"""The field of a response that repeats it, as vLLM gives it. A choice has its `token_ids`."""

_GAVE_UP = ("error", "abort", "insufficient_system_resource")
_REPEATED = frozenset({"id", "type", "role", "finish_reason", "object", "model", "name"})
"""Fields that a stream's chunk gives whole. Other text arrives in pieces."""


def fields_from_chat(fields: JsonObject, system: str) -> JsonObject:
    return fields


def messages_from_chat(messages: list[JsonObject]) -> list[JsonObject]:
    return messages


def to_chat(request: JsonObject) -> JsonObject:
    return request


def to_completion(response: JsonObject) -> JsonObject:
    return response


def is_reply(body: object) -> bool:
    """Return whether a body is a chat completion that the server did not give up on."""
    match body:
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            reason = choice.get("finish_reason")
            return bool(message or reason) and reason not in _GAVE_UP
    return False


def swap_pictures(message: JsonObject, swap: Callable[[str], str]) -> JsonObject:
    """Return the message with each picture's address replaced by what `swap` makes of it."""

    def swapped(part: Any) -> object:
        match part:
            case {"image_url": {"url": str(url)} as image}:
                return {**part, "image_url": {**image, "url": swap(url)}}
        return part

    parts = message.get("content")
    return message | {"content": [*map(swapped, parts)]} if isinstance(parts, list) else message


class Stream:
    """Merges the server-sent events of a stream into one chat completion."""

    def __init__(self) -> None:
        self.ended = False
        self._whole: JsonObject = {}

    def add(self, line: bytes) -> None:
        self.ended |= line.removeprefix(b"data:").strip() == b"[DONE]"
        if chunk := event_in(line):
            choices = chunk.pop("choices", None)
            self._whole |= {key: value for key, value in chunk.items() if value is not None}
            _merge(self._whole, {"choices": choices})
            self.ended |= bool(chunk.get("error"))

    def whole(self) -> JsonObject | None:
        """Return the completion, or the error that ended the stream, or None if it broke off."""
        choices = objects(self._whole.get("choices"))
        if not any(choice.get("finish_reason") for choice in choices):
            return {"error": error} if (error := self._whole.get("error")) else None
        return self._whole | {"object": "chat.completion", "choices": [*map(_finished, choices)]}


def _finished(choice: JsonObject) -> JsonObject:
    message = {"role": "assistant", "content": None, **as_object(choice.get("delta"))}
    for call in objects(message.get("tool_calls")):
        call.pop("index", None)
    return {key: value for key, value in choice.items() if key != "delta"} | {"message": message}


def _merge(whole: JsonObject, piece: JsonObject) -> None:
    for key, value in piece.items():
        held = whole.get(key)
        if isinstance(value, dict) and isinstance(held, dict):
            _merge(held, value)
        elif isinstance(value, list) and isinstance(held, list):
            _extend(held, value)
        elif isinstance(value, str) and isinstance(held, str) and key not in _REPEATED:
            whole[key] = held + value
        elif value or (value is not None and held is None):
            whole[key] = value


def _extend(held: list[Any], more: list[Any]) -> None:
    """Add streamed items to a list, merging each into the one with the same `index`."""
    for item in more:
        index = item.get("index") if isinstance(item, dict) else None
        begun = (each for each in held if isinstance(each, dict) and each.get("index") == index)
        if index is not None and (same := next(begun, None)):
            _merge(same, item)
        else:
            held.append(item)
