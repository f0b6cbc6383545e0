"""Time limits on an author's code, which charge each call for its own time alone."""

import asyncio
import ctypes
import signal
import threading
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from rollyard.util.processes import kill_started_by_thread

_TICKS = 8


class CallTimeout(BaseException):
    """Raised inside code that ran out of time. A tool's `except Exception` lets it through."""


class Interrupted(BaseException):
    """Raised by Ctrl-C inside code that holds the event loop."""


@asynccontextmanager
async def time_limit(
    seconds: float | None, paused: Callable[[], bool] = bool
) -> AsyncIterator[None]:
    """Raise `CallTimeout` after that long, less the time that is `paused` or blocks the loop."""
    loop = asyncio.get_running_loop()
    timer = None

    def tick(left: int) -> None:
        nonlocal timer
        left += paused()
        if not left:
            limit.reschedule(0)
        elif seconds is not None:
            timer = loop.call_later(seconds / _TICKS, tick, left - 1)

    try:
        async with asyncio.timeout(None) as limit:
            tick(_TICKS)
            yield
    except TimeoutError:
        if limit.expired():
            raise CallTimeout from None
        raise
    finally:
        if timer:
            timer.cancel()


def with_watchdog(work: Callable[[], Any], seconds: float | None) -> Any:
    """Run the work on this thread, and raise `CallTimeout` in it if it takes longer."""
    if seconds is None:
        return work()
    _watchdog.arm(seconds)
    try:
        return work()
    finally:
        # Here too, in case the work swallowed it with a bare `except`.
        if _watchdog.disarm():
            raise CallTimeout


@types.coroutine
def with_watchdog_async(
    work: Awaitable[Any], seconds: float | None, around: Callable[[Any], Any] | None = None
) -> Generator[Any, Any, Any]:
    """Await it, with a watch on each stretch for which it holds the loop. `around` runs those."""
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    sent: Any = None
    while True:
        try:
            stretch = partial(resume, sent)
            waits_for = with_watchdog(partial(around, stretch) if around else stretch, seconds)
        except StopIteration as done:
            return done.value
        try:
            resume, sent = steps.send, (yield waits_for)
        except BaseException as error:  # noqa: BLE001  (thrown into the work)
            resume, sent = steps.throw, error


def has_watchdog() -> bool:
    """Return whether this thread is inside `with_watchdog`."""
    return threading.get_ident() in _watchdog.deadlines


def raise_in(thread: int | None, error: type[BaseException] | None) -> None:
    """Raise an exception in a thread, at its next line of Python. None cancels a pending one."""
    raised = ctypes.py_object(error) if error else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread or 0), raised)


class _Watchdog:
    """Interrupts a call on the event loop, which no timer on the loop that it blocks could do."""

    def __init__(self) -> None:
        self.deadlines: dict[int, tuple[float, float]] = {}
        """When each thread's call began, and its limit."""
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._can_wake = False

    def arm(self, seconds: float) -> None:
        if self._thread is None:
            self._start()
        if not self._can_wake and threading.current_thread() is threading.main_thread():
            self._handle_signal()
        self.deadlines[threading.get_ident()] = time.monotonic(), seconds

    def disarm(self) -> bool:
        """Stop watching this thread, and return whether its time had run out."""
        if self.deadlines.pop(threading.get_ident(), None) is not None:
            return False
        with self._lock:
            raise_in(threading.get_ident(), None)
        return True

    def _handle_signal(self) -> None:
        # A thread that sleeps or waits runs no Python until a signal's handler makes it.
        with suppress(AttributeError):  # Windows
            if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
                signal.signal(signal.SIGURG, lambda number, frame: None)
                self._can_wake = True

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._watch, name="rollyard-watchdog", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while True:
            time.sleep(0.25)
            with self._lock:
                for thread, (began, seconds) in list(self.deadlines.items()):
                    overdue = began + seconds < time.monotonic()
                    if overdue and self.deadlines.pop(thread, None) is not None:
                        raise_in(thread, CallTimeout)
                        ids = {each.ident: each.native_id for each in threading.enumerate()}
                        kill_started_by_thread(ids.get(thread), time.monotonic() - began)
                        if self._can_wake:
                            signal.pthread_kill(thread, signal.SIGURG)


_watchdog = _Watchdog()
