"""The further episodes of an environment's own evaluation.

They go through the one loop, unless both the environment and the policy can play a batch at once.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rollyard.core.env import Env
from rollyard.core.errors import CostLimit
from rollyard.core.options import parse_options
from rollyard.core.record import Estimate, Result, Run, Table
from rollyard.core.registry import authors_code
from rollyard.core.seeds import Seeds, policy_seed
from rollyard.runs.worker import Distribute, Job
from rollyard.stats.intervals import Mean, paired
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.util.fairness import yield_to_loop

log = logging.getLogger(__name__)

_BATCH = 512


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
    on_played: Callable[[int], None]
    """Is told how many more episodes have been played."""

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
        if (played := await self._play_in_batches(job, seeds)) is not None:
            return played
        found: dict[int, Result] = {}

        async def on_result(played: StoredEpisode) -> None:
            if isinstance(played.fatal, CostLimit):
                raise played.fatal
            found[played.result.seed] = played.result
            self.on_played(1)

        pending_results = (Result(run_id=self.run.id, seed=seed) for seed in seeds)
        await self.distribute(job, pending_results, self.parallel, on_result)
        if failures := [each.failure for each in found.values() if each.failure]:
            first = failures[0].message
            log.warning("%d of %d trials failed. The first: %s", len(failures), len(seeds), first)
        return [found[seed] for seed in seeds]

    async def _play_in_batches(self, job: Job, seeds: list[int]) -> list[Result] | None:
        """Return the seeds' results, or None if they cannot be played without the loop."""
        # It is not inherited, as a subclass may have changed what a turn does.
        play = vars(job.env.cls).get("__rollyard_play_batch__")
        start = getattr(job.policy, "__rollyard_batch_player__", None)
        if not (play and start) or job.max_turns or job.limits or job.past:
            return None
        results = [Result(run_id=self.run.id, seed=seed) for seed in seeds]
        for first in range(0, len(results), _BATCH):
            batch = results[first : first + _BATCH]
            play(job.env.build(), batch, start([policy_seed(each.seed, 0) for each in batch]))
            self.on_played(len(batch))
            await yield_to_loop()
        return results
