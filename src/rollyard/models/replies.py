"""Reading a model's reply: its calls, or its answer, or the cause of there being neither."""

import re
from dataclasses import dataclass, field

from rollyard.core.model import Exchange
from rollyard.models.dialects.common import AssistantMessage, Original, text_in
from rollyard.models.errors import error_in
from rollyard.models.json_repair import arguments_from
from rollyard.models.tool_parser import Schemas, Written, find_calls, split_thought
from rollyard.models.view import View
from rollyard.util.json import JsonObject

_REASONING = ("reasoning_content", "reasoning")
_NAMESPACE = re.compile(r"^[\w.-]+[.:/]")


@dataclass(slots=True)
class ParsedToolCall:
    """A call as the model made it. `arguments` is None if they could not be read."""

    tool: str
    arguments: JsonObject | None
    id: str | None = None
    carried: JsonObject = field(default_factory=dict)
    """Fields that the server wants back with the call, such as a signature of its thinking."""


@dataclass(slots=True)
class Reply:
    """A model's reply, parsed.

    `text` is all that the model said, less its thinking; `prose` leaves out its calls too.
    """

    text: str = ""
    prose: str = ""
    attempts: list[ParsedToolCall] = field(default_factory=list)
    written: bool = False
    """Whether the attempts stand in `text`."""
    lost_call: bool = False
    """Whether there was a further call, too broken to be listed."""
    unusable: str | None = None
    carried: JsonObject = field(default_factory=dict)
    """Fields that the server wants back with the calls."""
    original: Original | None = None
    """The reply as it came, if the server may want more of it back than that."""


def read_reply(view: View, schemas: Schemas, *, replies: bool) -> Reply:
    """Read a completion, or a server's report that it could not parse what the model wrote."""
    choice = view.choice
    message = choice.get("message") or {}
    if not choice:
        message = {"content": error_in(view.completion).get("failed_generation")}
    cut_off = choice.get("finish_reason") == "length"
    thought, said = split_thought(text_in(message.get("content")))
    text = said.strip()

    reply = Reply(text, text, original=_original(message))
    if choice.get("finish_reason") == "rejected":
        reply.unusable = "rejected_call"
        return reply
    if schemas:
        _read_native(message, reply, cut_off=cut_off)
    if schemas and not reply.attempts:
        written = find_calls(text, schemas, replies=replies)
        reply.lost_call |= written.broken
        if written.calls:
            reply.attempts = [ParsedToolCall(call.tool, call.arguments) for call in written.calls]
            reply.prose, reply.written = written.prose, True

    for attempt in reply.attempts:
        # Some open models put a namespace before the name, as in `functions.guess`.
        if attempt.tool not in schemas and (bare := _NAMESPACE.sub("", attempt.tool)) in schemas:
            attempt.tool = bare

    if any(attempt.arguments is not None for attempt in reply.attempts):
        return reply
    broken = bool(reply.attempts) or reply.lost_call
    refusal = text_in(message.get("refusal")).strip()
    if not choice:
        reply.unusable = "rejected_call"
    elif replies and text and not broken:
        return reply
    elif cut_off:
        reply.unusable = "cut_off"
    elif broken:
        reply.unusable = "broken_call"
    elif refusal or choice.get("finish_reason") == "content_filter":
        reply.text = reply.prose = text or refusal
        reply.unusable = "refusal"
    elif schemas and _in_reasoning(message, thought, schemas).calls:
        reply.unusable = "call_in_reasoning"
    else:
        reply.unusable = "no_call" if text else "empty_reply"
    return reply


def _original(message: JsonObject) -> Original | None:
    if isinstance(message, AssistantMessage):
        return message.original
    thinks = message.get("reasoning_content") or isinstance(message.get("content"), list)
    return Original("chat", [message]) if thinks else None


def _read_native(message: JsonObject, reply: Reply, *, cut_off: bool) -> None:
    """Add the calls in the message's `tool_calls` to the reply."""
    entries = message.get("tool_calls") or message.get("function_call") or []
    entries = entries if isinstance(entries, list) else [entries]
    for entry in entries:
        function = entry.get("function", entry) if isinstance(entry, dict) else None
        name = function.get("name") if isinstance(function, dict) else None
        if not isinstance(function, dict) or not isinstance(name, str) or not name.strip():
            reply.lost_call = True
            continue
        given = function.get("arguments")
        never_began = cut_off and entry is entries[-1] and given in (None, "")
        reply.attempts.append(
            ParsedToolCall(
                name.strip(),
                None if never_began else arguments_from(given),
                entry["id"] if isinstance(entry.get("id"), str) else None,
                _present(entry, "extra_content"),
            )
        )
    if reply.attempts:
        reply.carried = _present(message, *_REASONING, "reasoning_details")


def _in_reasoning(message: JsonObject, thought: str, schemas: Schemas) -> Written:
    reasoning = "\n".join([thought, *(text_in(message.get(name)) for name in _REASONING)])
    return find_calls(reasoning, schemas, replies=False)


def _present(source: JsonObject, *names: str) -> JsonObject:
    return {name: source[name] for name in names if source.get(name)}


def text_of(exchange: Exchange) -> str:
    """Return all that the model said, less its thinking."""
    return read_reply(View(exchange), {}, replies=True).text
