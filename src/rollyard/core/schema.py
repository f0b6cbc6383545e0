"""Pydantic's JSON Schema, in the plain form that hosted servers and small models take."""

import json
from typing import Any

from rollyard.util.json import JsonObject

_VALUES = ("default", "const", "enum", "examples")
"""The keywords that hold data, and no schemas."""


def plain_schema(schema: JsonObject) -> JsonObject:
    """Return a schema with no references, titles or numbers that JSON lacks."""
    rest = {key: value for key, value in schema.items() if key != "$defs"}
    return _plain(rest, schema.get("$defs", {}), ())


def _plain(node: Any, definitions: JsonObject, inside: tuple[str, ...]) -> Any:
    if isinstance(node, list):
        return [_plain(each, definitions, inside) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        target = definitions[name]
        if name in inside:
            # A type that holds itself has no flat form. The validator still knows all of it.
            target = {"type": target["type"]} if "type" in target else {}
        rest = {key: value for key, value in node.items() if key != "$ref"}
        if "description" in rest and "description" in target:
            rest["description"] += f"\n{target['description']}"
        return _plain(target | rest, definitions, (*inside, name))
    flat: JsonObject = {}
    for key, value in node.items():
        if key in ("properties", "patternProperties"):
            flat[key] = {name: _plain(each, definitions, inside) for name, each in value.items()}
        elif key not in ("title", "discriminator"):
            kept = value if key in _VALUES else _plain(value, definitions, inside)
            if _is_json(kept):
                flat[key] = kept
    if "default" in node and "default" not in flat:
        flat["description"] = f"{flat.get('description', '')} Default: {node['default']}.".lstrip()
    if flat.get("type") == "array" and not isinstance(flat.get("items"), dict):
        flat["items"] = _any_of(flat.get("prefixItems", []))
    return flat


def _any_of(schemas: list[JsonObject]) -> JsonObject:
    """Return what each item of a tuple is, for servers that do not read `prefixItems`."""
    kinds = [*{json.dumps(each, sort_keys=True): each for each in schemas}.values()]
    return {"anyOf": kinds} if len(kinds) > 1 else next(iter(kinds), {})


def _is_json(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError):
        return False
    return True
