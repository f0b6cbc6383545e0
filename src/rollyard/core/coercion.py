"""Validation that takes a value with one clear meaning, though it was written as another type.

Nothing is changed until pydantic has refused it, so a value that fits costs no more to check.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rollyard.util.json import JsonObject

T = TypeVar("T")

_MOST_ROUNDS = 6
"""Each round reads one more level of text within text."""
_LONGEST_LITERAL = 1 << 20
_SEQUENCES = frozenset({"list_type", "tuple_type", "set_type", "frozen_set_type"})
_NOTHING = frozenset({"", "null", "none"})
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"({_STRING}|[\w.+-]++|[\])])(\s+(?=[\w'\"\[(.+-]))?")
_ONE_WORD = re.compile(r"[\w.@-]+")


class Spelled(float):
    """A number that its file spells otherwise than Python would, such as `2.50`; or a NaN."""

    text: str


def spelled(text: str, value: float | None = None) -> float:
    """Return a number that keeps its spelling, in case it is wanted as text."""
    value = float(text) if value is None else value
    if repr(value) == text and value == value:
        return value
    number = Spelled(value)
    number.text = text
    return number


def validate_leniently(
    validate: Callable[[JsonObject], T],
    values: JsonObject,
    number: Callable[[str], float] = float,
) -> T:
    """Return the validated values, which are corrected in place. `number` reads JSON's floats.

    The `ValidationError` that it raises is about the values as they were given.
    """
    first: ValidationError | None = None
    dropped: list[tuple[tuple[str | int, ...], str]] = []
    for _ in range(_MOST_ROUNDS):
        try:
            result = validate(values)
        except ValidationError as error:
            first, found = first or error, error.errors(include_url=False)
            if not sum(_correct(values, each, number, dropped) for each in found):
                break
        else:
            if all(_has_default(result, path, key) for path, key in dropped):
                return result
            break
    assert first
    raise first


def _correct(
    values: JsonObject,
    error: ErrorDetails,
    number: Callable[[str], float],
    dropped: list[tuple[tuple[str | int, ...], str]],
) -> bool:
    """Return whether the value that an error is about was changed. A null is left out."""
    holder: Any = None
    value: Any = values
    path: list[Any] = []
    # A location also names the members of unions, which are no keys.
    for step in error["loc"]:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            holder, value = value, value[step]
            path.append(step)
    if holder is None or error["type"] in ("missing", "extra_forbidden"):
        return False
    if value is None and error["input"] is None and isinstance(holder, dict):
        del holder[path[-1]]
        dropped.append((tuple(path[:-1]), path[-1]))
        return True
    holder[path[-1]] = meant = _meaning(value, error, number)
    return meant is not value


def _has_default(result: Any, path: tuple[str | int, ...], key: str) -> bool:
    """Return whether a key that was left out is a field, and not a lost entry of a mapping."""
    with suppress(LookupError, AttributeError, TypeError):
        for step in path:
            indexed = isinstance(result, dict) or isinstance(step, int)
            result = result[step] if indexed else getattr(result, str(step))
    return not isinstance(result, dict) or key in result


def _meaning(value: object, error: ErrorDetails, number: Callable[[str], float]) -> object:
    """Return what a refused value stands for, or the value itself."""
    kind = error["type"]
    if isinstance(value, Spelled) and value != value:
        return None
    if kind in ("literal_error", "enum") and (choice := _choice(value, error)) is not None:
        return choice
    if kind.startswith("string_"):
        match value:
            case bool():
                return json.dumps(value)
            case Spelled():
                return value.text
            case date() | time():
                return value.isoformat()
        return value
    if isinstance(value, str):
        if value.strip().lower() in _NOTHING:
            # Among choices, `none` may be one that is not allowed.
            return None if kind.endswith(("_type", "_parsing")) else value
        if kind in _SEQUENCES and _ONE_WORD.fullmatch(value):
            return [value]
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return _decoded(value.strip(), number)
    if kind in _SEQUENCES and isinstance(value, int | float):
        return [value]
    if kind == "dict_type" and isinstance(value, list) and all(type(x) is tuple for x in value):
        # Arrow gives a map as a list of pairs.
        with suppress(ValueError, TypeError):
            return dict(value)
    return value


def _choice(value: object, error: ErrorDetails) -> str | None:
    """Return the one allowed text that a value is, but for its case, spaces or type."""
    if not isinstance(value, str | int | float):
        return None
    text = value.text if isinstance(value, Spelled) else str(value)
    allowed = re.findall(_STRING, str(error.get("ctx", {}).get("expected")))
    same = {each[1:-1] for each in allowed if each[1:-1].casefold() == text.strip().casefold()}
    return same.pop() if len(same) == 1 and value not in same else None


def _decoded(text: str, number: Callable[[str], float]) -> object:
    """Return the value that JSON, Python or NumPy writes as this text."""
    try:
        return json.loads(text, parse_float=number, parse_constant=number)
    except ValueError:
        if not text.startswith(("[", "(", "{")) or len(text) > _LONGEST_LITERAL:
            raise
    # NumPy puts no commas between items, and Python would then join two strings into one.
    listed = _ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), text)
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(listed)
    if isinstance(value, list | tuple) and ... in value:
        raise ValueError("NumPy left out the middle of a long list")
    return [*value] if isinstance(value, tuple) else value
