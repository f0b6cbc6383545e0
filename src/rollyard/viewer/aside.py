"""Slow work in a process of its own, so that no page waits behind it."""

import asyncio
from collections.abc import Callable
from typing import Any

from rollyard.runs.child import Child


class Aside:
    """The process starts when first called, and again if it has died. It takes calls in turn."""

    def __init__(self, factory: Callable[..., object], *args: object) -> None:
        self._recipe = factory, args
        self._child: Child | None = None
        self._turn = asyncio.Lock()

    async def call(self, method: str, *args: object) -> Any:
        async with self._turn:
            if not (self._child and self._child.alive):
                self._child = await Child.start()
                await self._child.create(self._recipe[0], *self._recipe[1])
            return await self._child.call(method, *args)

    async def close(self) -> None:
        if self._child:
            await self._child.kill()
