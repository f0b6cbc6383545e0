"""Two runs side by side, paired by task and seed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TypeAlias

from rollyard.core.errors import UsageError
from rollyard.core.record import Estimate, Result, Run
from rollyard.core.usage import RoleUsage, role_names, total_cost
from rollyard.runs.plan import changes
from rollyard.stats.intervals import jackknife, paired
from rollyard.stats.run_metrics import builtin_class, jackknifed
from rollyard.store.store import Store
from rollyard.util.json import JsonObject

_Seeds: TypeAlias = dict[tuple[int, str | None], list[Result]]


@dataclass(frozen=True, slots=True)
class Contrast:
    """A metric in both runs, over the seeds that have it in both. `difference` is b less a."""

    a: float
    b: float
    difference: Estimate
    pairs: int

    @property
    def clear(self) -> bool:
        """Whether the interval leaves out zero."""
        low, high = self.difference.ci95 or (0, 0)
        return low > 0 or high < 0


@dataclass(frozen=True, slots=True)
class Comparison:
    """The paired differences between two runs.

    A seed with repeats counts once, by its mean. `failed` and `unpaired` are of a and of b.
    """

    a: Run
    b: Run
    returns: Contrast
    worst_case: Contrast | None
    metrics: dict[str, Contrast]
    achievements: dict[str, Contrast]
    failed: tuple[int, int]
    unpaired: tuple[int, int]
    changes: list[str]
    """How the two runs' settings differ."""
    cost: Contrast | None = None
    """The dollars of an episode. It is None if a run's are not known, or neither has any."""
    usage: tuple[dict[str, RoleUsage], dict[str, RoleUsage]] = ({}, {})
    """Each run's model calls by role, over all its episodes."""
    agents: dict[str, Contrast] = field(default_factory=dict)
    """Each agent's return, where there are several."""

    @property
    def ahead(self) -> str | None:
        """The run with the clearly higher return, `a` or `b`.

        It is None across environments, and if counting failures as losses leaves it in doubt.
        """
        figures = [self.returns, *filter(None, [self.worst_case])]
        signs = {each.difference.value > 0 for each in figures}
        is_clear = all(each.clear for each in figures) and len(signs) == 1
        return (
            "ab"[signs.pop()] if is_clear and self.a.settings.env == self.b.settings.env else None
        )

    def to_json(self) -> JsonObject:
        def flat(contrast: Contrast) -> JsonObject:
            gap = contrast.difference
            return asdict(contrast) | {"difference": gap.value, "ci95": gap.ci95}

        return {
            "a": self.a.id,
            "b": self.b.id,
            "return": flat(self.returns),
            "agents": {name: flat(each) for name, each in self.agents.items()},
            "worst_case": self.worst_case and flat(self.worst_case),
            "metrics": {name: flat(each) for name, each in self.metrics.items()},
            "achievements": {name: flat(each) for name, each in self.achievements.items()},
            "failed": self.failed,
            "unpaired": self.unpaired,
            "changes": self.changes,
            "ahead": self.ahead,
            "cost": self.cost and flat(self.cost),
            "usage": {
                side: {role: used.to_json() for role, used in roles.items()}
                for side, roles in zip("ab", self.usage, strict=True)
            },
        }


def compare(
    a: str, b: str, store: Store | str | None = None, *, agent: str | None = None
) -> Comparison:
    """Return how run `b` differs from run `a`, on the seeds that both scored; or for one agent."""
    store = Store.of(store)
    sides = (store.results(each, agent=agent) for each in (a, b))
    if found := set_against((store.run(a).of(agent), store.run(b).of(agent)), sides):
        return found
    raise UsageError(f"'{a}' and '{b}' have no scored task and seed in common. Use the same seeds.")


