"""A function's signature and docstring, as a validator and a JSON Schema for its arguments."""

import builtins
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from rollyard.core.coercion import validate_leniently
from rollyard.core.docstring import parted
from rollyard.core.errors import UsageError
from rollyard.core.schema import plain_schema
from rollyard.util.json import JsonObject


class Signature:
    """The named arguments of a method, less `self`.

    `any_type` is for a constructor's options, which need not be JSON and are taken only as typed.
    `scope` holds names for the hints, other than those of the method's module and class.
    """

    def __init__(
        self,
        method: Callable[..., object],
        *,
        any_type: bool = False,
        scope: Mapping[str, object] | None = None,
    ) -> None:
        given = parameters_of(method)[1:]
        named = [each for each in given if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.names = [each.name for each in named]
        self.description, notes = parted(inspect.getdoc(method) or "", self.names)
        self.defaults = {each.name: _default(each.default) for each in named}
        """None for an argument that is required."""
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in given)
        self._lenient = not any_type
        self._title = getattr(method, "__qualname__", "a tool")
        config = ConfigDict(
            extra="allow" if self.takes_any else "forbid",
            allow_inf_nan=False,
            coerce_numbers_to_str=True,
            arbitrary_types_allowed=any_type,
        )
        try:
            hints = _hints(method, named, scope or {})
            self._kinds = {each.name: hints.get(each.name, _guess(each.default)) for each in named}
            fields = {
                each.name: _field(self._kinds[each.name], each.default, notes.get(each.name))
                for each in named
            }
            arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
            self._adapter: TypeAdapter[Any] = TypeAdapter(with_config(config)(arguments))
        except (NameError, AttributeError, SyntaxError, TypeError, PydanticUserError) as error:
            raise self._unreadable(error) from None

    def validate(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        """Return typed arguments, defaults included. Raises pydantic's `ValidationError`."""
        validate = self._adapter.validator.validate_python
        try:
            return validate(arguments)
        except ValidationError:
            if self._lenient and isinstance(arguments, Mapping):
                # Copied, as the call is recorded as it was made.
                with suppress(RecursionError):
                    return validate_leniently(validate, deepcopy(dict(arguments)))
            raise

    def is_untyped(self, name: str) -> bool:
        return self._kinds.get(name, Any) is Any

    def schema(self) -> JsonObject:
        """Return the arguments' JSON Schema."""
        try:
            # It warns of each default that JSON cannot hold, and rightly leaves that out.
            with warnings.catch_warnings(action="ignore"):
                return plain_schema(self._adapter.json_schema())
        except PydanticUserError as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> UsageError:
        return UsageError(
            f"the argument types of {self._title} cannot be read: "
            f"{str(error).splitlines()[0].split('. ')[0]}. Use JSON types, enums, dataclasses or "
            "pydantic models, and import them outside `if TYPE_CHECKING`."
        )


def parameters_of(method: Callable[..., object]) -> list[inspect.Parameter]:
    """Return a function's parameters. A hint that names something undefined is no error yet."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return [*inspect.signature(method, annotation_format=Format.FORWARDREF).parameters.values()]
    return [*inspect.signature(method).parameters.values()]


def _hints(
    method: Callable[..., object], named: list[inspect.Parameter], scope: Mapping[str, object]
) -> dict[str, Any]:
    """Return the hints of these arguments alone, as the result's may be for a type checker."""
    function = inspect.unwrap(method)
    module = getattr(function, "__globals__", {})
    owner = module
    for name in getattr(function, "__qualname__", "").split(".")[:-1]:
        owner = getattr(owner.get(name), "__dict__", {})
    # A method that is named `list` or `date` must not hide the type.
    nearer = {
        name: value
        for name, value in {**owner, **scope}.items()
        if isinstance(value, type) or not (name in module or hasattr(builtins, name))
    }
    written = {each.name: each.annotation for each in named if each.annotation is not each.empty}
    holder = SimpleNamespace(__annotations__=written)
    return get_type_hints(holder, module, nearer, include_extras=True)


def _default(default: object) -> object:
    if isinstance(default, FieldInfo):
        return None if default.is_required() else default.get_default(call_default_factory=True)
    return None if default is inspect.Parameter.empty else default


def _guess(default: object) -> Any:
    """Return the type of an argument that has no hint, going by its default."""
    return type(default) if isinstance(default, bool | int | float | str) else Any


def _field(kind: Any, default: object, note: str | None) -> Any:
    """Return an argument's `TypedDict` annotation, with its default and description."""
    required = default is inspect.Parameter.empty
    metadata = kind.__metadata__ if get_origin(kind) is Annotated else ()
    notes = [each for each in metadata if isinstance(each, str)]
    fields = [each for each in (*metadata, default) if isinstance(each, FieldInfo)]
    notes += filter(None, (*(each.description for each in fields), note))
    if isinstance(default, FieldInfo):
        kind, required = Annotated[kind, default], default.is_required()
    elif not required:
        kind = Annotated[kind, Field(default=default)]
    if notes:
        kind = Annotated[kind, Field(description="\n".join(dict.fromkeys(notes)))]
    return kind if required else NotRequired[kind]
