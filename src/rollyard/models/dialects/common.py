"""The pieces of the chat-completions form that every dialect reads or writes."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rollyard.core.model import Dialect
from rollyard.models.json_repair import loads
from rollyard.util.json import JsonObject

NOTHING = "(nothing)"
"""Stands in for empty content, which strict servers refuse."""
SYSTEM_ROLES = ("system", "developer")
CHAT_ONLY = frozenset(
    {"seed", "n", "frequency_penalty", "presence_penalty", "logit_bias", "stream_options"}
)
"""The fields of a chat request that the other dialects have no counterpart for."""


class Original(NamedTuple):
    """A reply as its server gave it: its blocks or items, or for chat its one message."""

    dialect: Dialect
    output: list[JsonObject]


class AssistantMessage(dict[str, Any]):
    """A reply in the chat form, which also holds the original.

    A request in the same dialect sends the original back, with its reasoning and signatures.
    """

    original: Original

    @staticmethod
    def of(message: JsonObject, original: Original | None) -> JsonObject:
        if original is None:
            return message
        made = AssistantMessage(message)
        made.original = original
        return made


def original_in(message: JsonObject, dialect: Dialect) -> list[JsonObject]:
    """Return what a message came as, if it came in this dialect."""
    same = isinstance(message, AssistantMessage) and message.original.dialect == dialect
    return message.original.output if same else []  # type: ignore[attr-defined]


def with_calls(
    output: Iterable[JsonObject],
    kind: str,
    calls: list[JsonObject],
    write: Callable[[JsonObject], JsonObject],
) -> list[JsonObject]:
    """Return a reply's original output, with each of its calls as the conversation now has it.

    The conversation may have mended a call's id, name or arguments, or found one in the text.
    """
    left = [*map(write, reversed(calls))]
    kept = [
        each | left.pop() if each.get("type") == kind else each
        for each in output
        if left or each.get("type") != kind
    ]
    return [*kept, *reversed(left)]


def assistant_message(text: str, reasoning: str, calls: list[JsonObject]) -> JsonObject:
    """Return an assistant's message, without the fields that would be empty."""
    optional = {"reasoning_content": reasoning, "tool_calls": calls}
    return {"role": "assistant", "content": text or None} | {k: v for k, v in optional.items() if v}


def tool_call(call_id: object, name: object, arguments: object) -> JsonObject:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def picture(url: object) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": url}}


def simplest(parts: list[JsonObject]) -> str | list[JsonObject]:
    """Return content as plain text if it holds nothing else, as some servers take no list."""
    if all(part.get("type") == "text" for part in parts):
        return "\n\n".join(str(part.get("text")) for part in parts)
    return parts


def tool_messages(call_id: object, parts: list[JsonObject]) -> tuple[JsonObject, list[JsonObject]]:
    """Return a call's result as a tool message, and the pictures that one cannot hold."""
    text = simplest([part for part in parts if part.get("type") == "text"])
    message = {"role": "tool", "tool_call_id": call_id, "content": text or NOTHING}
    return message, [part for part in parts if part.get("type") != "text"]


def completion(
    response: JsonObject, message: JsonObject, finish_reason: str, usage: JsonObject | None
) -> JsonObject:
    """Return a chat completion, with the response's id and model."""
    return {
        "id": response.get("id"),
        "object": "chat.completion",
        "created": int(count(response.get("created_at"))),
        "model": response.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage,
    }


def chat_usage(read: int, written: int, details: JsonObject, reasoning: int) -> JsonObject:
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


def event_in(line: bytes) -> JsonObject:
    """Return the JSON of one line of a stream of server-sent events, or an empty object."""
    return as_object(loads(line[5:])) if line.startswith(b"data:") else {}


def parts_of(content: object) -> list[JsonObject]:
    """Return content, which may be text, a list of parts or null, as a list of parts."""
    if isinstance(content, list):
        texts = ({"type": "text", "text": p} if isinstance(p, str) else p for p in content)
        return objects([*texts])
    return [{"type": "text", "text": content}] if isinstance(content, str) and content else []


def text_in(content: object) -> str:
    """Return the text of some content, which may be text, a list of parts or null."""
    if isinstance(content, str):
        return content
    return "".join(text for part in parts_of(content) if isinstance(text := part.get("text"), str))


def given(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def as_object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[JsonObject]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def count(value: object) -> int:
    """Return a server's count of tokens, or 0 if it is not one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e15 else 0
