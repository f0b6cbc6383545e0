"""What playing each seed several times tells: pass@k, pass^k, and which seeds teach nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from math import comb

from rollyard.core.record import Estimate, Result, Run
from rollyard.stats.by_task import passes
from rollyard.stats.intervals import Mean, clusters, nearly
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class Repeats:
    """For each k, the chance that any of k tries passes, pass@k, and that all do, pass^k.

    `flat_seeds`, of `seeds`, had the same return each time, and so give no learning signal.
    """

    pass_at: dict[int, Estimate]
    flat_seeds: int
    seeds: int
    pass_all: dict[int, Estimate] = field(default_factory=dict)

    def to_json(self) -> JsonObject:
        return {
            "pass_at": {k: each.value for k, each in self.pass_at.items()},
            "pass_at_ci95": {k: each.ci95 for k, each in self.pass_at.items()},
            "pass_all": {k: each.value for k, each in self.pass_all.items()},
            "pass_all_ci95": {k: each.ci95 for k, each in self.pass_all.items()},
            "flat_seeds": self.flat_seeds,
        }


def summarize_repeats(run: Run, results: Callable[[], Iterable[Result]]) -> Repeats:
    """Return both for powers of two up to the run's repeats, and for that number.

    `results` gives the episodes by task. A seed counts for each k up to its scored episodes.
    """
    most = run.settings.repeats
    sizes = (*(2**power for power in range((most - 1).bit_length())), most)
    chances = {k: Mean(is_chance=True) for k in sizes}
    of_all = {k: Mean(is_chance=True) if k > 1 else chances[1] for k in sizes}
    flat = seeds = 0
    passed = partial(passes, run)
    # As the mean return takes them, so that the two agree where every return is 0 or 1.
    for cluster in clusters(results()):
        chances[1].add([passed(each) for each in cluster if not each.failure])
    for _, of_task in groupby(results(), lambda result: result.task_id or result.seed):
        counts = []
        for _, of_seed in groupby(of_task, lambda result: result.seed):
            scored = [each for each in of_seed if not each.failure]
            returns = [each.total_reward or 0.0 for each in scored]
            counts.append((len(returns), sum(not passed(each) for each in scored)))
            seeds += len(returns) > 1
            flat += len(returns) > 1 and nearly(max(returns), min(returns))
        for k in sizes[1:]:
            chances[k].add([1 - comb(missed, k) / comb(n, k) for n, missed in counts if n >= k])
            of_all[k].add([comb(n - missed, k) / comb(n, k) for n, missed in counts if n >= k])
    return Repeats(_estimates(chances), flat, seeds, _estimates(of_all))


def _estimates(means: dict[int, Mean]) -> dict[int, Estimate]:
    return {k: estimate for k, mean in means.items() if (estimate := mean.estimate())}
