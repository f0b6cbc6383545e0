"""OpenAI's Responses API, translated to and from the chat-completions form."""

from collections.abc import Callable
from itertools import groupby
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
from rollyard.util.json import JsonObject

PATH = "/responses"
MESSAGES = "input"
PROMPT_IDS = "prompt_token_ids"

_SHARED = ("model", "temperature", "top_p", "parallel_tool_calls")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def fields_from_chat(fields: JsonObject, system: str) -> JsonObject:
    """Return all of a request but its input. A field that chat does not have is kept.

    The server is asked to keep nothing, so the reasoning comes back encrypted, to be sent again.
    """
    left = {name: value for name, value in fields.items() if name not in CHAT_ONLY | {"stop"}}
    limits = left.pop("max_completion_tokens", None), left.pop("max_tokens", None)
    shape = as_object(left.pop("response_format", None))
    text = {"format": _flat(shape, "json_schema") or None, "verbosity": left.pop("verbosity", None)}
    effort = given({"effort": left.pop("reasoning_effort", None)})
    logprobs = ["message.output_text.logprobs"] if left.pop("logprobs", None) else []
    choice = left.get("tool_choice")
    return (
        {"store": False, "include": ["reasoning.encrypted_content", *logprobs]}
        | left
        | given(
            {
                "instructions": system or None,
                "max_output_tokens": limits[0] or limits[1],
                "tools": [*map(_tool, objects(left.get("tools")))] or None,
                "tool_choice": _flat(choice, "function") if isinstance(choice, dict) else choice,
                "reasoning": effort | as_object(left.get("reasoning")) or None,
                "text": given(text) | as_object(left.get("text")) or None,
            }
        )
    )


def _flat(value: JsonObject, name: str) -> JsonObject:
    """Return an object with the fields of its member `name` in that member's place."""
    return {key: each for key, each in value.items() if key != name} | as_object(value.get(name))


def _tool(tool: JsonObject) -> JsonObject:
    # Strict mode, the default here, would make each optional argument required.
    return {"strict": False, "parameters": None} | _flat(tool, "function")


def messages_from_chat(messages: list[JsonObject]) -> list[JsonObject]:
    return [item for message in messages for item in _items(message)]


def _items(message: JsonObject) -> list[JsonObject]:
    role, content = message.get("role"), message.get("content")
    if role == "tool":
        answers = {"type": "function_call_output", "call_id": message.get("tool_call_id")}
        return [answers | {"output": text_in(content)}]
    if role != "assistant":
        parts = content if isinstance(content, str) else [*map(_input_part, parts_of(content))]
        return [{"type": "message", "role": role, "content": parts}]
    said = {"type": "message", "role": role, "content": text_in(content) or NOTHING}
    output = original_in(message, "responses") or ([said] if content else [])
    items = with_calls(output, "function_call", objects(message.get("tool_calls")), _function_call)
    # A reply that was cut off may end in reasoning, which is refused with nothing after it.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items or [said]


def _function_call(call: JsonObject) -> JsonObject:
    function = as_object(call.get("function"))
    named = {"type": "function_call", "call_id": call.get("id"), "name": function.get("name")}
    return named | {"arguments": function.get("arguments")}


def _input_part(part: JsonObject) -> JsonObject:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
    return part


def swap_pictures(item: JsonObject, swap: Callable[[str], str]) -> JsonObject:
    """Return the item with each picture's address replaced by what `swap` makes of it."""

    def swapped(part: Any) -> object:
        match part:
            case {"image_url": str(url)}:
                return {**part, "image_url": swap(url)}
        return part

    lists = (name for name in ("content", "output") if isinstance(item.get(name), list))
    return item | {name: [*map(swapped, item[name])] for name in lists}


def to_chat(request: JsonObject) -> JsonObject:
    """Return the request in the chat form, less what has no counterpart there."""
    system = request.get("instructions")
    messages = [{"role": "system", "content": system}] if system else []
    for said, items in groupby(items_in(request.get(MESSAGES)), _is_said):
        group = [*items]
        messages += [_reply(group)] if said else _heard(group)
    choice, shape = request.get("tool_choice"), as_object(request.get("text")).get("format")
    return given(
        {name: request.get(name) for name in _SHARED}
        | {
            "max_tokens": request.get("max_output_tokens"),
            "tools": [_nested(each, "function") for each in objects(request.get("tools"))] or None,
            "tool_choice": _nested(choice, "function") if isinstance(choice, dict) else choice,
            "reasoning_effort": as_object(request.get("reasoning")).get("effort"),
            "response_format": _nested(as_object(shape), "json_schema") or None,
            "messages": messages,
        }
    )


