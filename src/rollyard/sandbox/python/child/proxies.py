"""Proxies: local classes whose instances pass each operation to an object across a link."""

import operator
from abc import ABCMeta
from collections.abc import Callable, Collection, Generator, Mapping, Sequence, Set
from enum import Enum
from typing import Any, Protocol

from .forms import form_of, own_form

_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = (
    "abs aenter aexit aiter anext await bool bytes call ceil complex contains delitem dir enter eq "
    "exit float floor format fspath ge getitem gt hash index int invert iter le len lt ne neg next "
    "pos repr reversed round setitem str trunc"
)
OPERATORS = frozenset(
    [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in _OTHERS.split()]
)
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_ALWAYS_LOCAL = ("__class__", "__copy__", "__deepcopy__")


class Peer(Protocol):
    """The other side of a link."""

    def ask(self, verb: str, target: object, /, *arguments: object, **keywords: object) -> Any: ...
    def next_of(self, iterator: object) -> Any: ...
    def may_pass(self, name: str, arguments: Sequence[object] | None = None) -> bool: ...
    def checked(self, name: str, value: object) -> Any: ...


class ProxyType(ABCMeta):
    """The class of a class that stands for one across a link."""

    _peer: Peer
    _standard: type | None
    """The standard class that it stands for, if any, which `isinstance` then accepts."""

    def __call__(cls, /, *arguments: object, **keywords: object) -> Any:
        if "_peer" not in vars(cls):
            raise TypeError(f"{cls.__name__} cannot extend a class from another process")
        return cls._peer.ask("__call__", cls, *arguments, **keywords)

    def __getattr__(cls, name: str) -> Any:
        if "_peer" not in vars(cls):
            raise AttributeError(name)
        return cls._peer.checked(name, cls._peer.ask("getattr", cls, name))

    def __setattr__(cls, name: str, value: object) -> None:
        if "_peer" in vars(cls):
            cls._peer.ask("setattr", cls, name, value)
        else:
            super().__setattr__(name, value)

    def __eq__(cls, other: object) -> bool:
        return other is cls or (other is not None and other is vars(cls).get("_standard"))

    __hash__ = type.__hash__

    def __iter__(cls) -> Any:
        return cls._peer.ask("__iter__", cls)

    def __len__(cls) -> int:
        return cls._peer.ask("__len__", cls)

    def __getitem__(cls, key: object) -> Any:
        return cls._peer.ask("__getitem__", cls, key)

    def __bool__(cls) -> bool:
        return True


def overrides(kind: type) -> dict[str, bool]:
    """Return the names that a class adds to its standard base. False marks one set to None."""
    found = form_of(kind)
    inherited = (found[0] if found else object).__mro__
    owners = {name: owner for owner in reversed(kind.__mro__) for name in vars(owner)}
    return {
        name: vars(owner)[name] is not None
        for name, owner in owners.items()
        if owner not in inherited
    }


def proxy_class(
    peer: Peer,
    name: str,
    ancestors: Sequence[type],
    added: Mapping[str, bool],
    standard: type | None,
    twins: Collection[type],
) -> ProxyType:
    """Return a class that stands for another, given that one's ancestors and `overrides`.

    If it extends a class such as `tuple` or `ValueError`, so does the proxy, which then holds a
    copy of that value and answers from it whatever the other class left as it was.
    """
    bases = tuple(
        each
        for each in ancestors
        if isinstance(each, ProxyType)
        or each in twins
        or issubclass(each, BaseException)
        or own_form(each)
    )
    base = next(filter(own_form, bases), object)
    held = (
        frozenset(dir(base)) - {"__dict__", "__doc__", "__module__"} if base is not object else ()
    )
    looks = standard or (Enum if Enum in ancestors else None)

    def get(self: Any, name: str) -> Any:
        if name == "__class__" and looks:
            return looks
        if name in _ALWAYS_LOCAL or (name in held and not (peer.may_pass(name) and name in added)):
            return object.__getattribute__(self, name)
        if name in OPERATORS and added.get(name):
            return object.__getattribute__(self, name)
        return peer.checked(name, peer.ask("getattr", self, name))

    def put(self: Any, name: str, value: object) -> None:
        if name in held and name not in added:
            object.__setattr__(self, name, value)
        else:
            peer.ask("setattr", self, name, value)

    members: dict[str, object] = {
        each: _forwarded(peer, each, base) if added[each] else None
        for each in OPERATORS & added.keys()
    }
    members.setdefault("__hash__", base.__hash__)
    members |= {
        "__module__": standard.__module__ if standard else "submission",
        "__getattribute__": get,
        "__setattr__": put,
        "__delattr__": lambda self, name: peer.ask("delattr", self, name),
        "__copy__": lambda self: peer.ask("copy", self),
        "__deepcopy__": lambda self, memo: peer.ask("deepcopy", self),
    }
    made: Any = ProxyType(name, bases, members)
    for each in ancestors:
        if each.__module__ == "collections.abc" and isinstance(each, ABCMeta):
            each.register(made)
    type.__setattr__(made, "_standard", standard)
    type.__setattr__(made, "_peer", peer)
    return made


def _forwarded(peer: Peer, name: str, base: type) -> Callable[..., Any]:
    def forward(self: Any, /, *arguments: object, **keywords: object) -> Any:
        if peer.may_pass(name, arguments):
            return peer.ask(name, self, *arguments, **keywords)
        return _worked_out_here(self, name, base, *arguments)

    def wait(self: object) -> Generator[None, None, Any]:
        yield from ()
        return peer.ask("await", self)

    special = {"__await__": wait, "__next__": lambda self: peer.next_of(self)}
    return special.get(name, forward)


def _worked_out_here(proxy: Any, name: str, base: type, *arguments: Any) -> Any:
    """Answer an operation from what the proxy holds or yields, without showing it the operand."""
    if base is not object and hasattr(base, name):
        return getattr(base, name)(proxy, *arguments)
    if name == "__contains__":
        return arguments[0] in iter(proxy)
    if name in _COMPARISONS and isinstance(proxy, Mapping | Set):
        copied = dict(proxy.items()) if isinstance(proxy, Mapping) else set(proxy)
        return getattr(operator, name)(copied, *arguments)
    return NotImplemented
