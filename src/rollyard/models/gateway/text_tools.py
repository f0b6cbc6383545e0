"""Tools for a model that only reads and writes text: a local one, or one in the prompt style."""

import json

from rollyard.core.policy import ToolSchema
from rollyard.models.dialects.common import (
    NOTHING,
    SYSTEM_ROLES,
    as_object,
    objects,
    original_in,
    parts_of,
    simplest,
    text_in,
    tool_call,
)
from rollyard.models.replies import read_reply
from rollyard.models.tool_prompt import tool_prompt, written_call
from rollyard.models.view import View, read_message
from rollyard.util.json import JsonObject

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


def tools_in(request: JsonObject) -> list[ToolSchema]:
    """Return the function tools of a chat request."""
    functions = filter(None, (as_object(t.get("function")) for t in objects(request.get("tools"))))
    return [
        ToolSchema(
            str(f.get("name")), text_in(f.get("description")), as_object(f.get("parameters"))
        )
        for f in functions
    ]


def must_call(request: JsonObject) -> bool:
    return request.get("tool_choice") == "required" or isinstance(request.get("tool_choice"), dict)


def as_text(request: JsonObject) -> JsonObject:
    """Return a chat request as a chat template takes it: all content as text, with no pictures."""

    def plain(message: JsonObject) -> JsonObject:
        role = "system" if message.get("role") in SYSTEM_ROLES else message.get("role")
        made = {"role": role, "content": text_in(message.get("content"))}
        return {name: value for name, value in message.items() if value} | made

    return request | {"messages": [*map(plain, request["messages"])]}


def with_tools_in_prompt(request: JsonObject) -> JsonObject:
    """Return a chat request with its tools, calls and results as the text of its messages."""
    messages: list[JsonObject] = []
    for message in map(as_written, request["messages"]):
        if messages and message["role"] == messages[-1]["role"] == "user":
            parts = parts_of(messages.pop()["content"]) + parts_of(message["content"])
            message = {"role": "user", "content": simplest(parts)}
        messages.append(message)
    if tools := tools_in(request):
        system = messages.pop(0) if messages and messages[0]["role"] in SYSTEM_ROLES else {}
        texts = text_in(system.get("content")), tool_prompt(tools, replies=not must_call(request))
        messages.insert(0, {"role": "system", "content": "\n\n".join(filter(None, texts))})
    rest = {name: value for name, value in request.items() if name not in _TOOL_FIELDS}
    return rest | {"messages": messages}


def as_written(message: JsonObject) -> JsonObject:
    """Return a message with its calls written out, or a call's result as the user's message."""
    if message.get("role") != "assistant":
        role = "user" if message.get("role") == "tool" else message.get("role")
        return {"role": role, "content": message.get("content") or NOTHING}
    [original] = original_in(message, "chat") or [message]
    said = read_message(original)
    lines = [
        said.text,
        *(written_call(call.name, call.arguments or {}) for call in said.tool_calls),
    ]
    return {"role": "assistant", "content": "\n".join(filter(None, lines)) or NOTHING}


def with_calls_read(view: View, request: JsonObject) -> JsonObject:
    """Return a completion in which the calls that the model wrote as text are tool calls."""
    schemas = {tool.name: tool.parameters for tool in tools_in(request)}
    reply = read_reply(view, schemas, replies=not must_call(request))
    calls = [
        tool_call(None, each.tool, json.dumps(each.arguments, ensure_ascii=False))
        for each in reply.attempts
        if each.arguments is not None
    ]
    if not (reply.written and calls):
        return view.completion
    message = {"role": "assistant", "content": reply.prose or None, "tool_calls": calls}
    choice = view.choice | {"message": message, "finish_reason": "tool_calls"}
    return view.completion | {"choices": [choice]}