def items_in(given_input: object) -> list[JsonObject]:
    """Return a request's input as items. Plain text stands for one message of the user's."""
    is_text = isinstance(given_input, str)
    return [{"role": "user", "content": given_input}] if is_text else objects(given_input)


def _nested(value: JsonObject, kind: str) -> JsonObject:
    """Return an object of that type with its other fields under the type's name, as chat has it."""
    if value.get("type") != kind:
        return value
    rest = {k: v for k, v in given(value).items() if k != "type" and (k, v) != ("strict", False)}
    return {"type": kind, kind: rest}


def _is_said(item: JsonObject) -> bool:
    return item.get("role") == "assistant" or item.get("type") in ("reasoning", "function_call")


def _heard(items: list[JsonObject]) -> list[JsonObject]:
    """Return a tool message for each result, and then the other messages."""
    results, pictures, others = [], [], []
    for item in items:
        parts = [*map(_chat_part, parts_of(item.get("content", item.get("output"))))]
        if item.get("type") == "function_call_output":
            message, more = tool_messages(item.get("call_id"), parts)
            results.append(message)
            pictures += more
        else:
            role = "system" if item.get("role") == "developer" else item.get("role", "user")
            others.append({"role": role, "content": simplest(parts if "role" in item else [item])})
    return [*results, *([{"role": "user", "content": pictures}] if pictures else []), *others]


def _chat_part(part: JsonObject) -> JsonObject:
    match part:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return picture(url)
    return part


def _reply(items: list[JsonObject]) -> JsonObject:
    thoughts, calls, parts = [], [], []
    for item in items:
        if item.get("type") == "reasoning":
            thoughts += objects(item.get("content")) or objects(item.get("summary"))
        elif item.get("type") == "function_call":
            calls.append(tool_call(item.get("call_id"), item.get("name"), item.get("arguments")))
        else:
            parts += parts_of(item.get("content"))
    message = assistant_message(text_in(parts), text_in(thoughts), calls)
    refusal = "".join(str(part.get("refusal") or "") for part in parts)
    message |= {"refusal": refusal} if refusal else {}
    return AssistantMessage.of(message, Original("responses", items))


def is_reply(body: object) -> bool:
    """Return whether a body is a response that the server did not give up on."""
    match body:
        case {"output": list(), **rest}:
            ended = rest.get("status") in ("completed", "incomplete", None)
            return ended and not rest.get("error")
    return False


def to_completion(response: JsonObject) -> JsonObject:
    """Return a response as a chat completion. An error is returned as it is."""
    if not is_reply(response):
        return response
    items = objects(response["output"])
    message = _reply(items)
    reason = "tool_calls" if "tool_calls" in message else "stop"
    if response.get("status") == "incomplete":
        filtered = as_object(response.get("incomplete_details")).get("reason") == "content_filter"
        reason = "content_filter" if filtered else "length"
    made = completion(response, message, reason, _usage(as_object(response.get("usage"))))
    parts = (part for item in items for part in objects(item.get("content")))
    if logprobs := [each for part in parts for each in objects(part.get("logprobs"))]:
        made["choices"][0]["logprobs"] = {"content": logprobs}
    return made


def _usage(usage: JsonObject) -> JsonObject | None:
    if "output_tokens" not in usage:
        return None
    details = as_object(usage.get("input_tokens_details"))
    return given({"cost": usage.get("cost")}) | chat_usage(
        count(usage.get("input_tokens")),
        count(usage["output_tokens"]),
        {name: count(details.get(name)) for name in ("cached_tokens", "cache_write_tokens")},
        count(as_object(usage.get("output_tokens_details")).get("reasoning_tokens")),
    )


class Stream:
    """Finds the response in the server-sent events of a stream, whose last holds all of it."""

    def __init__(self) -> None:
        self.ended = False
        self._whole: JsonObject | None = None

    def add(self, line: bytes) -> None:
        match event := event_in(line):
            case {"type": kind, "response": dict(response)} if kind in _LAST_EVENTS:
                self._whole, self.ended = response, True
            case {"type": "error"} | {"error": dict()}:
                self._whole, self.ended = {"error": event.get("error", event)}, True

    def whole(self) -> JsonObject | None:
        """Return the response, or the error that ended the stream, or None if it broke off."""
        return self._whole
