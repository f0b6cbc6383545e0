"""The objects that two workers share, and the messages that keep both sides' copies alike.

Each shared object has a number, so identity and cycles survive. A message is a list of steps that
make or refill objects, then the values that it is about, then the numbers that are forgotten.
"""

import sys
import types
from collections import deque
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import chain, count
from operator import is_
from typing import Any

from .forms import RECORD, Form, form_of, is_harmless, name_of, named, pairs
from .proxies import Peer, ProxyType, overrides, proxy_class

State = tuple[list[Any], list[Any]]
"""What may change in an object: its attributes' names and values in turn, and its contents."""

_NEVER_SHOWN = (types.FrameType, types.CodeType, types.TracebackType, types.ModuleType)
"""The tests' own, through which their source and their answers could be read."""
_SUBCLASSABLE = 1 << 10
_DEEPEST = 20_000
_ROOM = 4
"""Immutable copies are looked over only once their number has doubled, and grown by this."""


class Heap:
    """One side's table of shared objects. The tests' side is `guarded`, and trusts no message.

    `twins` names the classes that the task defines on both sides, whose instances are copied.
    """

    def __init__(self, peer: Peer, names: dict[str, Any], guarded: bool) -> None:
        self.twins: Sequence[str] = ()
        self._peer, self._names, self._guarded = peer, names, guarded
        self._fresh = count(1) if guarded else count(-1, -1)
        self._objects: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        """Each object's number, by its id."""
        self._lent: set[int] = set()
        self._copies: dict[int, None] = {}
        self._states: dict[int, State] = {}
        """Each mutable copy's state when the two sides last agreed."""
        self._forms: dict[type, tuple[type, Form, bool] | None] = {}
        self._proxy_classes: dict[type, ProxyType] = {}
        self._steps: list[list[Any]] = []
        self._unfilled: deque[int] = deque()
        self._reading, self._forgotten, self._crowded = 0, list[int](), _ROOM

    def is_lent(self, value: object) -> bool:
        """Return whether the other side has a proxy of this object."""
        return self._numbers.get(id(value)) in self._lent

    def write(self, values: Iterable[object]) -> list[Any]:
        """Return a message that carries these values, and all changes since the last one."""
        self._steps = []
        self._unfilled.extend(() if self._reading else filter(self._has_changed, self._states))
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _DEEPEST)
        try:
            items = self._items(values)
            while self._unfilled:
                self._write_state(self._unfilled.popleft())
        finally:
            sys.setrecursionlimit(limit)
        return [self._steps, items, [] if self._reading else self._unused()]

    def read(self, message: Any) -> list[Any]:
        """Apply a message, and return its values. A forged one may raise anything."""
        steps, items, forgotten = message
        # Filling a set may ask for a proxy's hash, so other messages can come in the meantime.
        self._reading += 1
        for verb, number, *details in steps:
            if verb == "fill":
                self._fill(number, *map(self._values, details))
            elif number in self._objects or (number > 0) == self._guarded:
                raise ValueError("the number is taken")
            else:
                self._add(number, self._made(number, [verb, *details]))
        values = self._values(items)
        self._reading -= 1
        self._forgotten += forgotten
        while self._forgotten and not self._reading:
            self._forget(self._forgotten.pop())
        return values

    def _items(self, values: Iterable[Any]) -> list[Any]:
        """Return JSON for each value: itself, or else its number in a list."""
        return [
            each
            if each is None
            or (kind := type(each)) is str
            or kind is bool
            or (kind is int and -(2**63) < each < 2**63)
            or (kind is float and each == each)
            else self._shared(each)
            for each in values
        ]

    def _values(self, items: list[Any]) -> list[Any]:
        if any(type(each) is dict for each in items):
            raise ValueError("not a value")
        return [self._objects[each[0]] if type(each) is list else each for each in items]

    def _shared(self, value: Any) -> list[int] | None:
        if (number := self._numbers.get(id(value))) is not None:
            return [number]
        if self._guarded and (type(value) in _NEVER_SHOWN or value is self._names):
            return None
        step, is_lent = self._described(value)
        if (number := self._numbers.get(id(value))) is not None:
            return [number]  # It is among its own parts.
        self._add(number := next(self._fresh), value)
        self._steps.append([step[0], number, *step[1:]])
        if is_lent:
            self._lent.add(number)
        elif step[0] == "copy":
            self._copies[number] = None
        if step[0] == "copy" and self._is_mutable(type(value)):
            # A hash that depends on the state needs it at once. Waiting avoids deep recursion.
            kind: Any = type(value)
            if kind.__hash__ in (None, object.__hash__):
                self._unfilled.append(number)
            else:
                self._write_state(number)
        return [number]

    def _described(self, value: Any) -> tuple[list[Any], bool]:
        """Return the step that makes it on the other side, and whether that is a proxy."""
        kind = type(value)
        if kind not in (list, tuple, dict):
            if (name := name_of(value)) and (self._guarded or is_harmless(value)):
                return ["name", *name], False
            if issubclass(kind, type):
                if self._is_twin(value):
                    return ["twin", value.__name__], False
                ancestors = self._items(value.__mro__[1:-1])
                return ["class", value.__name__, ancestors, overrides(value), name], True
            if issubclass(kind, Enum) and (self._is_twin(kind) or is_harmless(kind)):
                return ["member", self._items([kind, value._value_])], False
            if kind is types.CoroutineType:
                return ["coroutine"], True
        if (found := self._form(kind)) is None:
            return ["proxy", self._items([kind])], True
        base, form, is_whole = found
        kind = kind if base.__flags__ & _SUBCLASSABLE else base
        return ["copy", self._items([kind, *form.parts(base, value)])], not is_whole

    def _made(self, number: int, step: Any) -> object:
        match step:
            case "copy", items:
                kind, *parts = self._values(items)
                base, form, is_whole = self._form_of_copy(kind)
                if is_whole:
                    self._copies[number] = None
                return form.make(base, kind if is_whole else self._proxy_class(kind), *parts)
            case "proxy", items:
                return object.__new__(self._proxy_class(*self._values(items)))
            case "name", module, name:
                if is_harmless(value := named(module, name)) or not self._guarded:
                    return value
            case "twin", name if name in self.twins:
                return self._names[name]
            case "class", name, ancestors, added, standard:
                standard = standard and named(*standard)
                if isinstance(standard, type | None):
                    return self._new_class(name, self._values(ancestors), added, standard)
            case "member", items:
                kind, value = self._values(items)
                if issubclass(kind, Enum):
                    return kind(value)
            case ("coroutine",):
                return self._awaited(number)
        raise ValueError("not a step")

    async def _awaited(self, number: int) -> object:
        return self._peer.ask("await", self._objects[number])

    def _proxy_class(self, kind: type) -> Any:
        if isinstance(kind, ProxyType):
            return kind
        if kind not in self._proxy_classes:
            made = self._new_class(kind.__name__, kind.__mro__[1:-1], overrides(kind), kind)
            self._proxy_classes[kind] = made
        return self._proxy_classes[kind]

    def _new_class(
        self, name: str, ancestors: Sequence[type], added: dict[str, bool], standard: type | None
    ) -> ProxyType:
        twins = [*filter(self._is_twin, ancestors)]
        return proxy_class(self._peer, name, ancestors, added, standard, twins)

    def _is_twin(self, kind: type) -> bool:
        return kind.__name__ in self.twins and self._names.get(kind.__name__) is kind

    def _form(self, kind: type) -> tuple[type, Form, bool] | None:
        """Return how a class's instances are copied, and whether a copy needs no proxy."""
        if kind not in self._forms:
            found = form_of(kind)
            if self._is_twin(kind):
                base, form = found or (object, RECORD)
                self._forms[kind] = base, form._replace(has_attributes=True), True
            elif found:
                base, form = found
                is_whole = is_harmless(kind) or not base.__flags__ & _SUBCLASSABLE
                form = form._replace(has_attributes=form.has_attributes and is_whole)
                self._forms[kind] = base, form, is_whole
            else:
                self._forms[kind] = None
        return self._forms[kind]

    def _form_of_copy(self, kind: type) -> tuple[type, Form, bool]:
        if (found := self._form(kind)) is None:
            raise ValueError("not a class that is copied")
        return found

    def _is_mutable(self, kind: type) -> bool:
        _, form, _ = self._form_of_copy(kind)
        return bool(form.contents or form.has_attributes or issubclass(kind, BaseException))

    def _state(self, value: Any) -> State:
        if type(value) is list:  # Most are, and each message looks at them all.
            return [], value[:]
        base, form, _ = self._form_of_copy(type(value))
        attributes = [*chain(*_attributes(value).items())] if form.has_attributes else []
        if issubclass(base, BaseException):
            return attributes, [value.__cause__]
        return attributes, [*form.contents(base, value)] if form.contents else []

    def _agree(self, number: int) -> State:
        state = self._state(value := self._objects[number])
        if not issubclass(type(value), BaseException):  # Many are raised, and few are changed.
            self._states[number] = state
        return state

    def _has_changed(self, number: int) -> bool:
        return not all(map(_is_same, self._state(self._objects[number]), self._states[number]))

    def _write_state(self, number: int) -> None:
        self._steps.append(["fill", number, *[self._items(part) for part in self._agree(number)]])

    def _fill(self, number: int, attributes: list[Any], contents: list[Any]) -> None:
        if (number > 0) == self._guarded and number not in self._states:
            raise ValueError("not a mutable copy")
        base, form, _ = self._form_of_copy(type(value := self._objects[number]))
        if form.has_attributes:
            old, new = _attributes(value), dict(pairs(attributes))
            for name in old.keys() - new.keys():
                object.__delattr__(value, name)
            for name, each in new.items():
                if _is_state(name) and (name not in old or old[name] is not each):
                    object.__setattr__(value, name, self._peer.checked(name, each))
        if issubclass(base, BaseException):
            [value.__cause__] = contents
        elif form.fill:
            form.fill(base, value, contents)
        self._agree(number)

    def _add(self, number: int, value: object) -> None:
        self._objects[number] = value
        self._numbers.setdefault(id(value), number)

    def _unused(self) -> list[int]:
        """Forget the copies that only this table still holds, and return their numbers."""
        is_crowded = len(self._copies) > self._crowded
        probe = {0: object()}
        alone, unused = sys.getrefcount(probe[0]), []
        for number in [*(self._copies if is_crowded else self._states)]:
            if number in self._copies and sys.getrefcount(self._objects[number]) <= alone:
                self._forget(number)
                unused.append(number)
        if is_crowded or unused:
            self._crowded = 2 * len(self._copies) + _ROOM
        return unused

    def _forget(self, number: int) -> None:
        del self._copies[number]
        self._states.pop(number, None)
        if self._numbers.get(key := id(self._objects.pop(number))) == number:
            del self._numbers[key]


def _is_same(now: list[Any], before: list[Any]) -> bool:
    if len(now) == len(before) == 1 and type(now[0]) is type(before[0]) is bytes:
        return now == before
    return len(now) == len(before) and all(map(is_, now, before))


def _is_state(name: str) -> bool:
    return name == "__notes__" or not name.startswith("__")


def _attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    for owner in type(value).__mro__:
        for name, slot in vars(owner).items() if "__slots__" in vars(owner) else ():
            if type(slot) is types.MemberDescriptorType and hasattr(value, name):
                found[name] = slot.__get__(value)
    return {name: each for name, each in found.items() if _is_state(name)}
