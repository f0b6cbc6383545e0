"""A tool's definition as another library writes it: a name, a description and a JSON Schema."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from rollyard.core.errors import BadArguments, UsageError
from rollyard.core.schema import plain_schema
from rollyard.util.json import JsonObject

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
"""OpenAI's, Anthropic's and MCP's."""
_LONGEST_COMPLAINT = 300


class JsonTool:
    """A definition, read. `parameters` is its schema in the plain form that models are sent."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        fields = definition.get("function", definition) if isinstance(definition, Mapping) else {}
        if not (isinstance(fields, Mapping) and isinstance(fields.get("name"), str)):
            raise UsageError(
                "a tool's definition has no name. Give a dict with name and parameters."
            )
        self.name: str = fields["name"]
        self.description = str(fields.get("description") or "")
        schema: object = next(filter(None, map(fields.get, _SCHEMA_KEYS)), {})
        try:
            self._validator, self.parameters = _read(json.dumps(schema))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"the schema of tool {self.name} is not valid: {error}. Mend it."
            ) from None

    def validate(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        """Return a copy of the arguments, as a call is recorded as it was made."""
        from jsonschema.exceptions import best_match

        try:
            error = best_match(self._validator.iter_errors(arguments))
        except RecursionError:
            raise BadArguments("they are nested too deeply") from None
        if error:
            place = ".".join(map(str, error.absolute_path))
            raise BadArguments(f"{place}: {error.message}".removeprefix(": ")[:_LONGEST_COMPLAINT])
        return _with_integers(dict(arguments), self.parameters)


def _with_integers(value: Any, schema: object) -> Any:
    """Return a copy in which a 2.0 is 2 where an integer is wanted. JSON Schema takes both."""
    known = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        properties = known.get("properties", {})
        return {name: _with_integers(each, properties.get(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_integers(each, known.get("items")) for each in value]
    kinds = str(
        [each.get("type") for each in (known, *known.get("anyOf", ())) if isinstance(each, dict)]
    )
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and "integer" in kinds else value


@lru_cache(maxsize=1024)
def _read(written: str) -> tuple[Any, JsonObject]:
    """Return a schema's validator and plain form. Each episode asks, and checking one is slow."""
    from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = {"type": "object", "properties": {}} | json.loads(written)
    # A list of `items` is a tuple, as only the older drafts write it.
    usual = Draft7Validator if '"items": [' in written else Draft202012Validator
    kind = validators.validator_for(schema, usual)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(error.message) from None
    if schema["type"] != "object":
        raise ValueError("its type must be object")
    plain = {key: value for key, value in schema.items() if key not in ("definitions", "$schema")}
    plain["$defs"] = schema.get("definitions", {}) | schema.get("$defs", {})
    plain = _with_pointers_named(plain)
    try:
        # With an empty registry, a reference is never fetched from the network.
        return kind(schema, registry=Registry()), plain_schema(plain)
    except KeyError as error:
        raise ValueError(f"it refers to {error}, which is not among its $defs") from None


def _with_pointers_named(plain: JsonObject) -> JsonObject:
    """Return the schema, with a definition for each place such as `#/properties/a` that it cites.

    Zod, and so most MCP servers in TypeScript, write a repeated type in that way.
    """
    named: JsonObject = {}

    def renamed(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(renamed, node)]
        if not isinstance(node, dict):
            return node
        copy = {key: renamed(value) for key, value in node.items()}
        pointer = node.get("$ref")
        if isinstance(pointer, str) and re.fullmatch(
            r"#|#/properties/.+|#/\$defs/[^/]+/.+", pointer
        ):
            name = copy["$ref"] = pointer.replace("/", ".")
            if name not in named:
                named[name] = {}
                target: Any = {k: v for k, v in plain.items() if k != "$defs" or pointer != "#"}
                for part in pointer.split("/")[1:]:
                    part = unquote(part).replace("~1", "/").replace("~0", "~")
                    target = target[int(part) if isinstance(target, list) else part]
                named[name] = renamed(target)
        return copy

    whole = renamed(plain)
    return whole | {"$defs": whole["$defs"] | named}
