"""Putting a streamed chat completion together again, for the record."""

from typing import Any

from rollyard.models.json_repair import loads
from rollyard.util.json import JsonObject

_REPEATED = frozenset({"id", "type", "role", "finish_reason", "object", "model", "name"})
"""Fields that a chunk gives whole. Other text arrives in pieces."""


class StreamAccumulator:
    """Merges the server-sent events of a stream into one chat completion."""

    def __init__(self) -> None:
        self.ended = False
        self._whole: JsonObject = {}

    def error(self) -> JsonObject | None:
        return {"error": error} if (error := self._whole.get("error")) else None

    def add(self, line: bytes) -> None:
        self.ended |= line.removeprefix(b"data:").strip() == b"[DONE]"
        chunk = loads(line.removeprefix(b"data:")) if line.startswith(b"data:") else None
        if isinstance(chunk, dict):
            choices = chunk.pop("choices", None)
            self._whole |= {key: value for key, value in chunk.items() if value is not None}
            _merge(self._whole, {"choices": choices})

    def completion(self) -> JsonObject | None:
        """Return the whole completion, or None unless a choice reached its end."""
        choices = [each for each in self._whole.get("choices") or () if isinstance(each, dict)]
        if not any(choice.get("finish_reason") for choice in choices):
            return None
        for choice in choices:
            delta = choice.pop("delta", None)
            choice["message"] = {"role": "assistant", "content": None, **(delta or {})}
            for call in choice["message"].get("tool_calls") or ():
                call.pop("index", None)
        return self._whole | {"object": "chat.completion"}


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
