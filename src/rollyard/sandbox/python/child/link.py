"""The link between a worker that runs tests and the worker that runs the code under test.

Either side may ask the other to operate on an object that it lent. The tests' side is guarded: it
lends no way into its own frames, and keeps back operands that may be expected answers.
"""

import copy
import json
import operator
import sys
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, NoReturn

from .channel import LINKED, receive, send, sized
from .forms import pairs
from .heap import Heap
from .proxies import OPERATORS, ProxyType

_INPUTS = frozenset(
    (
        *("__call__", "__getitem__", "__setitem__", "__delitem__", "__format__", "__round__"),
        *("__exit__", "__aexit__", "get", "dst", "fromutc", "tzname", "utcoffset"),
    )
)
"""Methods whose arguments are never an expected answer."""
_DESCRIPTIVE = ("__name__", "__qualname__", "__doc__", "__module__", "__dataclass_fields__")
_STREAMS = ("stdin", "stdout", "stderr")
_IMMUTABLE = (bool, int, float, str, bytes, tuple, type(None))
_ONE_BY_ONE = 1000
"""After this many items in a row, an iterator is read ahead, by an eighth of what it has given."""


class Lost(BaseException):
    """The other side ended, or sent what cannot be read. The link is of no more use."""


class Link:
    """One side of a link. `allowed` names the methods that may be given the tests' own values.

    With None, all may, and `used` then tells which were.
    """

    def __init__(
        self, names: dict[str, Any], guarded: bool, allowed: Collection[str] | None = None
    ) -> None:
        self.heap = Heap(self, names, guarded)
        self.used: set[str] = set()
        self.is_lost = self.was_asked = False
        self._names, self._guarded, self._allowed = names, guarded, allowed
        self._streams = [getattr(sys, name) for name in _STREAMS]
        self._iterator, self._streak = object(), 0
        self._ahead: dict[int, deque[tuple[bool, Any]]] = {}

    def ask(self, verb: str, target: object, /, *arguments: object, **keywords: object) -> Any:
        """Have the other side operate on an object of its own, and return or raise as it did."""
        self.was_asked, self._streak = True, 0
        # A test that captures what is printed has put another object in place of a stream.
        streams = [
            now if self._guarded and (now := getattr(sys, name)) is not first else None
            for name, first in zip(_STREAMS, self._streams, strict=True)
        ]
        given = (len(arguments), *arguments, *chain(*keywords.items()))
        self._send("ask", verb, target, *streams, *given)
        while True:
            match self._read(receive()):
                case ["value", value]:
                    return value
                case ["error", error] if issubclass(type(error), BaseException):
                    _raise(error)
                case request:
                    self._answer(request)

    def serve(self, body: bytearray) -> None:
        self._answer(self._read(body))

    def may_pass(self, name: str, arguments: Sequence[object] | None = None) -> bool:
        """Return whether a method of the other side's object may be called with these arguments."""
        if not self._guarded or name in _INPUTS or arguments == ():
            return True
        if arguments and all(isinstance(type(each), ProxyType) for each in arguments):
            return True
        if name in ("__eq__", "__ne__"):
            return False
        self.used.add(name)
        return self._allowed is None or name in self._allowed

    def checked(self, name: str, value: Any) -> Any:
        """Return an attribute, which takes no arguments unless `may_pass` allows them."""
        if not callable(value) or self.may_pass(name):
            return value

        def method(*arguments: object, **keywords: object) -> object:
            if arguments or keywords:
                raise TypeError(f"{name} is not given the tests' values")
            return value()

        return method

    def next_of(self, iterator: object) -> Any:
        """Return a remote iterator's next item. A long run of them is fetched in batches."""
        streak = self._streak if iterator is self._iterator else 0
        if not self._ahead.get(id(iterator)) and streak >= _ONE_BY_ONE:
            items, error = self.ask("take", iterator, streak // 8)
            ending = [(False, error)] if error is not None else []
            self._ahead[id(iterator)] = deque([*((True, each) for each in items), *ending])
        if ahead := self._ahead.get(id(iterator)):
            is_item, value = ahead.popleft()
            if not is_item:
                _raise(value)
        else:
            value = self.ask("__next__", iterator)
        self._iterator, self._streak = iterator, streak + 1
        return value

    def _send(self, *values: object) -> None:
        if self.is_lost:
            raise Lost
        self.is_lost = True  # Until it is sent: half a message leaves the two heaps unlike.
        text = json.dumps(self.heap.write(values), ensure_ascii=False, separators=(",", ":"))
        send(sized(LINKED + text.encode(errors="surrogatepass")))
        self.is_lost = False

    def _read(self, body: bytearray) -> list[Any]:
        try:
            return self.heap.read(json.loads(body[len(LINKED) :].decode(errors="surrogatepass")))
        except BaseException as error:
            self.is_lost = True
            raise Lost from error

    def _answer(self, request: list[Any]) -> None:
        match request:
            case ["ask", str(verb), target, stdin, stdout, stderr, int(size), *given]:
                streams = (
                    () if self._guarded else zip(_STREAMS, (stdin, stdout, stderr), strict=True)
                )
            case _:
                self.is_lost = True
                raise Lost
        lent = {name: stream for name, stream in streams if stream is not None}
        own = {name: getattr(sys, name) for name in lent}
        vars(sys).update(lent)
        answer: tuple[str, object]
        try:
            work = self._work(verb, target, given[:size])
            answer = "value", work(target, *given[:size], **dict(pairs(given[size:])))
        except BaseException as error:  # noqa: BLE001  (whatever it raises is its answer)
            answer = "error", error.with_traceback(None)  # Its frames would keep copies in use.
        finally:
            vars(sys).update(own)
        self._send(*answer)

    def _work(self, verb: str, target: Any, arguments: list[Any]) -> Callable[..., object]:
        """Return the function that carries out a request, or raise if it is not allowed."""
        if self._guarded:
            if not self.heap.is_lent(target):
                raise TypeError("that object was not lent")
            if verb.endswith("attr") and not _may_touch(verb, target, arguments[0]):
                raise AttributeError(arguments[0])
        elif verb == "name":
            return self._look_up
        if verb in _VERBS:
            return _VERBS[verb]
        if verb not in OPERATORS or not hasattr(type(target), verb):
            raise TypeError(f"a {type(target).__name__} has no {verb}")
        return getattr(type(target), verb)

    def _look_up(self, name: str, *twins: str) -> object:
        self.heap.twins = twins
        return self._names[name]


def _raise(error: BaseException) -> NoReturn:
    raise error


def came_across(error: BaseException) -> bool:
    """Return whether the other side of a link raised this exception."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_code is _raise.__code__


def _may_touch(verb: str, target: object, name: object) -> bool:
    """Return whether the code under test may use this attribute of a test's object."""
    if type(name) is not str:
        return False
    readable = name in _DESCRIPTIVE or (name == "__dict__" and not callable(target))
    return not name.startswith("__") or (verb == "getattr" and readable)


def _equal(value: Any, other: object) -> object:
    """Compare two of this side's objects. One that is equal to everything is equal to nothing."""
    with suppress(Exception):
        if value == object():
            return False
    kind: Any = type(value)
    return kind.__eq__(value, other)


def _take(iterator: Any, most: int) -> tuple[list[object], BaseException | None]:
    """Return the next items, and what ended them. One that may change later is the last."""
    items: list[object] = []
    try:
        while len(items) < most and (not items or type(items[-1]) in _IMMUTABLE):
            items.append(next(iterator))
    except Exception as error:  # noqa: BLE001  (it is raised when its turn comes)
        return items, error
    return items, None


@cache
def _loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


_VERBS: dict[str, Callable[..., object]] = {
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "take": _take,
    "await": lambda awaitable: _loop().run_until_complete(awaitable),
    "__call__": operator.call,
    "__getitem__": operator.getitem,
    "__eq__": _equal,
}
