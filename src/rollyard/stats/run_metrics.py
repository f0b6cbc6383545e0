"""An environment's own metrics for a whole run, such as Crafter's score, with intervals."""

import inspect
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from rollyard.core.builtins import BUILTINS
from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.record import Estimate, Result, Run
from rollyard.core.registry import authors_code, find
from rollyard.stats.intervals import clusters, jackknife

log = logging.getLogger(__name__)

_GROUPS = 100
"""The jackknife leaves out one of at most this many groups of seeds at a time."""


def builtin_class(run: Run) -> type[Env] | None:
    """Return the run's class if it is built in. Reading a store never runs anyone else's code."""
    return find(run.env_address).cls if is_builtin(run) else None


def is_builtin(run: Run) -> bool:
    return any(builtin.name == run.env_address for builtin in BUILTINS)


def run_metrics(cls: type[Env], results: Iterable[Result]) -> dict[str, Estimate]:
    """Return the environment's run metrics over the scored episodes, with jackknife intervals."""
    found = jackknifed(cls, clusters(result for result in results if result.failure is None))
    ends = _extremes(cls) if found else []
    estimates = {}
    for name, (whole, parts) in found.items():
        estimates[name] = jackknife(whole, parts)
        bounds = sorted(each[name] for each in ends if name in each)
        if len(bounds) == 2 and all(bounds[0] <= each <= bounds[1] for each in (whole, *parts)):
            estimates[name] = estimates[name].within(*bounds)
    return estimates


def _extremes(cls: type[Env]) -> list[dict[str, float]]:
    """Return the metrics where nothing is unlocked, and where all is. They bound most metrics."""
    found = []
    for rate in (0.0, 1.0):
        with suppress(UsageError), authors_code("run_metrics"):
            metrics = cls.run_metrics(dict.fromkeys(cls.achievements, rate))
            found.append({str(name): float(value) for name, value in metrics.items()})
    return found


def jackknifed(
    cls: type[Env], scored: Iterable[list[Result]]
) -> dict[str, tuple[float, list[float]]]:
    """Return each metric over all the clusters, and with each group of them left out in turn."""
    if inspect.getattr_static(cls, "run_metrics") is vars(Env)["run_metrics"]:
        return {}
    sizes: Counter[int] = Counter()
    unlocked: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for position, cluster in enumerate(scored):
        sizes[position % _GROUPS] += len(cluster)
        unlocked[position % _GROUPS].update(name for each in cluster for name in each.achievements)
    total = sum(unlocked.values(), Counter[str]())
    every = dict.fromkeys((*cls.achievements, *total))

    def without(group: int) -> Mapping[str, float]:
        size, left_out = sizes.total() - sizes[group], unlocked[group]
        with authors_code(f"{cls.__name__}.run_metrics"):
            rates = {name: (total[name] - left_out[name]) / size for name in every}
            metrics = {str(name): float(value) for name, value in cls.run_metrics(rates).items()}
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    whole: Mapping[str, float] = {}
    parts = []
    try:
        whole = without(-1) if sizes else {}
        parts = [without(group) for group in sizes] if len(sizes) > 1 else []
    except UsageError as error:
        log.warning("The report lacks %s, as %s", "an interval" if whole else "a figure", error)
    return {
        name: (value, [part[name] for part in parts] if all(name in p for p in parts) else [])
        for name, value in whole.items()
    }
