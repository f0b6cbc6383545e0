"""An environment with its options settled: what it takes to make an instance, in any process."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from os import PathLike, fspath
from typing import Any, get_args

from rollyard.core.adapters import Adapter, Server, adapter_of
from rollyard.core.env import Env, Isolation
from rollyard.core.errors import UsageError
from rollyard.core.options import parse_options
from rollyard.core.registry import Found, find
from rollyard.core.source import source_hash
from rollyard.core.tasks import Tasks
from rollyard.util.redaction import HIDDEN, keys_in, remember

_DECIDED = "__rollyard_decided__"


@dataclass(frozen=True)
class EnvSpec:
    """An environment's class with its options and split, from which each instance is built."""

    cls: type[Env]
    name: str
    address: str
    """Empty for a class that another process could not import, such as a notebook's."""
    options: Mapping[str, Any] = field(repr=False)
    split: str | None = None
    source_hash: str = ""
    data_hash: str | None = None
    """Set once a run has begun. Code or tasks that are loaded later must still match."""
    chosen_isolation: Isolation | None = None

    @property
    def isolation(self) -> Isolation:
        return self.chosen_isolation or self.cls.isolation

    @property
    def package(self) -> str | None:
        """The library that it wraps and that one's version, if it is another's environment."""
        return adapter.installed() if (adapter := adapter_of(self.address)) else None

    def isolated(self, isolation: Any) -> EnvSpec:
        """Return the same environment in that isolation; or, for None, as it is."""
        if isolation not in (None, *get_args(Isolation)):
            raise UsageError(f"isolation is {isolation!r}. Use inline, thread or process.")
        return replace(self, chosen_isolation=isolation) if isolation else self

    def __post_init__(self) -> None:
        remember(keys_in(dict(self.options)))
        remember(k for each in self.options.values() if isinstance(each, Server) for k in each.keys)

    @staticmethod
    def of(
        env: str | type[Env], options: Mapping[str, object] | None = None, split: str | None = None
    ) -> EnvSpec:
        """Find an environment by its name or class, and validate its options."""
        cls, name, address = find(fspath(env)) if isinstance(env, str | PathLike) else _locate(env)
        if inspect.isabstract(cls):
            missing = ", ".join(sorted(cls.__abstractmethods__))
            raise UsageError(f"{name} lacks a method that it needs. Define: {missing}.")
        given = dict(options or {})
        if adapter := adapter_of(address):
            given[adapter.option] = address.removeprefix(adapter.prefix)
        typed = parse_options(cls, name, given)
        if adapter and adapter.names_server:
            typed[adapter.option] = _with_keys(adapter, str(env), options or {})
        spec = EnvSpec(cls, name, address, typed, split)
        # An adapter's options may decide what other environments fix in their class.
        decide = getattr(cls, "__rollyard_attributes__", None)
        return replace(spec, cls=_subclass(cls, decide(typed))) if decide else spec

    def build(self) -> Env:
        """Return a new instance, with its tasks narrowed to the split."""
        # Copied, so that an episode that changes a list it was given cannot change the next.
        env = self.cls(**{name: _copied(value) for name, value in self.options.items()})
        if self.split is not None:
            if (tasks := tasks_of(env)) is None:
                raise UsageError(f"{self.name} has no tasks, and so no splits. Leave out --split.")
            vars(env)["tasks"] = tasks.split(self.split)
        return env

    def __reduce__(self) -> tuple[Any, ...]:
        # The class goes first: finding it runs its file, which may define the options' types.
        # A rubric's functions may not pickle, and only the process that made the spec scores.
        sent = {k: v for k, v in vars(self.cls).get(_DECIDED, {}).items() if k != "rubric"}
        cls = _ByAddress(self.address, self.source_hash, sent) if self.address else self.cls
        rest = self.source_hash, self.data_hash, self.chosen_isolation
        return EnvSpec, (cls, self.name, self.address, self.options, self.split, *rest)


@dataclass(frozen=True)
class _ByAddress:
    """A reference to a class, which unpickles as that class."""

    address: str
    source_hash: str
    attributes: Mapping[str, object]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.attributes:
            return _subclass, (replace(self, attributes={}), self.attributes)
        return _class_at, (self.address, self.source_hash)


def _subclass(cls: type[Env], attributes: Mapping[str, object]) -> type[Env]:
    """Return the class with the attributes that its options decided. Its source is the same."""
    members = {**attributes, _DECIDED: attributes, "__module__": cls.__module__}
    return type(cls.__name__, (cls,), members)


def _with_keys(adapter: Adapter, name: str, options: Mapping[str, object]) -> Server:
    """Return a server as it was typed. A stored address lacks its keys, which an option gives."""
    target = name.removeprefix(adapter.prefix)
    server = str(options.get(adapter.option, target)) if HIDDEN in target else target
    if HIDDEN in server:
        raise UsageError(
            f"{name} was stored without its key. "
            f"Give it whole, as --set {adapter.option}={adapter.target}."
        )
    return Server(server.strip())


@cache
def _class_at(address: str, expected: str) -> type[Env]:
    cls = class_of(address)
    if expected and source_hash(cls) != expected:
        raise UsageError(f"{address} was edited while in use. Restore it, or start afresh.")
    return cls


def make(env: str | type[Env], /, *, split: str | None = None, **options: object) -> Env:
    """Return an instance of an environment, by any of its names, for calling by hand."""
    return EnvSpec.of(env, options, split).build()


def class_of(env: str | type[Env]) -> type[Env]:
    return (find(fspath(env)) if isinstance(env, str | PathLike) else _locate(env)).cls


def tasks_of(env: Env) -> Tasks[Any] | None:
    tasks = getattr(env, "tasks", None)
    return tasks if isinstance(tasks, Tasks) else None


def _copied(value: object) -> object:
    return copy.deepcopy(value) if isinstance(value, list | dict | set) else value


def _locate(cls: type[Env]) -> Found:
    """Return a class with its address, which is empty if another process cannot import it."""
    if not (isinstance(cls, type) and issubclass(cls, Env)):
        raise UsageError(f"{cls!r} is not an environment's name or class. Pass one of those.")
    module = sys.modules.get(cls.__module__)
    importable = (
        getattr(module, cls.__qualname__, None) is cls
        and getattr(module, "__spec__", None) is not None
        and cls.__module__ != "__main__"
    )
    return Found(cls, cls.__name__, f"{cls.__module__}:{cls.__name__}" if importable else "")
