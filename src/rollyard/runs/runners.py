"""Where an author's blocking code runs in this process, and how it is stopped if it hangs."""

import asyncio
import ctypes
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol

_MOMENT = 0.0005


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


class _Errand:
    """Work for a thread. `outcome` gets its value and its exception."""

    __slots__ = ("outcome", "waiter", "work")

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self.waiter: asyncio.Future[None] | None = None


class ThreadRunner:
    """On one thread for the whole episode, as what an instance opens may be bound to its thread.

    It is a daemon, which a pool's threads are not, so a hung one cannot hold the process open.
    """

    def __init__(self) -> None:
        self._errands: SimpleQueue[_Errand | None] = SimpleQueue()
        self._was_brief = True
        self._thread = threading.Thread(target=self._serve, name="rollyard-episode", daemon=True)
        self._thread.start()

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        errand = _Errand(work)
        self._errands.put(errand)
        try:
            # Being woken through the loop costs more than most tools do, so first wait a moment.
            value, error = errand.outcome.get(self._was_brief, _MOMENT)
        except Empty:
            await self._wait_for(errand, seconds)
            value, error = errand.outcome.get()
        if error:
            raise error
        return value

    def close(self) -> None:
        self._errands.put(None)

    async def _wait_for(self, errand: _Errand, seconds: float | None) -> None:
        errand.waiter = asyncio.get_running_loop().create_future()
        try:
            if errand.outcome.empty():
                async with asyncio.timeout(seconds):
                    await errand.waiter
        except TimeoutError:
            # Something else may have held up the loop, long after the work was done.
            if errand.outcome.empty():
                _raise_in(self._thread.ident, Overdue)
                raise Overdue from None

    def _serve(self) -> None:
        # RuntimeError: the loop has closed, and nobody waits any longer.
        with suppress(Overdue, RuntimeError):
            while errand := self._errands.get():
                began = time.perf_counter()
                try:
                    outcome: tuple[Any, BaseException | None] = errand.work(), None
                except BaseException as error:  # noqa: BLE001  (raised again in `run`)
                    outcome = None, error
                self._was_brief = time.perf_counter() - began < _MOMENT / 2
                errand.outcome.put(outcome)
                if waiter := errand.waiter:
                    waiter.get_loop().call_soon_threadsafe(_wake, waiter)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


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
        if self._thread is None:
            self._start()
        self._deadlines[threading.get_ident()] = time.monotonic() + seconds

    def disarm(self) -> None:
        if self._deadlines.pop(threading.get_ident(), None) is None:
            with self._lock:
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
                    if deadline < time.monotonic() and self._deadlines.pop(thread, 0.0):
                        _raise_in(thread, Overdue)
                        if self._can_wake:
                            signal.pthread_kill(thread, signal.SIGURG)


_watchdog = _Watchdog()
