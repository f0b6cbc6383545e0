"""The further episodes of an environment's own evaluation. They go through the one loop."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rollyard.core.env import Env
from rollyard.core.errors import CostLimit
from rollyard.core.options import parse_options
from rollyard.core.record import Estimate, Result, Run, Table
from rollyard.core.registry import authors_code
from rollyard.core.seeds import Seeds
from rollyard.runs.worker import Distribute, Job
from rollyard.stats.intervals import Mean, paired
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode

log = logging.getLogger(__name__)


def has_evaluation(cls: type[Env]) -> bool:
    return cls.evaluation is not Env.evaluation


@dataclass
class LocalTrials:
    """The `Trials` of a finished run. Unless `allowed`, it plays no further episodes."""

    job: Job
    distribute: Distribute
    allowed: bool
    run: Run
    store: Store
    parallel: int

    async def tables(self) -> tuple[Table, ...]:
        """Run the environment's own evaluation, and return its tables."""
        with authors_code(f"{self.job.env.name}'s evaluation"):
            return tuple(await self.job.env.cls.evaluation(self.job.env.build(), self))

    def results(self) -> Iterator[Result]:
        return self.store.results(self.run.id)

    async def play(self, seeds: Iterable[int], **options: object) -> list[Result] | None:
        spec = self.job.env
        changed = parse_options(spec.cls, spec.name, {**spec.options, **options})
        job = replace(self.job, env=replace(spec, options=changed), max_turns=None)
        return await self._play(job, [*seeds]) if self.allowed else None

    async def play_greedily(self) -> list[Result] | None:
        if not self.allowed or (policy := self.job.policy.greedy()) is None:
            return None
        await policy.open()
        try:
            seeds = [*Seeds.of(self.run.settings.seeds)]
            return await self._play(replace(self.job, policy=policy), seeds)
        finally:
            await policy.close()

    def mean(self, values: Sequence[float]) -> Estimate:
        mean = Mean()
        for value in values:
            mean.add([value])
        if estimate := mean.estimate():
            return estimate
        raise ValueError("a mean needs at least one value")

    def gain(self, pairs: Sequence[tuple[float, float]]) -> Estimate:
        return paired(pairs)

    async def _play(self, job: Job, seeds: list[int]) -> list[Result]:
        found: dict[int, Result] = {}

        async def on_result(played: StoredEpisode) -> None:
            if isinstance(played.fatal, CostLimit):
                raise played.fatal
            found[played.result.seed] = played.result

        pending_results = (Result(run_id=self.run.id, seed=seed) for seed in seeds)
        await self.distribute(job, pending_results, self.parallel, on_result)
        if failures := [each.failure for each in found.values() if each.failure]:
            first = failures[0].message
            log.warning("%d of %d trials failed. The first: %s", len(failures), len(seeds), first)
        return [found[seed] for seed in seeds]
