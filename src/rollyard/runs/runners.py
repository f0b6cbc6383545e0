"""Where an author's blocking code runs in this process."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from rollyard.runs.patience import Overdue, patience, raise_in, watched

_MOMENT = 0.0005


class Runner(Protocol):
    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        """The work's value or exception; or `Overdue`."""

    def close(self) -> None: ...


class InlineRunner:
    """On the event loop itself, with no hand-over to pay for."""

    async def run(self, work: Callable[[], Any], seconds: float | None) -> Any:
        return watched(work, seconds)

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
                async with patience(seconds):
                    await errand.waiter
        except Overdue:
            raise_in(self._thread.ident, Overdue)
            raise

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
