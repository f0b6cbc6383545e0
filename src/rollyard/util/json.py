"""JSON as it crosses the edges: tool arguments, structured observations, model requests."""

from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]
"""An object whose shape belongs to someone else: an author, a model or a server."""


def plain(value: object) -> object:
    """The JSON form of a NumPy value, as a serialiser's fallback. Anything else is refused."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
