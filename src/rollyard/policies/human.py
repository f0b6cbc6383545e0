"""A line that a person typed, as a decision."""

import json
import shlex
from contextlib import suppress

from rollyard.core.named_actions import named_actions
from rollyard.core.policy import Decision, EnvPrompt, ToolSchema
from rollyard.core.step import Call
from rollyard.util.json import JsonObject


def read_line(briefing: EnvPrompt, line: str) -> Decision:
    """Parse a typed line: `tool value name=value`, `tool {JSON}`, names of actions, or an answer.

    Raises `ValueError`, with what to type instead.
    """
    first, _, rest = line.strip().partition(" ")
    tools = {tool.name: tool for tool in briefing.tools}
    if first in tools:
        return Decision((Call(first, _arguments(tools[first], rest.strip())),))
    names = named_actions(briefing)
    if (words := line.split()) and all(word in names for word in words):
        return Decision([names[word] for word in words])
    if briefing.replies:
        with suppress(ValueError):
            if line.lstrip().startswith('"'):
                return Decision(reply=json.loads(line))
        return Decision(reply=line.strip())
    if len(tools) == 1 and line.strip() and not names:
        [tool] = briefing.tools
        return Decision((Call(tool.name, _arguments(tool, line.strip())),))
    raise ValueError(f"Start with one of: {', '.join(tools | names)}.")


def usage(tool: ToolSchema) -> str:
    """Return how a call of the tool is typed, such as `guess NUMBER [hint=...]`."""
    required = tool.parameters.get("required", ())
    shown = (n.upper() if n in required else f"[{n}=...]" for n in tool.parameters["properties"])
    return " ".join((tool.name, *shown))


def _arguments(tool: ToolSchema, text: str) -> JsonObject:
    if text.startswith("{"):
        return json.loads(text)
    properties: JsonObject = tool.parameters["properties"]
    required = tool.parameters.get("required") or [*properties][:1]
    whole = len(required) == 1 and properties[required[0]].get("type") == "string"
    if whole and text and not any(f"{name}=" in text for name in properties):
        return {required[0]: text}
    arguments, loose = {}, []
    for word in shlex.split(text):
        name, equals, value = word.partition("=")
        if equals and name in properties:
            arguments[name] = _value(properties[name], value)
        else:
            loose.append(word)
    for name in [each for each in properties if each not in arguments]:
        if loose and properties[name].get("type") == "array" and not loose[0].startswith("["):
            arguments[name] = [_value(properties[name].get("items", {}), word) for word in loose]
            loose = []
        elif loose:
            arguments[name] = _value(properties[name], loose.pop(0))
    if loose:
        raise ValueError(f"That is too many values. Type: {usage(tool)}")
    return arguments


def _value(schema: JsonObject, word: str) -> object:
    if schema.get("type") != "string":
        with suppress(ValueError):
            return json.loads(word)
    return word
