"""Waiting for a coroutine from ordinary code, in a script or in a notebook."""

import asyncio
import signal
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from rollyard.runs.patience import Interrupted, is_watched

T = TypeVar("T")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C cancels the work, and is raised once that has cleaned up."""
    if asyncio._get_running_loop():
        return _on_another_thread(work)
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return asyncio.run(work)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def interrupt(number: int, frame: object) -> None:
            if not task.cancelling():
                task.cancel()
                loop.call_soon_threadsafe(lambda: None)
            elif not is_watched():
                raise KeyboardInterrupt
            if is_watched():
                raise Interrupted

        signal.signal(signal.SIGINT, interrupt)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _on_another_thread(work: Coroutine[Any, Any, T]) -> T:
    """This thread already runs an event loop, as a notebook's does."""
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        task = asyncio.create_task(work)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1, "rollyard") as pool:
        outcome = pool.submit(asyncio.run, main())
        try:
            return outcome.result()
        except KeyboardInterrupt:
            task = started.result()
            with suppress(RuntimeError):  # It ended in the meantime.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
