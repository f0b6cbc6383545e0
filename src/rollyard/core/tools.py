"""The decorators that an author puts on methods: `tool` and `player`."""

import inspect
import random
import re
import sys
import zlib
from collections.abc import Callable, Generator, Mapping
from functools import cached_property, wraps
from types import FrameType
from typing import Any, TypeAlias, TypeVar, overload

from pydantic import ValidationError

from rollyard.core.errors import BadArguments, UsageError, complaints
from rollyard.core.json_tools import JsonTool
from rollyard.core.policy import ToolSchema
from rollyard.core.signature import Signature, parameters_of
from rollyard.core.step import Call, Observation

Method = TypeVar("Method", bound=Callable[..., Any])

Script: TypeAlias = Generator[Call | str, Observation, None]
"""A scripted player at play: it yields a call or a reply, and is sent the next observation."""

Scripted = TypeVar("Scripted", bound=Callable[[Any, Observation, random.Random], Script])

_LONGEST_NAME = 64


class Tool:
    """A method or a function that an agent may call.

    `method` takes the instance, and then each argument by name. `name` is one that hosted servers
    accept, and `written_name` is the author's.
    """

    def __init__(
        self,
        method: Callable[..., Any],
        name: str | None = None,
        quits: bool = False,
        scope: Mapping[str, object] | None = None,
        agent: str | None = None,
    ) -> None:
        self.agent = agent
        self.method = _by_name(method)
        self.written_name = name or method.__name__
        self.name = _legal(self.written_name)
        self.quits = quits
        self._scope = scope or {}

    @staticmethod
    def from_schema(definition: Mapping[str, Any], function: Callable[..., Any]) -> "Tool":
        """Return a tool from its definition in OpenAI's, Anthropic's or MCP's JSON.

        `function` gets the arguments by name, once they fit the schema.
        """
        return _SchemaTool(JsonTool(definition), function)

    def validate(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        """Return a call's arguments as the method takes them. Raises `BadArguments`."""
        try:
            return self.signature.validate(arguments)
        except ValidationError as error:
            raise BadArguments(complaints(error)) from None

    def with_method(self, method: Callable[..., Any]) -> "Tool":
        """Return the same tool, run by an override or a wrapper of its method."""
        return Tool(method, self.written_name, self.quits, self._scope, self.agent)

    # Read late, so that a type hint may name something defined further down the author's file.
    @cached_property
    def signature(self) -> Signature:
        return Signature(self.method, scope=self._scope)

    @cached_property
    def schema(self) -> ToolSchema:
        signature = self.signature
        return ToolSchema(self.name, signature.description, signature.schema(), self.quits)


class _SchemaTool(Tool):
    """A tool whose arguments are described by a JSON Schema, and not by a signature."""

    def __init__(self, defined: JsonTool, function: Callable[..., Any]) -> None:
        super().__init__(lambda env, /, **arguments: function(**arguments), defined.name)
        self._defined, self._function = defined, function
        self.schema = ToolSchema(self.name, defined.description, defined.parameters)

    def validate(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        checked = self._defined.validate(arguments)
        try:
            # Few schemas forbid further arguments, which the function may still not take.
            inspect.signature(self._function).bind(**checked)
        except TypeError as error:
            raise BadArguments(str(error)) from None
        except ValueError:  # It is built in, and has no signature.
            pass
        return checked


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool(
    *, name: str | None = None, quits: bool = False, agent: str | None = None
) -> Callable[[Method], Method]: ...
def tool(
    method: Any = None, /, *, name: str | None = None, quits: bool = False, agent: str | None = None
) -> Any:
    """Offer a method to the agent. It stays an ordinary method.

    `quits` marks a tool that only gives the episode up, which the random policy then avoids. In a
    `MultiAgentEnv`, `agent` keeps it to the agent of that name.
    """
    if isinstance(method, str):
        raise UsageError(f'@tool takes a name by keyword. Write @tool(name="{method}").')
    body = sys._getframe(1)

    def mark(method: Any) -> Any:
        method.__rollyard_tool__ = Tool(method, name, quits, _scope_of(method, body), agent)
        return method

    return mark if method is None else mark(method)


def player(method: Scripted) -> Scripted:
    """Offer a generator method, `(self, observation, rng)`, as the policy of the same name."""
    method.__rollyard_player__ = True  # type: ignore[attr-defined]
    return method


def tools_of(cls: type) -> dict[str, Tool]:
    """Return a class's tools by method name, in order of definition. An override stays a tool."""
    found: dict[str, Tool] = {}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items():
            inner = member.__func__ if isinstance(member, staticmethod | classmethod) else None
            marked = getattr(member, "__rollyard_tool__", None)
            if marked := marked or getattr(inner, "__rollyard_tool__", None):
                # `member` may be another decorator's wrapper around the marked method.
                found[name] = marked.with_method(member)
            elif name in found and callable(member):
                found[name] = found[name].with_method(member)
            else:
                found.pop(name, None)
    return found


def players_of(cls: type) -> tuple[str, ...]:
    """Return the names of a class's `@player` methods."""
    marked = (
        name
        for owner in reversed(cls.__mro__)
        for name, member in vars(owner).items()
        if hasattr(member, "__rollyard_player__")
    )
    return tuple(dict.fromkeys(marked))


def _legal(name: str) -> str:
    """Return a name of up to 64 ASCII letters, digits, `_` and `-`, as hosted servers require."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if name.isascii() and len(name) <= _LONGEST_NAME:
        return plain
    # What is dropped may be all that tells two names apart.
    suffix = f"_{zlib.crc32(name.encode(errors='replace')):08x}"
    return (plain.strip("_") or "tool")[: _LONGEST_NAME - len(suffix)] + suffix


def _by_name(member: Any) -> Callable[..., Any]:
    """Return a function that takes the instance, and then every argument by name."""
    unbound = isinstance(member, staticmethod | classmethod)
    function = member.__func__ if unbound else member
    parameters = parameters_of(function)[0 if isinstance(member, staticmethod) else 1 :]
    ordered = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
    if not (ordered or unbound):
        return function

    @wraps(function)
    def method(env: object, /, **arguments: object) -> Any:
        bound = member.__get__(env, type(env))
        return bound(*[arguments.pop(name) for name in ordered], **arguments)

    by_name = [
        each.replace(kind=each.KEYWORD_ONLY) if each.kind is not each.VAR_KEYWORD else each
        for each in parameters
        if each.kind is not each.VAR_POSITIONAL
    ]
    instance = inspect.Parameter("_env", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([instance, *by_name])  # type: ignore[attr-defined]
    return method


def _scope_of(method: Any, body: FrameType) -> dict[str, object]:
    """Return what a method's hints name in its class's body, or in a function around the class.

    With `from __future__ import annotations`, nothing else keeps these.
    """
    hints = (each.annotation for each in parameters_of(getattr(method, "__func__", method)))
    names = {name for hint in hints if isinstance(hint, str) for name in re.findall(r"\w+", hint)}
    frames = [body.f_back, body] if "__qualname__" in body.f_locals else [body]
    scopes = [each.f_locals for each in frames if each and each.f_locals is not each.f_globals]
    return {name: scope[name] for scope in scopes for name in names if name in scope}
