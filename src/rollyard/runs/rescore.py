"""Scoring a stored run by a rubric. The result is a new run, so the old one stays as it was."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rollyard.core.model import JUDGE
from rollyard.core.record import Result, Run
from rollyard.rollout.scoring import Scorer
from rollyard.runs.executor import map_concurrent
from rollyard.runs.plan import WAITING_PARALLEL, RunDraft
from rollyard.runs.worker import OnResult
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode


@dataclass
class StoredExecutor:
    """An executor that plays nothing, and hands another run's episodes to the scorer."""

    store: Store
    source: Run
    scorer: Scorer
    rubric_hash: str
    main_role: str = JUDGE

    async def open(self) -> RunDraft:
        scoring = self.scorer.settings() | {"of": self.source.id, "hash": self.rubric_hash}
        settings = replace(self.source.settings, scoring=scoring)
        keys = [(each.seed, each.repeat) for each in self.store.results(self.source.id)]
        run = replace(self.source, settings=settings, wall_seconds=0.0, metrics={}, evaluation=())
        run = replace(run, prices={}, spent=0.0)
        return RunDraft(run, None, WAITING_PARALLEL, None, self.scorer, keys)

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        await map_concurrent(self._fetch, todo, parallel, on_result)

    async def close(self) -> None:
        pass

    async def _fetch(self, pending: Result) -> StoredEpisode:
        played = self.store.played(replace(pending, run_id=self.source.id).id)
        played.result.run_id = pending.run_id
        return played
