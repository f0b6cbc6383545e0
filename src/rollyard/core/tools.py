"""The marks that an author puts on methods: `tool` and `player`."""

import random
from collections.abc import Callable, Generator
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, overload

from rollyard.core.policy import ToolSchema
from rollyard.core.signature import Signature
from rollyard.core.step import Call, Observation

Method = TypeVar("Method", bound=Callable[..., Any])

Script: TypeAlias = Generator[Call | str, Observation, None]
"""A scripted player at play: it yields a call or a reply, and is sent the next observation."""

Scripted = TypeVar("Scripted", bound=Callable[[Any, Observation, random.Random], Script])


class Tool:
    """A method that an agent may call."""

    def __init__(
        self, method: Callable[..., Any], name: str | None = None, quits: bool = False
    ) -> None:
        self.method = method
        self.name = name or method.__name__
        self.quits = quits

    # Read late, so that a type hint may name something defined further down the author's file.
    @cached_property
    def signature(self) -> Signature:
        return Signature(self.method)

    @cached_property
    def schema(self) -> ToolSchema:
        signature = self.signature
        return ToolSchema(self.name, signature.description, signature.schema(), self.quits)


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool(*, name: str | None = None, quits: bool = False) -> Callable[[Method], Method]: ...
def tool(method: Any = None, /, *, name: str | None = None, quits: bool = False) -> Any:
    """Offer a method to the agent. It stays an ordinary method.

    `quits` marks a tool that only gives the episode up, which the random policy then avoids.
    """

    def mark(method: Any) -> Any:
        method.__rollyard_tool__ = Tool(method, name, quits)
        return method

    return mark if method is None else mark(method)


def player(method: Scripted) -> Scripted:
    """Offer a generator method, `(self, observation, rng)`, as the policy of the same name."""
    method.__rollyard_player__ = True  # type: ignore[attr-defined]
    return method


def tools_of(cls: type) -> dict[str, Tool]:
    """A class's tools by method name, in order of definition. An override stays a tool."""
    found: dict[str, Tool] = {}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items():
            if marked := getattr(member, "__rollyard_tool__", None):
                # `member` may be another decorator's wrapper around the marked method.
                found[name] = Tool(member, marked.name, marked.quits)
            elif name in found and callable(member):
                found[name] = Tool(member, found[name].name, found[name].quits)
            else:
                found.pop(name, None)
    return found


def players_of(cls: type) -> tuple[str, ...]:
    marked = (
        name
        for owner in reversed(cls.__mro__)
        for name, member in vars(owner).items()
        if hasattr(member, "__rollyard_player__")
    )
    return tuple(dict.fromkeys(marked))
