"""Where an author's blocking code runs in this process."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeAlias

from rollyard.core.errors import out_of
from rollyard.util.processes import kill_started_by_thread
from rollyard.util.timeouts import CallTimeout, raise_in, time_limit, with_watchdog

_BLOCKING_WAIT_SECONDS = 0.0005

_Outcome: TypeAlias = tuple[Any, BaseException | None]


class Dispatcher(Protocol):
    """A way to run blocking work with a timeout."""

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        """Return the work's value, or raise its exception or `CallTimeout`."""

    def interrupt(self) -> None:
        """Try to end work that nobody waits for any longer."""

    async def is_free(self, within: float | None) -> bool:
        """Wait up to those seconds for such work to end, and return whether it has."""

    def close(self) -> None: ...


class InlineDispatcher:
    """Runs work on the event loop itself, which saves a thread switch."""

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        return with_watchdog(work, seconds)

    def interrupt(self) -> None:
        pass

    async def is_free(self, within: float | None) -> bool:
        return True

    def close(self) -> None:
        pass


class MainThreadDispatcher(InlineDispatcher):
    """Runs work on the event loop's thread, as if there were no loop. For a child process.

    The work may then both set signal handlers and call `asyncio.run`, as a plain script may.
    """

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[_Outcome] = loop.create_future()

        def outside_any_task() -> None:
            if not outcome.cancelled():
                asyncio._set_running_loop(None)
                try:
                    outcome.set_result(_outcome_of(partial(with_watchdog, work, seconds)))
                finally:
                    asyncio._set_running_loop(loop)

        loop.call_soon(outside_any_task)
        value, error = await outcome
        if error:
            raise error
        return value


class _WorkItem:
    """Work for a thread. `outcome` gets its value and its exception."""

    __slots__ = ("done", "outcome", "waiter", "work")

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.done = False
        self.outcome: SimpleQueue[_Outcome] = SimpleQueue()
        self.waiter: asyncio.Future[None] | None = None


class ThreadDispatcher:
    """Runs an episode's work on one thread, as what an instance opens may be bound to its thread.

    It is a daemon, which a pool's threads are not, so a hung one cannot hold the process open.
    """

    def __init__(self) -> None:
        self._items: SimpleQueue[_WorkItem | None] = SimpleQueue()
        self._was_brief = True
        self._last: _WorkItem | None = None
        self._began = 0.0
        """When the work under way began, by `time.perf_counter`; or 0 if there is none."""
        self._thread = threading.Thread(target=self._serve, name="rollyard-episode", daemon=True)

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        if self._last is None:
            self._start()
        item = self._last = _WorkItem(work)
        self._items.put(item)
        try:
            # Being woken through the loop costs more than most tools do, so first wait a moment.
            value, error = item.outcome.get(self._was_brief, _BLOCKING_WAIT_SECONDS)
        except Empty:
            await self._wait_for(item, seconds)
            value, error = item.outcome.get()
        if error:
            raise error
        return value

    def interrupt(self) -> None:
        if began := self._began:
            raise_in(self._thread.ident, CallTimeout)
            # It meets that only in Python, to which a wait for a subprocess would never return.
            kill_started_by_thread(self._thread.native_id, time.perf_counter() - began)

    async def is_free(self, within: float | None) -> bool:
        deadline = time.monotonic() + (math.inf if within is None else within)
        while self._last and not self._last.done:
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(0.01)
        return True

    def close(self) -> None:
        if self._last and self._last.done:
            self._last.work = int  # Its own would keep the environment alive.
        self._items.put(None)

    def _start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError:
            raise out_of("threads") from None

    async def _wait_for(self, item: _WorkItem, seconds: float | None) -> None:
        item.waiter = asyncio.get_running_loop().create_future()
        try:
            if item.outcome.empty():
                async with time_limit(seconds):
                    await item.waiter
        except CallTimeout:
            self.interrupt()
            raise

    def _serve(self) -> None:
        # CallTimeout: it came just as the work ended. RuntimeError: the loop has closed.
        with suppress(CallTimeout, RuntimeError):
            while item := self._items.get():
                began = self._began = time.perf_counter()
                outcome = _outcome_of(item.work)
                self._began, item.done = 0.0, True
                self._was_brief = time.perf_counter() - began < _BLOCKING_WAIT_SECONDS / 2
                item.outcome.put(outcome)
                if waiter := item.waiter:
                    waiter.get_loop().call_soon_threadsafe(_wake, waiter)


def _outcome_of(work: Callable[[], Any]) -> _Outcome:
    try:
        return work(), None
    except BaseException as error:  # noqa: BLE001  (raised again in `run`)
        return None, error


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
