"""Waiting for a coroutine from ordinary code, in a script or in a notebook."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from rollyard.util import heartbeat, supervisor
from rollyard.util.timeouts import Interrupted, has_watchdog

T = TypeVar("T")

_MOST_THREADS = 4096
"""One for each episode that may be under way, so that hung ones leave room for the rest."""


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, and return its result.

    Ctrl-C cancels the work, and is raised once that has cleaned up.
    """
    if asyncio._get_running_loop():
        return _on_another_thread(work)
    on_main = threading.current_thread() is threading.main_thread()
    ours = supervisor.is_worker() or signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with _new_loop() as loop:
        heartbeat.beat(loop)
        task = loop.create_task(work)
        if not (on_main and ours):
            return loop.run_until_complete(task)

        def interrupt(number: int, frame: object) -> None:
            if not task.cancelling():
                task.cancel()
                loop.call_soon_threadsafe(lambda: None)
            elif not has_watchdog():
                raise KeyboardInterrupt
            if has_watchdog():
                raise Interrupted

        try:
            with supervisor.on_stop(interrupt, signal.SIGINT):
                return loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None


@contextmanager
def _new_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Give a loop that ends without the threads of `asyncio.to_thread`, as one may be hung."""
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        loop.shutdown_default_executor = _nothing  # type: ignore[method-assign]
        yield loop


async def _nothing(timeout: float | None = None) -> None:
    pass


def _on_another_thread(work: Coroutine[Any, Any, T]) -> T:
    """Run the work on a new thread, as this one already runs an event loop, like a notebook's."""
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        task = asyncio.create_task(work)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1, "rollyard") as pool:
        outcome = pool.submit(run_blocking, main())
        try:
            return outcome.result()
        except KeyboardInterrupt:
            task = started.result()
            with suppress(RuntimeError):  # It ended in the meantime.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
