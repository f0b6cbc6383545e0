"""Where an author's blocking code runs in this process, and how it is stopped if it hangs."""

import asyncio
import ctypes
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol, TypeAlias


class Overdue(BaseException):
    """Raised inside code that ran out of time. A tool's `except Exception` lets it through."""


class Runner(Protocol):
    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        """The work's value or exception; or `Overdue`."""

    def close(self) -> None: ...


class InlineRunner:
    """On the event loop itself, with no hand-over to pay for."""

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        if seconds is None:
            return work()
        _watchdog.arm(seconds)
        try:
            return work()
        finally:
            _watchdog.disarm()

    def close(self) -> None:
        pass


_Outcome: TypeAlias = asyncio.Future[tuple[Any, BaseException | None]]


class ThreadRunner:
    """On one thread for the whole episode, as what an instance opens may be bound to its thread.

    It is a daemon, which a pool's threads are not, so a hung one cannot hold the process open.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], _Outcome] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="rollyard-episode", daemon=True)
        self._thread.start()

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        outcome: _Outcome = asyncio.get_running_loop().create_future()
        self._queue.put((work, outcome))
        try:
            async with asyncio.timeout(seconds):
                value, error = await outcome
        except TimeoutError:
            _raise_in(self._thread.ident, Overdue)
            raise Overdue from None
        if error:
            raise error
        return value

    def close(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        # RuntimeError: the loop has closed, and nobody waits any longer.
        with suppress(Overdue, RuntimeError):
            while item := self._queue.get():
                work, outcome = item
                try:
                    ended: tuple[Any, BaseException | None] = work(), None
                except BaseException as error:  # noqa: BLE001  (raised again in `run`)
                    ended = None, error
                outcome.get_loop().call_soon_threadsafe(_settle, outcome, ended)


def _settle(outcome: _Outcome, ended: tuple[Any, BaseException | None]) -> None:
    if not outcome.done():
        outcome.set_result(ended)


def _raise_in(thread: int | None, error: type[BaseException] | None) -> None:
    """Takes effect at the thread's next line of Python. None calls off what has not yet."""
    raised = ctypes.py_object(error) if error else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread or 0), raised)


class _Watchdog:
    """Interrupts an inline call, which no timer on the loop that it blocks could do."""

    def __init__(self) -> None:
        self._deadlines: dict[int, float] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._can_wake = False

    def arm(self, seconds: float) -> None:
        with self._lock:
            if self._thread is None:
                self._start()
            self._deadlines[threading.get_ident()] = time.monotonic() + seconds

    def disarm(self) -> None:
        with self._lock:
            if self._deadlines.pop(threading.get_ident(), None) is None:
                _raise_in(threading.get_ident(), None)

    def _start(self) -> None:
        # A thread that sleeps or waits runs no Python until a signal's handler makes it.
        with suppress(AttributeError, ValueError):  # Windows; or not the main thread
            if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
                signal.signal(signal.SIGURG, lambda number, frame: None)
                self._can_wake = True
        self._thread = threading.Thread(target=self._watch, name="rollyard-watchdog", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while True:
            time.sleep(0.25)
            with self._lock:
                for thread, deadline in list(self._deadlines.items()):
                    if deadline < time.monotonic():
                        del self._deadlines[thread]
                        _raise_in(thread, Overdue)
                        if self._can_wake:
                            signal.pthread_kill(thread, signal.SIGURG)


_watchdog = _Watchdog()
