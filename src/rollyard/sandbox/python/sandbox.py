"""A sandbox, as an environment uses it."""

import builtins
import json
import re
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self, get_args

from rollyard.core.errors import Fault, UsageError
from rollyard.sandbox.python.child.channel import LINKED, sized
from rollyard.sandbox.python.child.plain import MOST_BYTES, decoded, encoded, framed
from rollyard.sandbox.python.launch import Isolation, fork_server
from rollyard.util.machine import cores
from rollyard.util.text import encodable

_GRACE = 0.02
"""Most calls are over within these seconds, and the fork server is never asked to time them."""
_WALL_CLOCK_FACTOR, _WALL_CLOCK_MARGIN_S = 6, 2.0
"""Code that only waits is stopped after this many times its limit, plus those seconds."""
_START_SECONDS = 120
_MOST_LINKED_BYTES = 32 << 20

_slots = threading.Semaphore(cores())
_held = threading.local()


class CodeError(Exception):
    """The code did not answer. `kind` is `timeout`, `crash`, or a built-in exception's name.

    The message is the code's own, so it may repeat whatever the code was given.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}".removesuffix(": ")


class Sandbox:
    """A Python process with no network, files or environment. Only plain data goes in or out.

    After a timeout or a crash it is empty, and its next use starts a new process.
    """

    def __init__(
        self, seconds: float = 5.0, memory_mb: int = 256, isolation: Isolation = "auto"
    ) -> None:
        if isolation not in get_args(Isolation) or not (
            0 < seconds < 1e6 and 32 <= memory_mb < 2**30
        ):
            raise UsageError(
                f"a sandbox takes seconds above 0, 32 MB or more, and an isolation from: "
                f"{', '.join(get_args(Isolation))}."
            )
        self._seconds, self._memory, self._isolation = seconds, memory_mb << 20, isolation
        self._channel: socket.socket | None = None
        self._waited: float | None = None
        self._timed = False
        fork_server(isolation)

    @property
    def is_running(self) -> bool:
        return self._channel is not None

    def run(self, code: str, functions: Mapping[str, Callable[..., object]] = {}) -> None:
        """Run statements, whose names stay. They may call `functions`, which run out here."""
        self._ask(["run", code, [*functions]], functions)

    def call(self, name: str, /, *arguments: object, **keywords: object) -> Any:
        """Call a function that `run` defined, and return its value. Raises `CodeError`."""
        return self._ask(["call", name, encoded([arguments, keywords])], {})

    def run_checker(self, tested: "Sandbox", method: str, *arguments: object) -> Any:
        """Call a method of this process's `Checker`, whose link leads to `tested`.

        If `tested` fails, the tests are told, so that they keep their names, and that is raised.
        """
        data, failure = framed(["check", method, arguments], _MOST_LINKED_BYTES), None
        with self.one_limit(), tested.one_limit():
            try:
                while (body := self._exchange(data, _MOST_LINKED_BYTES)).startswith(LINKED):
                    try:
                        data = sized(LINKED if failure else tested._answer_to(body))
                    except CodeError as error:
                        data, failure = sized(LINKED), error
                        tested.close()
                verb, value = _parse_answer(body, {})
            except BaseException:
                self.close()
                tested.close()
                raise
        if failure or verb == "error":
            raise failure or value
        return value

    def _answer_to(self, body: bytes) -> bytes:
        if not (answer := self._exchange(sized(body), _MOST_LINKED_BYTES)).startswith(LINKED):
            raise _garbled()
        return answer

    @contextmanager
    def one_limit(self) -> Iterator[None]:
        """Make all that is done in the block share one time limit.

        Otherwise each use has its own.
        """
        if self._waited is not None:
            yield
            return
        self._waited = 0.0
        try:
            with _slot():
                yield
        finally:
            self._waited = None
            if self._timed:
                self._set_cpu_limit(0)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._timer.close()
        self._channel, self._timed = None, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, request: object, functions: Mapping[str, Callable[..., object]]) -> Any:
        data = framed(request)
        with self.one_limit():
            try:
                verb, value = _parse_answer(self._exchange(data), functions)
                while verb == "call":
                    name, arguments, keywords = value
                    answer = framed(encoded(functions[name](*arguments, **keywords)))
                    verb, value = _parse_answer(self._exchange(answer), functions)
            except BaseException:
                self.close()
                raise
        if verb == "error":
            raise value
        return value

    def _exchange(self, data: bytes, most: int = MOST_BYTES) -> bytes:
        """Send one message, and return the next that comes."""
        channel = self._channel or self._start()
        try:
            channel.settimeout(self._seconds * _WALL_CLOCK_FACTOR + _WALL_CLOCK_MARGIN_S)
            channel.sendall(data)
            if (size := int.from_bytes(self._read(channel, 4))) <= most:
                return self._read(channel, size)
        except TimeoutError:
            raise self._too_slow() from None
        except (OSError, EOFError):
            with suppress(OSError):
                if self._timer.recv(1, socket.MSG_DONTWAIT):
                    raise self._too_slow() from None
                # Only a fork server that has died lets go of the timer without a word.
                raise Fault(
                    "sandbox_down", "the sandbox was ended from outside. Try again."
                ) from None
            raise CodeError("crash", "its process ended") from None
        raise _garbled()

    def _read(self, channel: socket.socket, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            waited = self._waited or 0.0
            if waited >= _GRACE and not self._timed:
                self._set_cpu_limit(self._seconds)
            left = (
                self._seconds * _WALL_CLOCK_FACTOR + _WALL_CLOCK_MARGIN_S if self._timed else _GRACE
            ) - waited
            if left <= 0:
                raise TimeoutError
            channel.settimeout(left)
            began = time.monotonic()
            with suppress(TimeoutError):
                if not (more := channel.recv(min(size - len(data), MOST_BYTES))):
                    raise EOFError
                data += more
            self._waited = waited + time.monotonic() - began
        return bytes(data)

    def _set_cpu_limit(self, seconds: float) -> None:
        self._timed = bool(seconds)
        with suppress(OSError):
            self._timer.send(struct.pack("d", seconds))

    def _start(self) -> socket.socket:
        """Have the fork server start a worker, and return the channel to it."""
        (channel, their_channel), (self._timer, their_timer) = (
            socket.socketpair(),
            socket.socketpair(),
        )
        self._channel, handles = channel, [their_channel.fileno(), their_timer.fileno()]
        with suppress(OSError):
            with their_channel, their_timer:
                socket.send_fds(fork_server(self._isolation), [self._memory.to_bytes(8)], handles)
            channel.settimeout(_START_SECONDS)
            if channel.recv(1):
                return channel
        raise Fault("sandbox_down", "a sandboxed process could not be started. Try again.")

    def _too_slow(self) -> CodeError:
        return CodeError("timeout", f"it took over {self._seconds:g} s")


def _parse_answer(body: bytes, functions: Mapping[str, object]) -> tuple[str, Any]:
    """Return the kind and the value of a worker's message. Nothing about it is trusted."""
    with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
        match json.loads(body):
            case ["value", value]:
                return "value", decoded(value)
            case ["error", [str(kind), str(said)]] if isinstance(vars(builtins).get(kind), type):
                # An address differs from run to run, and an episode must not.
                steady = re.sub(r"0x[0-9a-f]{6,}", "0x...", said[:300])
                return "error", CodeError(kind, encodable(steady))
            case ["call", [str(name), given]] if name in functions:
                arguments, keywords = decoded(given)
                return "call", (name, tuple(arguments), dict(keywords))
    raise _garbled()


def _garbled() -> CodeError:
    return CodeError("crash", "it answered with something other than plain data")


@contextmanager
def _slot() -> Iterator[None]:
    """Hold one of as many slots as there are cores, so that the wall clock is a fair backstop."""
    if getattr(_held, "slot", False):
        yield
        return
    with _slots:
        _held.slot = True
        try:
            yield
        finally:
            _held.slot = False
