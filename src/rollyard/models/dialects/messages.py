"""Anthropic's Messages API, translated to and from the chat-completions form."""

import json
import re
from collections.abc import Callable
from typing import Any

from rollyard.models.dialects.common import (
    CHAT_ONLY,
    NOTHING,
    AssistantMessage,
    Original,
    as_object,
    assistant_message,
    chat_usage,
    completion,
    count,
    event_in,
    given,
    objects,
    original_in,
    parts_of,
    picture,
    simplest,
    text_in,
    tool_call,
    tool_messages,
    with_calls,
)
from rollyard.models.json_repair import arguments_from
from rollyard.util.json import JsonObject

PATH = "/messages"
MESSAGES = "messages"
PROMPT_IDS = "prompt_token_ids"
VERSION = "2023-06-01"
THINKING = ("thinking", "redacted_thinking")
"""The kinds of block that are signed, and bound to all that precedes them."""
MAX_TOKENS = 16_000
"""The API requires a limit, and thinking counts against it."""

_NO_COUNTERPART = CHAT_ONLY | {"logprobs", "top_logprobs", "store", "user", "prompt_cache_key"}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
    "model_context_window_exceeded": "context_overflow",
    "schema_enforcement_failed": "rejected",
}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def fields_from_chat(fields: JsonObject, system: str) -> JsonObject:
    """Return all of a request but its messages. A field that chat does not have is kept."""
    left = {name: value for name, value in fields.items() if name not in _NO_COUNTERPART}
    limit, stop = left.pop("max_completion_tokens", None), left.pop("stop", None)
    shape = as_object(left.pop("response_format", None)).get("json_schema")
    output = {
        "effort": left.pop("reasoning_effort", None),
        "format": shape and {"type": "json_schema", "schema": as_object(shape).get("schema")},
    }
    choice = _tool_choice(left.pop("tool_choice", None), left.pop("parallel_tool_calls", None))
    tools = [*map(_tool, objects(left.pop("tools", None)))]
    return left | given(
        {
            "max_tokens": limit or left.get("max_tokens") or MAX_TOKENS,
            "system": system or None,
            "tools": tools or None,
            "tool_choice": choice if tools else None,
            "stop_sequences": [stop] if isinstance(stop, str) else stop,
            "output_config": given(output) | as_object(left.get("output_config")) or None,
        }
    )


def _tool(tool: JsonObject) -> JsonObject:
    function = as_object(tool.get("function"))
    schema = {"type": "object"} | as_object(function.get("parameters"))
    described = function.get("description") or None
    return given({"name": function.get("name"), "description": described, "input_schema": schema})


def _tool_choice(choice: object, parallel: object) -> JsonObject | None:
    match choice:
        case {"function": {"name": name}}:
            choice = {"type": "tool", "name": name}
        case str() if choice in _TOOL_CHOICES:
            choice = {"type": _TOOL_CHOICES[choice]}
    chosen = as_object(choice)
    if parallel is False and chosen.get("type") != "none":
        return {"type": "auto", **chosen, "disable_parallel_tool_use": True}
    return chosen or None


def messages_from_chat(messages: list[JsonObject]) -> list[JsonObject]:
    """Return the messages, with all between two of the assistant's as one of the user's."""
    made: list[JsonObject] = []
    for message in messages:
        if message.get("role") == "assistant":
            made.append({"role": "assistant", "content": _said(message)})
            continue
        blocks = _blocks(message.get("content"))
        if message.get("role") == "tool":
            answers = {"type": "tool_result", "tool_use_id": _id(message.get("tool_call_id"))}
            blocks = [answers | {"content": simplest(blocks)}]
        if made and made[-1]["role"] == "user":
            made[-1]["content"] += blocks
        else:
            made.append({"role": "user", "content": blocks})
    return made


