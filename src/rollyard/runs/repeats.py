"""What playing each seed several times tells: pass@k, and which seeds could teach nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from math import comb

from rollyard.core.json import JsonObject
from rollyard.core.record import Estimate, Result, Run
from rollyard.runs.statistics import Mean


@dataclass(frozen=True, slots=True)
class Repeats:
    """`flat_seeds`, of `seeds`, had the same return each time, and so give no learning signal."""

    pass_at: dict[int, Estimate]
    flat_seeds: int
    seeds: int

    def to_json(self) -> JsonObject:
        return {
            "pass_at": {k: each.value for k, each in self.pass_at.items()},
            "pass_at_ci95": {k: each.ci95 for k, each in self.pass_at.items()},
            "flat_seeds": self.flat_seeds,
        }


def summarize_repeats(run: Run, results: Iterable[Result]) -> Repeats:
    """`results` are by task. A seed counts for each k up to its number of scored episodes."""
    most = run.settings.repeats
    chances = {k: Mean() for k in (*(2**power for power in range((most - 1).bit_length())), most)}
    flat = seeds = 0
    # A rubric that was applied afterwards is no part of what the environment calls a pass.
    added = "of" in (run.settings.scoring or {})
    for _, of_task in groupby(results, lambda result: result.task_id or result.seed):
        counts = []
        for _, of_seed in groupby(of_task, lambda result: result.seed):
            scored = [each for each in of_seed if not each.failure]
            returns = [each.total_reward or 0.0 for each in scored]
            missed = sum(
                (r.total_reward or 0) - r.rubric_reward * added < run.pass_return for r in scored
            )
            counts.append((len(returns), missed))
            seeds += len(returns) > 1
            flat += len(returns) > 1 and max(returns) == min(returns)
        for k, chance in chances.items():
            chance.add([1 - comb(missed, k) / comb(n, k) for n, missed in counts if n >= k])
    found = {
        k: estimate.within(0, 1) for k, mean in chances.items() if (estimate := mean.estimate())
    }
    return Repeats(found, flat, seeds)
