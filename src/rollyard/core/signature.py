"""A function's signature and docstring, as a validator and a JSON Schema for its arguments."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NotRequired, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from rollyard.core.errors import UsageError
from rollyard.core.json import JsonObject


class Signature:
    """The named arguments of a method, less `self`."""

    def __init__(self, method: Callable[..., object], *, any_type: bool = False) -> None:
        doc = docstring_parser.parse(inspect.getdoc(method) or "")
        self.description = "\n\n".join(filter(None, (doc.short_description, doc.long_description)))
        notes = {each.arg_name: each.description for each in doc.params}
        given = list(inspect.signature(method).parameters.values())[1:]
        named = [each for each in given if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.names = [each.name for each in named]
        self.defaults = {each.name: _default(each.default) for each in named}
        """None for an argument that is required."""
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in given)
        config = ConfigDict(
            extra="allow" if self.takes_any else "forbid",
            allow_inf_nan=False,
            coerce_numbers_to_str=True,
            arbitrary_types_allowed=any_type,
        )
        try:
            hints = get_type_hints(method, include_extras=True)
            self._kinds = {each.name: hints.get(each.name, _guess(each.default)) for each in named}
            fields = {
                each.name: _field(self._kinds[each.name], each.default, notes.get(each.name))
                for each in named
            }
            arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
            self._adapter: TypeAdapter[Any] = TypeAdapter(with_config(config)(arguments))
        except (NameError, PydanticUserError) as error:
            raise UsageError(
                f"the argument types of {method.__qualname__} cannot be read: "
                f"{str(error).split('. ')[0]}. Use JSON types, enums, dataclasses or pydantic "
                "models that are defined at the top level of a module."
            ) from None

    def validate(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        """Typed arguments, defaults included. Raises pydantic's `ValidationError`."""
        return self._adapter.validator.validate_python(arguments)

    def is_untyped(self, name: str) -> bool:
        return self._kinds.get(name, Any) is Any

    def schema(self) -> JsonObject:
        """Flat and without titles: small models and strict servers both stumble on references."""
        schema = self._adapter.json_schema()
        definitions = schema.pop("$defs", {})
        flat: JsonObject = _flatten(schema, definitions, ())
        return flat


def _default(default: object) -> object:
    if isinstance(default, FieldInfo):
        return None if default.is_required() else default.get_default(call_default_factory=True)
    return None if default is inspect.Parameter.empty else default


def _guess(default: object) -> Any:
    """The type of an argument that has no hint."""
    return type(default) if isinstance(default, bool | int | float | str) else Any


def _field(kind: Any, default: object, note: str | None) -> Any:
    required = default is inspect.Parameter.empty
    if note:
        kind = Annotated[kind, Field(description=note)]
    if isinstance(default, FieldInfo):
        kind, required = Annotated[kind, default], default.is_required()
    elif not required:
        kind = Annotated[kind, Field(default=default)]
    return kind if required else NotRequired[kind]


def _flatten(node: Any, definitions: JsonObject, inside: tuple[str, ...]) -> Any:
    if isinstance(node, list):
        return [_flatten(each, definitions, inside) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        # A type that holds itself has no flat form. The validator still knows all of it.
        target = {"type": "object"} if name in inside else definitions[name]
        rest = {key: value for key, value in node.items() if key != "$ref"}
        return _flatten(target | rest, definitions, (*inside, name))
    flat = {}
    for key, value in node.items():
        if key == "properties":
            flat[key] = {name: _flatten(each, definitions, inside) for name, each in value.items()}
        elif key in ("default", "const", "enum", "examples"):
            flat[key] = value
        elif key not in ("title", "discriminator"):
            flat[key] = _flatten(value, definitions, inside)
    return flat
