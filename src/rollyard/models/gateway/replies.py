"""A chat completion, or an error, as a client of each dialect expects it."""

import re

from rollyard.core.model import Dialect
from rollyard.models.dialects.common import as_object, count, given, objects, text_in
from rollyard.models.json_repair import arguments_from
from rollyard.util.json import JsonObject

OVERFLOW = "context_length_exceeded"

_STOP_REASONS = {
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "context_overflow": "model_context_window_exceeded",
}
_INCOMPLETE = {
    "length": "max_output_tokens",
    "context_overflow": "max_output_tokens",
    "content_filter": "content_filter",
}
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}


def in_dialect(dialect: Dialect, completion: JsonObject, name: str) -> JsonObject:
    """Return a completion as a response. `name` makes its ids, and so must be its own."""
    write = {"chat": _chat, "responses": _response, "messages": _message}[dialect]
    return write(completion, completion["choices"][0], name)


def error_body(dialect: Dialect, status: int, code: str, message: str) -> JsonObject:
    """Return an error. An overflow gets the code or the words that agents compact on."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    if dialect != "messages":
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
    words = f"prompt is too long: {message}" if code == OVERFLOW else message
    return {"type": "error", "error": {"type": kind, "message": words}}


def estimated_tokens(request: bytes) -> int:
    """Return a rough count of a request's tokens, for a client that asks before it calls."""
    return len(re.sub(rb"[A-Za-z0-9+/=]{1000,}", b"." * 4000, request)) // 4 + 1


def _chat(completion: JsonObject, choice: JsonObject, name: str) -> JsonObject:
    reason = choice.get("finish_reason")
    reason = {"context_overflow": "length", "rejected": "stop"}.get(str(reason), reason)
    return given(completion) | {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": count(completion.get("created")),
        "choices": [choice | {"index": 0, "finish_reason": reason}],
    }


def _parts(choice: JsonObject) -> tuple[str, str, list[tuple[str, JsonObject]]]:
    """Return a reply's reasoning, its text, and the id and function of each call."""
    message = as_object(choice.get("message"))
    reasoning = text_in(message.get("reasoning_content") or message.get("reasoning"))
    calls = objects(message.get("tool_calls"))
    made = [(str(call.get("id")), as_object(call.get("function"))) for call in calls]
    return reasoning, text_in(message.get("content") or message.get("refusal")), made


def _tokens(completion: JsonObject) -> tuple[int, int, int, int]:
    usage = as_object(completion.get("usage"))
    cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
    reasoning = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
    read, written = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    return read, min(count(cached), read), written, count(reasoning)


def _message(completion: JsonObject, choice: JsonObject, name: str) -> JsonObject:
    (reasoning, text, calls), (read, cached, written, _) = _parts(choice), _tokens(completion)
    blocks: list[JsonObject] = []
    if reasoning:
        blocks.append({"type": "thinking", "thinking": reasoning, "signature": ""})
    if text:
        blocks.append({"type": "text", "text": text})
    for call_id, function in calls:
        named = {"type": "tool_use", "id": call_id, "name": function.get("name")}
        blocks.append(named | {"input": arguments_from(function.get("arguments")) or {}})
    reason = _STOP_REASONS.get(
        str(choice.get("finish_reason")), "tool_use" if calls else "end_turn"
    )
    return {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": completion.get("model"),
        "content": blocks,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": {
            "input_tokens": read - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": written,
        },
    }


def _response(completion: JsonObject, choice: JsonObject, name: str) -> JsonObject:
    (reasoning, text, calls), (read, cached, written, thought) = _parts(choice), _tokens(completion)
    items: list[JsonObject] = []
    if reasoning:
        summary = [{"type": "summary_text", "text": reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{name}", "summary": summary})
    if text or not calls:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [part]}
        items.append(said | {"status": "completed"})
    for call_id, function in calls:
        ids = {"id": f"fc_{name}_{re.sub(r'[^A-Za-z0-9]', '', call_id)}", "call_id": call_id}
        named = {"name": function.get("name"), "arguments": function.get("arguments") or "{}"}
        items.append({"type": "function_call", **ids, **named, "status": "completed"})
    incomplete = _INCOMPLETE.get(str(choice.get("finish_reason")))
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": count(completion.get("created")),
        "model": completion.get("model"),
        "status": "incomplete" if incomplete else "completed",
        "incomplete_details": {"reason": incomplete} if incomplete else None,
        "error": None,
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": read + written,
        },
    }
