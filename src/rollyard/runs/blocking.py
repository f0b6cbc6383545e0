"""Waiting for a coroutine from ordinary code, in a script or in a notebook."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """If this thread already runs an event loop, as a notebook's does, use a second thread."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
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
