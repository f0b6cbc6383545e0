"""The decorator for what an environment does with a turn that had no usable call."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from rollyard.core.errors import UsageError

Method = TypeVar("Method", bound=Callable[[Any], Any])


def on_wasted_turn(method: Method) -> Method:
    """Mark the method that plays a turn in which every call was refused, or none was made.

    It takes no arguments, and returns a `Step`: the world's idle action, or just a cost. None
    leaves the turn free. It is a decorator, not a hook, so that it takes no name from an author.
    """
    method.__rollyard_wasted_turn__ = True  # type: ignore[attr-defined]
    return method


@cache
def wasted_turn_method(cls: Any) -> Callable[[Any], Any] | None:
    """Return the marked method of the nearest class that has one. An override stays marked."""
    for owner in cls.__mro__:
        members = vars(owner).items()
        names = [name for name, each in members if hasattr(each, "__rollyard_wasted_turn__")]
        if len(names) > 1:
            raise UsageError(f"{owner.__name__} marks two methods @on_wasted_turn. Keep one.")
        if names:
            return getattr(cls, names[0])
    return None