def _said(message: JsonObject) -> list[JsonObject]:
    output = original_in(message, "messages") or parts_of(text_in(message.get("content")))
    blocks = with_calls(output, "tool_use", objects(message.get("tool_calls")), _tool_use)
    blocks = [block for block in blocks if not _is_blank(block)]
    has_more = blocks and blocks[-1].get("type") not in THINKING
    return blocks if has_more else [*blocks, *parts_of(NOTHING)]


def _tool_use(call: JsonObject) -> JsonObject:
    function = as_object(call.get("function"))
    named = {"type": "tool_use", "id": _id(call.get("id")), "name": function.get("name")}
    return named | {"input": arguments_from(function.get("arguments")) or {}}


def _id(call_id: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(call_id))


def _blocks(content: object) -> list[JsonObject]:
    return [_block(part) for part in parts_of(content) if not _is_blank(part)] or parts_of(NOTHING)


def _is_blank(block: JsonObject) -> bool:
    return block.get("type") == "text" and not str(block.get("text") or "").strip()


def _block(part: JsonObject) -> JsonObject:
    match part:
        case {"image_url": {"url": str(url)}}:
            return {"type": "image", "source": _source(url)}
    return part


def _source(url: str) -> JsonObject:
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    if inline and url.startswith("data:"):
        return {"type": "base64", "media_type": kind, "data": data}
    return {"type": "url", "url": url}


def _url(source: JsonObject) -> str | None:
    match source:
        case {"type": "base64", "media_type": str(kind), "data": str(data)}:
            return f"data:{kind};base64,{data}"
        case {"type": "url", "url": str(url)}:
            return url
    return None


def swap_pictures(message: JsonObject, swap: Callable[[str], str]) -> JsonObject:
    """Return the message with each picture's address replaced by what `swap` makes of it."""

    def swapped(block: Any) -> object:
        match block:
            case {"type": "image", "source": dict(source)} if url := _url(source):
                return {**block, "source": _source(swap(url))}
            case {"type": "tool_result"}:
                return swap_pictures(block, swap)
        return block

    blocks = message.get("content")
    return message | {"content": [*map(swapped, blocks)]} if isinstance(blocks, list) else message


def to_chat(request: JsonObject) -> JsonObject:
    """Return the request in the chat form, less what has no counterpart there."""
    system = simplest(parts_of(request.get("system")))
    messages = [{"role": "system", "content": system}] if system else []
    for message in objects(request.get(MESSAGES)):
        blocks = parts_of(message.get("content"))
        if message.get("role") == "assistant":
            messages.append(_reply(blocks))
        else:
            messages += _heard(str(message.get("role")), blocks)
    choice, output = as_object(request.get("tool_choice")), as_object(request.get("output_config"))
    named = {"type": "function", "function": {"name": choice.get("name")}}
    modes = {ours: theirs for theirs, ours in _TOOL_CHOICES.items()} | {"tool": named}
    schema = as_object(output.get("format")).get("schema")
    shape = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
    return given(
        {name: request.get(name) for name in ("model", "max_tokens", "temperature", "top_p")}
        | {
            "stop": request.get("stop_sequences"),
            "tools": [*map(_function, objects(request.get("tools")))] or None,
            "tool_choice": modes.get(str(choice.get("type"))),
            "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
            "response_format": shape if schema else None,
            "messages": messages,
        }
    )


def _function(tool: JsonObject) -> JsonObject:
    if "input_schema" not in tool:
        return tool  # One that Anthropic runs itself.
    function = {"name": tool.get("name"), "description": tool.get("description")}
    return {"type": "function", "function": given(function) | {"parameters": tool["input_schema"]}}


def _heard(role: str, blocks: list[JsonObject]) -> list[JsonObject]:
    """Return a tool message for each result, and then one message of all the rest."""
    messages, rest = [], []
    for block in blocks:
        if block.get("type") == "tool_result":
            parts = [*map(_part, parts_of(block.get("content")))]
            message, pictures = tool_messages(block.get("tool_use_id"), parts)
            messages.append(message)
            rest += pictures
        else:
            rest.append(_part(block))
    return [*messages, {"role": role, "content": simplest(rest)}] if rest else messages


