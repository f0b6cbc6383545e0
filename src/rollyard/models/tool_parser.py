"""Finding the calls that a model wrote in its text.

Every scan moves forward only, and no pattern backtracks, so time is linear in any text.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from rollyard.core.step import Call
from rollyard.models.json_repair import arguments_from, loads
from rollyard.util.json import JsonObject

Schemas: TypeAlias = Mapping[str, JsonObject]
"""Each tool's parameters, by its name."""

_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "type"}

_OBJECT_START = re.compile(r"""\{\s*+["'}]""")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}]', re.S)
_NAMED = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*+:\s*+["']([\w.-]++)""")
_FUNCTION = re.compile(r"""<(?:function=|(?:function|invoke) name=)["']?([\w.-]++)["']?>?""")
_NAME_FIRST = re.compile(
    r"\s*+(?:<(?:tool_)?name>\s*+)?([\w.-]++)\s*+(?:</(?:tool_)?name>|(?=[<{]|$))"
)
_PARAMETER = re.compile(
    r"""<parameter(?:=| name=)["']?([\w.-]++)["']?>"""
    r"|<arg_key>([\w.-]++)</arg_key>\s*+<arg_value>"
    r"|<(?!arguments>|parameters>)([\w.-]++)>"
)


@dataclass(slots=True)
class Written:
    """The calls in a text, the prose before them, and whether any call was beyond reading."""

    prose: str
    calls: list[Call] = field(default_factory=list)
    broken: bool = False


def split_thought(text: str) -> tuple[str, str]:
    """Return the model's thinking, and what it said after. A template may have opened the block."""
    thought, closed, said = text.partition("</think>")
    if not closed:
        return (text, "") if text.lstrip().startswith("<think>") else ("", text)
    if thought.lstrip().startswith(("<tool_call>", '{"')):
        return "", text
    if said.lstrip().startswith("<think>"):
        more, closed, said = said.rpartition("</think>")
        return (thought + more, said) if closed else (text, "")
    return thought, said


def find_calls(text: str, schemas: Schemas, *, replies: bool) -> Written:
    """Return the calls written in a text, in tags or as JSON.

    With `replies`, JSON outside tags may be an answer, so it must be unmistakably a call.
    """
    tagged = _in_tags(text, schemas)
    if tagged.calls:
        return tagged
    bare = _in_json(text, schemas, strict=replies)
    bare.broken |= tagged.broken and not bare.calls
    return bare


def _in_tags(text: str, schemas: Schemas) -> Written:
    prose, *bodies = text.split("<tool_call>")
    if not bodies and (first := _FUNCTION.search(text)):
        prose, bodies = text[: first.start()], [text[first.start() :]]
    written = Written(prose.strip())
    for body in bodies:
        for call in _in_tag(body, schemas):
            if call:
                written.calls.append(call)
            else:
                written.broken = True
    return written


def _in_tag(body: str, schemas: Schemas) -> Iterator[Call | None]:
    """Yield each call in one `<tool_call>` tag, and None for each that is broken."""
    if body.lstrip().startswith(("{", "[", "`")):
        found = _in_json(body, schemas, strict=False, tagged=True)
        yield from found.calls
        if found.broken or not found.calls:
            yield None
        return
    inside, closed, _ = body.partition("</tool_call>")
    if functions := list(_FUNCTION.finditer(inside)):
        ends = [each.start() for each in functions[1:]] + [len(inside)]
        for function, end in zip(functions, ends, strict=True):
            rest, *after = re.split(
                "</function>|</invoke>", inside[function.end() : end], maxsplit=1
            )
            yield _from_xml(function[1], rest, schemas, closed=bool(after or closed))
    elif name := _NAME_FIRST.match(inside):
        yield _from_xml(name[1], inside[name.end() :], schemas, closed=bool(closed))
    else:
        yield None


def _from_xml(name: str, body: str, schemas: Schemas, *, closed: bool) -> Call | None:
    body = body.strip().removeprefix("<arguments>").removeprefix("<parameters>").lstrip()
    if body.startswith("{"):
        arguments = arguments_from(body[: _end_of_object(body, 0)])
        return None if arguments is None else Call(name, arguments)
    if not closed or body[:1] not in ("", "<"):
        return None
    properties = schemas.get(name, {}).get("properties", {})
    given: JsonObject = {}
    position = 0
    while opening := _PARAMETER.search(body, position):
        tag = "parameter" if opening[1] else "arg_value" if opening[2] else opening[3]
        position = body.find(f"</{tag}>", opening.end())
        if position < 0:
            return None
        key = opening[1] or opening[2] or opening[3]
        value = body[opening.end() : position].removeprefix("\n").removesuffix("\n")
        given[key] = _typed(value, properties.get(key))
    arguments = arguments_from(given)
    return None if arguments is None else Call(name, arguments)


def _typed(value: str, schema: object) -> object:
    """Return an XML value in its schema's type, which says whether `42` is a number."""
    options = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    kinds = [option.get("type") for option in options if isinstance(option, dict)]
    word = value.strip()
    if word in ("null", "None") and "null" in kinds:
        return None
    if "string" in kinds:
        return value
    parsed = loads(word.lower() if word in ("True", "False") else word)
    return value if parsed is None else parsed


def _in_json(text: str, schemas: Schemas, *, strict: bool, tagged: bool = False) -> Written:
    written = Written(text)
    end = 0
    while opening := _OBJECT_START.search(text, end):
        start = opening.start()
        end = _end_of_object(text, start)
        value = loads(text[start:end])
        if not isinstance(value, dict):
            named = _NAMED.search(text, start, end)
            written.broken |= bool(named and (not strict or named[1] in schemas))
            continue
        listed = value.get("tool_calls", [value.get("tool_call", value)])
        for each in listed if isinstance(listed, list) else ():
            if not (parts := _call_parts(each, schemas, strict=strict, tagged=tagged)):
                continue
            if (arguments := arguments_from(parts[1])) is None:
                written.broken = True
                continue
            if not written.calls:
                lead = text[:start].rstrip(" \n[")
                written.prose = lead.removesuffix("```json").removesuffix("```").strip()
            written.calls.append(Call(parts[0], arguments))
    return written


def _call_parts(
    value: object, schemas: Schemas, *, strict: bool, tagged: bool
) -> tuple[str, object] | None:
    """Return the name and arguments of an object that is meant as a call, or None."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = {**value, **value["function"]}
    if not isinstance(value, dict):
        return None
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    if name_key is None or not (name := value[name_key]):
        return None
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if strict and not (name in schemas and arguments_key and value.keys() <= _CALL_KEYS):
        return None
    if arguments_key:
        return name, value[arguments_key]
    if name in schemas or tagged:
        return name, {key: each for key, each in value.items() if key != name_key}
    return None


def _end_of_object(text: str, start: int) -> int:
    """Return the position just past the brace that closes the one at `start`, or the end."""
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    return len(text)
