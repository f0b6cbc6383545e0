"""Plain data as JSON. Only values cross between processes: no class, and so no behaviour."""

import json
import re
from collections.abc import Callable, Iterator, MappingView
from itertools import islice
from typing import Any

from .channel import sized

NOT_PLAIN = "is not plain data"
MOST_BYTES = 1 << 20
_MOST_KEYS = 10_000
"""In a set or a dict. Keys that are chosen to collide take time by the square of their number."""


class Match:
    """Stands for an `re.Match`: it is true, and equal to nothing."""


def framed(message: object, most: int = MOST_BYTES) -> bytes:
    """Return a message as JSON behind its length. Raises `ValueError` over `most` bytes."""
    body = json.dumps(message, separators=(",", ":")).encode()
    if len(body) > most:
        raise ValueError(f"the value takes over {most:,} bytes")
    return sized(body)


def encoded(value: Any) -> Any:
    """Return plain data as JSON. A subclass goes as the built-in value that it holds."""
    kind = type(value)
    if value is None or kind in (bool, str, float) or (kind is int and -(2**63) < value < 2**63):
        return value
    if issubclass(kind, list):
        return [encoded(each) for each in list.__iter__(value)]
    for base, (name, parts) in _FORMS.items():
        if issubclass(kind, base):
            return {name: parts(value)}
    raise TypeError(f"a {kind.__name__} {NOT_PLAIN}")


def decoded(value: Any) -> Any:
    """Return the value that `encoded` was given.

    Anything else raises `ValueError`, `TypeError` or `RecursionError`.
    """
    if type(value) is list:
        return [decoded(each) if type(each) in (list, dict) else each for each in value]
    if type(value) is not dict:
        return value
    [(name, parts)] = value.items()
    if name not in _MAKERS or (name in ("set", "frozenset", "dict") and len(parts) > _MOST_KEYS):
        raise ValueError("the value is not plain data, or has too many keys")
    # Parts of another form could unfold without bound, as a tuple of a vast range would.
    pairs = parts if name == "dict" else ()
    if any(type(each) is not list for each in pairs) or type(parts) is not _PARTS.get(name, list):
        raise ValueError("the value is not plain data")
    return _MAKERS[name](decoded(parts))


def _each(values: Any) -> list[Any]:
    return [encoded(each) for each in islice(values, MOST_BYTES)]


_FORMS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    int: ("int", lambda value: int.__format__(value, "x")),
    float: ("float", float.__float__),
    str: ("str", str.__str__),
    tuple: ("tuple", lambda value: _each(tuple.__iter__(value))),
    dict: ("dict", lambda value: [_each(pair) for pair in dict.items(value)]),
    set: ("set", _each),
    frozenset: ("frozenset", _each),
    bytes: ("bytes", bytes.hex),
    complex: ("complex", lambda value: [value.real, value.imag]),
    range: ("range", lambda value: _each((value.start, value.stop, value.step))),
    re.Match: ("match", lambda value: None),
    Match: ("match", lambda value: None),
    Iterator: ("iterator", _each),
    MappingView: ("iterator", _each),
}
_PARTS = {"int": str, "float": float, "str": str, "bytes": str, "match": type(None)}
"""What each form is made of, if not a list."""
_MAKERS: dict[str, Callable[[Any], Any]] = {
    "int": lambda digits: int(digits, 16),
    "float": float,
    "str": str,
    "tuple": tuple,
    "dict": dict,
    "set": set,
    "frozenset": frozenset,
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "match": lambda nothing: Match(),
    "iterator": iter,
}