def _part(block: JsonObject) -> JsonObject:
    match block:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image", "source": dict(source)} if url := _url(source):
            return picture(url)
    return block


def _reply(blocks: list[JsonObject]) -> JsonObject:
    def written(arguments: object) -> str:
        return json.dumps(arguments, ensure_ascii=False)

    uses = (block for block in blocks if block.get("type") == "tool_use")
    calls = [
        tool_call(each.get("id"), each.get("name"), written(each.get("input"))) for each in uses
    ]
    thoughts = (str(block["thinking"]) for block in blocks if block.get("thinking"))
    message = assistant_message(text_in(blocks), "\n\n".join(thoughts), calls)
    return AssistantMessage.of(message, Original("messages", blocks))


def is_reply(body: object) -> bool:
    return isinstance(body, dict) and isinstance(body.get("content"), list) and "error" not in body


def to_completion(response: JsonObject) -> JsonObject:
    """Return a response as a chat completion. An error is returned as it is."""
    if not is_reply(response):
        return response
    reason = _FINISH_REASONS.get(str(response.get("stop_reason")), "stop")
    blocks = objects(response["content"])
    if reason in ("content_filter", "rejected"):  # Neither one's calls may be run.
        blocks = [block for block in blocks if block.get("type") != "tool_use"]
    message = _reply(blocks)
    if reason == "length" and blocks and blocks[-1].get("type") == "tool_use":
        message["tool_calls"][-1]["function"]["arguments"] = ""  # It holds only what was whole.
    return completion(response, message, reason, _usage(as_object(response.get("usage"))))


def _usage(usage: JsonObject) -> JsonObject | None:
    if "output_tokens" not in usage:
        return None
    cached = count(usage.get("cache_read_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens"))
    hourly = count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    thinking = count(as_object(usage.get("output_tokens_details")).get("thinking_tokens"))
    return given({"cost": usage.get("cost")}) | chat_usage(
        count(usage.get("input_tokens")) + cached + written,
        count(usage["output_tokens"]),
        details | ({"cache_write_1h_tokens": hourly} if hourly else {}),
        thinking,
    )


class Stream:
    """Merges the server-sent events of a stream into one message."""

    def __init__(self) -> None:
        self.ended = False
        self._whole: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}

    def add(self, line: bytes) -> None:
        match event := event_in(line):
            case {"type": "message_start", "message": dict(message)}:
                self._whole = message
            case {"type": "content_block_start", "index": int(at), "content_block": dict(block)}:
                self._blocks[at] = block
            case {"type": "content_block_delta", "index": int(at), "delta": dict(delta)}:
                block = self._blocks.setdefault(at, {})
                if name := _DELTAS.get(str(delta.get("type"))):
                    block[name] = f"{block.get(name) or ''}{delta.get(name) or ''}"
                elif "citation" in delta:
                    block["citations"] = [*objects(block.get("citations")), delta["citation"]]
            case {"type": "message_delta", "delta": dict(delta)}:
                usage = as_object(self._whole.get("usage")) | given(as_object(event.get("usage")))
                self._whole |= delta | {"usage": usage}
            case {"type": "message_stop"}:
                self.ended = True
            case {"error": _}:
                self._whole, self.ended = event, True

    def whole(self) -> JsonObject | None:
        """Return the message, or the error that ended the stream, or None if it broke off."""
        if not self._whole.get("stop_reason"):
            return self._whole if "error" in self._whole else None
        for block in self._blocks.values():
            if written := block.pop("partial_json", None):
                arguments = arguments_from(written)
                block["input"] = written if arguments is None else arguments
        return self._whole | {"content": [*self._blocks.values()]}
