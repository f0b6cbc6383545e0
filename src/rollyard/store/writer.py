"""Getting finished episodes into the store without holding up those still being played."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from rollyard.core.errors import RollyardError, first_of
from rollyard.core.record import Result
from rollyard.store.pending_calls import CallBatch
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode

_PAUSE = 0.1
"""The seconds for which episodes gather, so that they share one sync of the disk."""
_BACKLOG = 8 << 20
"""The bytes that may wait for the disk before the players are made to."""
_RESULT_BYTES = 4 << 10
_SMALL = 64 << 10


@dataclass(slots=True)
class _Batch:
    episodes: list[StoredEpisode] = field(default_factory=list)
    size: int = 0
    error: RollyardError | None = None


class BatchWriter:
    """Writes episodes to the store in batches, and reports each once it is on disk."""

    def __init__(
        self,
        store: Store,
        report: Callable[[Result], None],
        calls: Callable[[], CallBatch] | None = None,
    ) -> None:
        """`calls` hands over the model calls that have completed since it was last asked."""
        self._store = store
        self._calls = calls
        self._report = report
        self._batch = _Batch()
        self._writing = asyncio.Lock()
        self.error: RollyardError | None = None
        """Why the last write failed, if it did."""
        # Its own, and started now, as episodes may use up the threads that the system allows.
        self._thread = ThreadPoolExecutor(1, "rollyard-store")
        self._thread.submit(int)

    async def add(self, played: StoredEpisode) -> None:
        """Queue an episode. This waits for the disk only if the backlog is large."""
        batch = self._batch
        batch.episodes.append(played)
        batch.size += _RESULT_BYTES + len(played.trace) + sum(map(len, played.pictures.values()))
        if batch.size > _BACKLOG:
            await self.flush()

    @asynccontextmanager
    async def flushing(self) -> AsyncIterator[None]:
        """Write often during the block, and once more however it ends. A failed write ends it."""
        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(self._flush_often())
                yield
                task.cancel()
        except BaseExceptionGroup as errors:
            raise first_of(errors) from None
        finally:
            await self.flush()

    async def _flush_often(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            await self.flush()

    def commit_now(self, played: StoredEpisode) -> bool:
        """Commit a small episode on this thread, with no sync, and return whether that worked.

        Handing it to the store's thread would cost more than the write. This never waits for it.
        """
        if self._writing.locked() or played.pictures or len(played.trace) > _SMALL:
            return False
        try:
            self._store.add([played], sync=False, wait=False)
        except RollyardError:
            return False
        self.error = None
        self._report(played.result)
        return True

    async def flush(self) -> None:
        """Wait until all that was added so far is on disk."""
        batch = self._batch
        # A write goes on to its end, and is reported, even if the run is cancelled.
        await asyncio.shield(self._write(batch))
        if batch.error:
            raise batch.error

    async def _write(self, batch: _Batch) -> None:
        async with self._writing:
            if batch is not self._batch:
                return
            calls = self._calls() if self._calls else None
            if not (batch.episodes or (calls and calls.entries)):
                return
            self._batch = _Batch()
            add = partial(self._store.add, batch.episodes, calls=calls)
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, add)
            except RollyardError as error:
                batch.error = self.error = error
                return
            self.error = None
            for played in batch.episodes:
                self._report(played.result)
