"""Slow work in a process of its own, so that no page waits behind it."""

import asyncio
from collections.abc import Callable
from typing import Any

from rollyard.core.errors import UsageError
from rollyard.rollout.rpc import WorkerProcess


class BackgroundWorker:
    """An object in a child process, which takes one call at a time.

    The process starts when it is first called, and again if it has died.
    """

    def __init__(self, factory: Callable[..., object], *args: object) -> None:
        self._recipe = factory, args
        self._child: WorkerProcess | None = None
        self._turn = asyncio.Lock()
        self._closed = False

    async def call(self, method: str, *args: object) -> Any:
        async with self._turn:
            fresh = not (self._closed or (self._child and self._child.alive))
            if fresh:
                self._child = await WorkerProcess.start()
            if self._closed or not self._child:
                await self.close()
                raise UsageError("its process was ended to make room. Reload the page.")
            if fresh:
                await self._child.create(self._recipe[0], *self._recipe[1])
            return await self._child.call(method, *args)

    async def close(self) -> None:
        self._closed = True
        if self._child:
            await self._child.kill()
