"""An environment's options: its constructor's arguments, as people type them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from rollyard.core.adapters import Server
from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.core.signature import Signature
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject
from rollyard.util.redaction import keys_in, redacted


@cache
def signature_of(cls: type) -> Signature:
    """Return the signature of a class's constructor."""
    made: Any = cls
    bare = made.__init__ is object.__init__
    return Signature((lambda self: None) if bare else made.__init__, any_type=True)


def parse_options(cls: type, name: str, given: Mapping[str, object]) -> dict[str, Any]:
    """Return every option as a typed value, whether it was given as one, as text, or not at all."""
    signature = signature_of(cls)
    for key in given:
        if key not in signature.names and not signature.takes_any:
            known = ", ".join(signature.names) or "none"
            hint = did_you_mean(key, signature.names)
            raise UsageError(f"{name} has no option '{key}'.{hint} Its options: {known}.")
    values = {key: _reading(signature, key, value) for key, value in given.items()}
    try:
        return signature.validate(values)
    except ValidationError as error:
        raise UsageError(
            f"bad option for {name}: {complaints(error)}. Give it as --set NAME=VALUE."
        ) from None


def options_for_each(classes: Sequence[type], options: Mapping[str, object]) -> list[JsonObject]:
    """Return, for each of several environments, those of the options that it takes."""
    names = [signature_of(cls).names for cls in classes]
    known = {name for each in names for name in each}
    # One that none of them has is left in, for `parse_options` to refuse.
    return [{k: v for k, v in options.items() if k in own or k not in known} for own in names]


def recordable(options: Mapping[str, object]) -> JsonObject:
    """Return options as JSON for the store, with keys redacted and paths made absolute."""

    def shown(value: object) -> object:
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)
        elif isinstance(value, Server):
            value = value.shown
        elif isinstance(value, Path):
            value = expanded(value).absolute()
        return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>")

    plain = {name: shown(value) for name, value in options.items()}
    return {
        name: redacted(value, keys) if (keys := [*keys_in(value, name)]) else value
        for name, value in plain.items()
    }


def _reading(signature: Signature, key: str, value: object) -> object:
    """Return the first reading of typed text that fits the option: as it is, JSON, or a list."""
    if not isinstance(value, str):
        return value
    readings: list[object] = [value]
    with suppress(ValueError, RecursionError):
        decoded = json.loads({"none": "null"}.get(value.lower(), value))
        # With no type to go by, `3` and `true` are more likely meant as JSON than as text.
        readings.insert(0 if signature.is_untyped(key) else 1, decoded)
    readings.append([item.strip() for item in value.split(",") if item.strip()])
    return next((each for each in readings if _fits(signature, key, each)), value)


def _fits(signature: Signature, key: str, value: object) -> bool:
    try:
        signature.validate({key: value})
    except ValidationError as error:
        return all(each["loc"][0] != key for each in error.errors())
    return True