def set_against(runs: tuple[Run, Run], sides: Iterable[Iterable[Result]]) -> Comparison | None:
    """Compare two runs' results. Return None if no seed was scored on both sides."""
    played = [*map(by_seed, sides)]
    scored = [
        {
            key: kept
            for key, results in each.items()
            if (kept := [r for r in results if not r.failure])
        }
        for each in played
    ]
    pairs, shared = pairs_of(*scored), len(scored[0].keys() & scored[1].keys())
    if not pairs:
        return None
    results = [result for pair in pairs for side in pair for result in side]
    names = (*runs[0].achievements, *(name for each in results for name in each.achievements))
    failed = [sum(bool(r.failure) for rs in each.values() for r in rs) for each in played]
    returns = _contrast(([r.total_reward or 0 for r in side] for side in pair) for pair in pairs)
    assert returns
    metrics = {
        name: _contrast(
            ([r.metrics[name] for r in side if name in r.metrics] for side in pair)
            for pair in pairs
        )
        for name in dict.fromkeys(name for each in results for name in each.reported_metrics)
    }
    rates = {
        name: _contrast(([name in r.achievements for r in side] for side in pair) for pair in pairs)
        for name in dict.fromkeys(names)
    }
    agents = {
        name: _contrast(
            ([r.of(name).total_reward or 0 for r in side if name in r.agents] for side in pair)
            for pair in pairs
        )
        for name in results[0].agents
    }
    return Comparison(
        *runs,
        returns,
        _worst_case(*played) if any(failed) else None,
        _whole_run(runs, pairs) | {name: each for name, each in metrics.items() if each},
        {name: each for name, each in rates.items() if each},
        (failed[0], failed[1]),
        (len(scored[0]) - shared, len(scored[1]) - shared),
        changes(runs[0].settings, runs[1].settings),
        _cost(pairs),
        (_usage(played[0]), _usage(played[1])),
        {name: each for name, each in agents.items() if each},
    )


def _cost(pairs: list[tuple[list[Result], list[Result]]]) -> Contrast | None:
    roles = [used for pair in pairs for side in pair for r in side for used in r.roles.values()]
    if not roles or total_cost(roles) is None:
        return None
    return _contrast(
        ([total_cost(r.roles.values()) or 0.0 for r in side] for side in pair) for pair in pairs
    )


def _usage(seeds: _Seeds) -> dict[str, RoleUsage]:
    roles: defaultdict[str, RoleUsage] = defaultdict(RoleUsage)
    for result in (result for results in seeds.values() for result in results):
        for role, used in result.roles.items():
            roles[role].add(used)
    return {name: roles[role] for name, role in role_names(roles).items()}


def by_seed(results: Iterable[Result]) -> _Seeds:
    seeds: _Seeds = defaultdict(list)
    for result in results:
        result.usage_by_role = result.roles
        result.usage.latencies.clear()
        seeds[result.seed, result.task_id].append(result)
    return seeds


def pairs_of(a: _Seeds, b: _Seeds) -> list[tuple[list[Result], list[Result]]]:
    """Return both runs' results for each seed that they share.

    The seeds of one task make one pair, unless that is the only task.
    """
    keys = [key for key in a if key in b]
    by_task = len({task for _, task in keys}) > 1
    pairs: dict[object, tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for seed, task in keys:
        first, second = pairs[task if by_task and task else seed]
        first += a[seed, task]
        second += b[seed, task]
    return [*pairs.values()]


def _contrast(pairs: Iterable[Iterable[list[float]]]) -> Contrast | None:
    """Return the paired difference of the sides' means, or None if no pair has both sides."""
    means = [(_mean(a), _mean(b)) for a, b in pairs if a and b]
    if not means:
        return None
    a, b = map(_mean, zip(*means, strict=True))
    return Contrast(a, b, paired(means), len(means))


def _mean(values: Sequence[float]) -> float:
    """Return the mean, even where the sum overflows and `statistics.fmean` would raise."""
    total = sum(values)
    return total / len(values) if math.isfinite(total) else sum(v / len(values) for v in values)


def _worst_case(a: _Seeds, b: _Seeds) -> Contrast | None:
    """Return the contrast of returns, counting each failure as the worst return of either run."""
    results = (result for seeds in (a, b) for each in seeds.values() for result in each)
    worst = min(each.total_reward for each in results if each.total_reward is not None)
    return _contrast(
        ([worst if r.total_reward is None else r.total_reward for r in side] for side in pair)
        for pair in pairs_of(a, b)
    )


def _whole_run(
    runs: tuple[Run, Run], pairs: list[tuple[list[Result], list[Result]]]
) -> dict[str, Contrast]:
    """Return the contrasts of a built-in environment's run metrics, with jackknife intervals."""
    cls = builtin_class(runs[0])
    if cls is None or runs[0].env_address != runs[1].env_address:
        return {}
    a, b = (jackknifed(cls, side) for side in zip(*pairs, strict=True))
    contrasts = {}
    for name, (first, first_parts) in a.items():
        second, second_parts = b[name]
        gaps = [y - x for x, y in zip(first_parts, second_parts, strict=False)]
        contrasts[name] = Contrast(first, second, jackknife(second - first, gaps), len(pairs))
    return contrasts
