"""All that the viewer reads, and what it keeps in memory. It changes no run."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

from rollyard.core.errors import UsageError
from rollyard.core.record import Episode, Run
from rollyard.rollout.consent import code_to_trust
from rollyard.stats.run_metrics import is_builtin
from rollyard.store.index import RunCounts
from rollyard.store.report_cache import revision_of
from rollyard.store.store import Store
from rollyard.util.json import JsonObject
from rollyard.viewer.frames import FrameCache
from rollyard.viewer.summaries import FIRST_LOOK, SummaryWorker, overview, pairing, task_table
from rollyard.viewer.worker import BackgroundWorker

_KEPT_SUMMARIES = 256
_KEPT_FRAME_WORKERS = 3


class ViewerCache:
    """The store, with the summaries, episodes and frames that were lately asked for."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._summary_worker = BackgroundWorker(SummaryWorker, store.folder)
        self._frame_workers: dict[str, BackgroundWorker] = {}
        self._summaries: dict[tuple[str, ...], tuple[str, Any]] = {}
        self._under_way: dict[tuple[str, ...], asyncio.Task[Any]] = {}
        self._trusted: set[str] = set()
        self._episode = lru_cache(8)(lambda name, agent, stamp: store.episode(name, agent=agent))

    async def overview(self, run: Run, counts: RunCounts) -> tuple[JsonObject, bool]:
        """Return a run's overview, and whether it covers all the episodes yet."""
        stored = self.store.overview(run.id)
        if stored and stored[0] == revision_of(run, counts):
            return stored[1], True
        return await self._summary(overview, [(run, counts)])

    async def pairing(self, *sides: tuple[Run, RunCounts]) -> tuple[JsonObject | None, bool]:
        """Return two runs' comparison, and whether it covers all the episodes yet."""
        return await self._summary(pairing, sides)

    async def tasks(self, *sides: tuple[Run, RunCounts]) -> tuple[JsonObject, bool]:
        """Return the table of tasks by runs, and whether it covers all the episodes yet."""
        return await self._summary(task_table, sides)

    def episode(self, episode_id: str, agent: str = "") -> Episode:
        return self._episode(episode_id, agent, self._stamp(episode_id))

    def frames_of(self, run: Run) -> Literal["none", "ask", "drawn"]:
        """Return whether a run's frames are drawn, cannot be, or need the user's consent.

        Drawing plays the calls again, and a store could name any code.
        """
        if not (run.draws and run.exact and run.env_address):
            return "none"
        is_ours = is_builtin(run) and not code_to_trust(run)
        return "drawn" if is_ours or _identity(run) in self._trusted else "ask"

    def trust(self, run: Run) -> None:
        self._trusted.add(_identity(run))

    async def frame(self, episode_id: str, number: int) -> bytes | None:
        run = self.store.run(episode_id.partition("/")[0])
        if self.frames_of(run) != "drawn":
            raise UsageError("this run's frames are not drawn. Its episode's page says why.")
        # One for each run, so that an environment that hangs holds up no other.
        kept = self._frame_workers
        frame_cache = kept[run.id] = kept.pop(
            run.id, BackgroundWorker(FrameCache, self.store.folder)
        )
        if len(kept) > _KEPT_FRAME_WORKERS:
            await kept.pop(next(iter(kept))).close()
        return await frame_cache.call("frame", episode_id, self._stamp(episode_id), number)

    async def close(self) -> None:
        for task in self._under_way.values():
            task.cancel()
        await asyncio.gather(
            *(each.close() for each in (self._summary_worker, *self._frame_workers.values()))
        )

    def _stamp(self, episode_id: str) -> str:
        """Return a cache key that changes when a failed episode is played or scored again."""
        result = self.store.played(episode_id).result
        return f"{result.attempt} {result.status} {result.seconds}"

    async def _summary(
        self, work: Callable[..., Any], sides: Sequence[tuple[Run, RunCounts]]
    ) -> tuple[Any, bool]:
        """Return a summary, and whether it is complete.

        This waits only for the first `FIRST_LOOK` episodes. Another process then works out the
        whole.
        """
        key = work.__name__, *(run.id for run, _ in sides)
        revision = " ".join(f"{run.created_at} {revision_of(run, counts)}" for run, counts in sides)
        size = max(counts.episodes for _, counts in sides)
        if (task := self._under_way.get(key)) and task.done():
            self._remember(key, *self._under_way.pop(key).result())
        known = self._summaries.get(key)
        if known and known[0] == revision:
            return known[1], True
        whole = size <= FIRST_LOOK
        if whole or not known:
            first = await asyncio.to_thread(work, self.store, *key[1:], most=FIRST_LOOK)
            known = self._remember(key, revision if whole else "", first)
        if not whole and key not in self._under_way:
            self._under_way[key] = asyncio.create_task(self._work_out(work, key, revision))
        return known[1], whole

    async def _work_out(
        self, work: Callable[..., Any], key: tuple[str, ...], revision: str
    ) -> tuple[str, Any]:
        return revision, await self._summary_worker.call("work_out", work, *key[1:])

    def _remember(self, key: tuple[str, ...], revision: str, value: object) -> tuple[str, Any]:
        self._summaries.pop(key, None)
        self._summaries[key] = revision, value
        if len(self._summaries) > _KEPT_SUMMARIES:
            del self._summaries[next(iter(self._summaries))]
        return revision, value


def _identity(run: Run) -> str:
    """Return what consent is given to, as another run may later be imported under the same id."""
    return repr((run.id, run.env_address, run.settings.options))
