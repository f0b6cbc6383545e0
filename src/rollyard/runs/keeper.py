"""Getting finished episodes into the store without holding up those still being played."""

import asyncio
from collections.abc import Callable

from rollyard.core.record import Result
from rollyard.runs.session import Played
from rollyard.runs.store import Store

_PAUSE = 0.1
"""The seconds for which episodes gather, so that they share one sync of the disk."""
_BACKLOG = 8 << 20
"""The bytes that may wait for the disk before the players are made to."""
_RESULT_BYTES = 4 << 10


class Keeper:
    """An episode is reported only once it is on disk."""

    def __init__(self, store: Store, report: Callable[[Result], None]) -> None:
        self._store = store
        self._report = report
        self._waiting: list[Played] = []
        self._bytes = 0
        self._writing = asyncio.Lock()

    async def keep(self, played: Played) -> None:
        self._waiting.append(played)
        self._bytes += _RESULT_BYTES + len(played.trace) + sum(map(len, played.pictures.values()))
        if self._bytes > _BACKLOG:
            await self.flush()

    async def flush_often(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            await self.flush()

    async def flush(self) -> None:
        await self._writing.acquire()
        batch, self._waiting, self._bytes = self._waiting, [], 0
        # A write that has begun goes on to its end, and is reported, even if the run is cancelled.
        await asyncio.shield(self._write(batch))

    async def _write(self, batch: list[Played]) -> None:
        try:
            if batch:
                await asyncio.to_thread(self._store.add, batch)
            for played in batch:
                self._report(played.result)
        finally:
            self._writing.release()
