"""Tools in words, for a model or a server that has no function tools. Every token counts."""

import json
from collections.abc import Sequence

from rollyard.core.policy import ToolSchema
from rollyard.util.json import JsonObject

_SPELT_OUT = {"type", "enum", "const", "anyOf", "items", "properties", "required", "default"}
_SILENT = {"title", "description", "additionalProperties"}
_EXAMPLES = {"integer": 1, "number": 1, "boolean": True, "array": [], "null": None}


def tool_prompt(tools: Sequence[ToolSchema], *, replies: bool) -> str:
    """Return the part of the system prompt that lists the tools, and shows how to call one."""
    lines = ["Tools:"]
    for tool in tools:
        description = " ".join(tool.description.split())
        lines.append(f"- {tool.name}({_fields(tool.parameters)}) {description}".rstrip())
        for name, schema in tool.parameters.get("properties", {}).items():
            if isinstance(schema, dict) and schema.get("description"):
                lines.append(f"  {name}: {' '.join(schema['description'].split())}")
    ask = "To call a tool, reply with only JSON" if replies else "Reply with only a call in JSON"
    lines += [f"{ask}, such as:", example_call(tools)]
    return "\n".join([*lines, "Any other text is your answer."] if replies else lines)


def example_call(tools: Sequence[ToolSchema]) -> str:
    """Return a real call to show, as a small model copies a placeholder just as it stands."""
    tool = min(tools, key=lambda each: each.quits)
    return written_call(tool.name, _example_object(tool.parameters))


def written_call(tool: str, arguments: JsonObject) -> str:
    """Return a call in the form that the prompt asks for."""
    return _json({"name": tool, "arguments": arguments})


def _example_object(schema: JsonObject) -> JsonObject:
    properties = schema.get("properties", {})
    return {name: _example(properties.get(name)) for name in schema.get("required", ())}


def _example(schema: object) -> object:
    if not isinstance(schema, dict):
        return "..."
    if options := schema.get("enum") or schema.get("examples"):
        return options[0]
    if schema.get("anyOf"):
        return _example(schema["anyOf"][0])
    if schema.get("type") == "object":
        return _example_object(schema)
    plain = _EXAMPLES.get(str(schema.get("type")), "...")
    return schema.get("const", schema.get("minimum", plain))


def _fields(schema: JsonObject, *, described: bool = False) -> str:
    fields = []
    for name, each in schema.get("properties", {}).items():
        details = each if isinstance(each, dict) else {}
        optional = name not in schema.get("required", ()) and "default" not in details
        field = f"{name}{'?' if optional else ''}: {_type(details)}"
        if "default" in details:
            field += f" = {_json(details['default'])}"
        if described and details.get("description"):
            field += f" ({' '.join(details['description'].split())})"
        fields.append(field)
    return ", ".join(fields)


def _type(schema: object) -> str:
    """Return a JSON Schema as a short type, such as `list[integer]`."""
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema or "const" in schema:
        kind = "|".join(map(_json, schema.get("enum") or [schema.get("const")]))
    elif "anyOf" in schema:
        kind = "|".join(map(_type, schema["anyOf"]))
    elif "items" in schema:
        kind = f"list[{_type(schema['items'])}]"
    elif "properties" in schema:
        kind = f"{{{_fields(schema, described=True)}}}"
    elif isinstance(schema.get("additionalProperties"), dict):
        kind = f"map[string, {_type(schema['additionalProperties'])}]"
    else:
        named = schema.get("type", "any")
        kind = "|".join(named) if isinstance(named, list) else named
    limits = [
        f"{key} {_json(each)}" for key, each in schema.items() if key not in _SPELT_OUT | _SILENT
    ]
    return f"{kind} ({', '.join(limits)})" if limits else kind


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
