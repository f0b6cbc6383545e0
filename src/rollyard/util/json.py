"""JSON as it crosses the edges: tool arguments, structured observations, model requests."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]
"""An object whose shape belongs to someone else: an author, a model or a server."""


def plain(value: object) -> object:
    """Return a NumPy value's JSON form, as a serialiser's fallback. Anything else is an error."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def chunks(value: object, dumps: Callable[[object], bytes]) -> Iterator[bytes]:
    """Yield a value's JSON in pieces. An iterator in it becomes an array, an item at a time."""
    if isinstance(value, Iterator):
        yield b"["
        for position, item in enumerate(value):
            yield b"," if position else b""
            yield from chunks(item, dumps)
        yield b"]"
    elif _holds_iterator(value):
        assert isinstance(value, dict)
        for position, (key, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + dumps(key) + b":"
            yield from chunks(item, dumps)
        yield b"}"
    else:
        yield dumps(value)


def _holds_iterator(value: object) -> bool:
    members = value.values() if isinstance(value, dict) else ()
    return any(isinstance(each, Iterator) or _holds_iterator(each) for each in members)
