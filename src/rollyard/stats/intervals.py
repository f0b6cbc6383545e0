"""Means with 95% intervals, gathered in constant memory."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from statistics import NormalDist

from rollyard.core.record import Estimate, Result

Z = NormalDist().inv_cdf(0.975)

_ENOUGH_FOR_SKEW = 50
"""With fewer clusters than this, their skew is mostly noise."""
_ROUNDING = 1e-7
"""The relative error of a sum of 32-bit rewards."""


def nearly(a: float, b: float) -> bool:
    """Return whether two returns differ by no more than the rounding of their sums."""
    return math.isclose(a, b, rel_tol=_ROUNDING, abs_tol=1e-12)


def reaches(value: float, threshold: float) -> bool:
    """Return whether a return is at the threshold or above. Ten rewards of 0.1 half_width 1."""
    return value >= threshold or nearly(value, threshold)


def bounds_of(least: float, most: float) -> tuple[float, float]:
    """Return the bounds that a metric is taken to have, given the extremes of its values.

    Values of one sign are taken to keep it, and those from -1 to 1 to stay there.
    """
    unit = reaches(least, -1) and reaches(1, most)
    far = 1.0 if unit else math.inf
    return 0.0 if least >= 0 else -far, 0.0 if least < 0 and most <= 0 else far


class Mean:
    """A running mean over clusters of values, with a cluster-robust interval.

    A seed's repeats are one cluster, as they are not independent.
    """

    def __init__(self, *, may_be_rate: bool = True, is_chance: bool = False) -> None:
        """With `is_chance`, the values lie from 0 to 1, and get a rate's interval."""
        self._is_chance = is_chance
        self._least, self._most = math.inf, -math.inf
        self.count = 0
        self._clusters = 0
        self._yes_or_no = may_be_rate
        # Sums are of differences from the first value, or large values would cancel.
        self._origin = 0.0
        self._sum = self._sum_sum = self._sum_size = self._size_size = 0.0
        self._cubes = [0.0] * 4
        """Sums of total³, total² × size, total × size², and size³."""

    def add(self, cluster: Sequence[float]) -> None:
        if not cluster:
            return
        if not self.count:
            self._origin = cluster[0]
        size = len(cluster)
        total = sum(cluster) - size * self._origin
        self.count += size
        self._clusters += 1
        self._least, self._most = min(self._least, *cluster), max(self._most, *cluster)
        self._yes_or_no = self._yes_or_no and _is_yes_or_no(cluster)
        self._sum += total
        self._sum_sum += total * total
        self._sum_size += total * size
        self._size_size += size * size
        cubes = self._cubes
        cubes[0] += total * total * total
        cubes[1] += total * total * size
        cubes[2] += total * size * size
        cubes[3] += size * size * size

    def estimate(self) -> Estimate | None:
        """Return the mean, with an interval that stays within the bounds of its values."""
        found = self.unbounded()
        return found and found.within(*bounds_of(self._least, self._most))

    def unbounded(self) -> Estimate | None:
        """Return the mean with Wilson's interval for a rate, or else a skew-corrected Student's."""
        if not self.count:
            return None
        shift, clusters = self._sum / self.count, self._clusters
        mean = (self._origin * self.count + self._sum) / self.count
        squares = self._sum_sum - 2 * shift * self._sum_size + shift * shift * self._size_size
        variance = max(squares, 0) / self.count**2
        if self._yes_or_no or self._is_chance:
            mean = float(round(mean)) if nearly(mean, round(mean)) else mean
            # The number of independent values that would vary as much as these clusters do.
            effective_count = mean * (1 - mean) / variance if variance > 1e-15 else clusters
            return Estimate(mean, wilson(mean, min(effective_count, self.count)))
        if clusters < 2 or not math.isfinite(variance):
            return Estimate(mean)
        error, point = math.sqrt(variance * clusters / (clusters - 1)), student(clusters - 1)
        ttt, tts, tss, sss = self._cubes
        cubes = ttt - shift * (3 * tts - shift * (3 * tss - shift * sss))
        skewed = clusters >= _ENOUGH_FOR_SKEW and squares > 1e-100 and math.isfinite(cubes)
        skew = cubes / squares / math.sqrt(squares) / 6 if skewed else 0.0
        low, high = (mean - error * _unskewed(each, skew) for each in (point, -point))
        return Estimate(mean, (low, high))


def _is_yes_or_no(values: Iterable[float]) -> bool:
    return all(value in (0, 1) or nearly(value, 0) or nearly(value, 1) for value in values)


def _unskewed(point: float, skew: float) -> float:
    """Return a t quantile corrected for skew, by the inverse of Hall's transformation."""
    if abs(skew) < 1e-9:
        return point
    return (math.cbrt(1 + 6 * skew * (point - skew)) - 1) / (2 * skew)


def paired(pairs: Sequence[tuple[float, float]]) -> Estimate:
    """Return the mean of each pair's second less its first, with its 95% interval."""
    pairs = [(a, a if nearly(a, b) else b) for a, b in pairs]
    values = [*chain.from_iterable(pairs)]
    if _is_yes_or_no(values):
        # Bonett and Price's interval, which has a width even if no pair differs.
        count = len(pairs)
        up, down = sum(b > a for a, b in pairs), sum(b < a for a, b in pairs)
        rise, fall = (up + 1) / (count + 2), (down + 1) / (count + 2)
        half_width = Z * math.sqrt((rise + fall - (rise - fall) ** 2) / (count + 2))
        ends = rise - fall - half_width, rise - fall + half_width
        return Estimate((up - down) / count, ends).within(-1, 1)
    mean = Mean(may_be_rate=False)
    for a, b in pairs:
        mean.add([b - a])
    estimate = mean.unbounded()
    assert estimate
    low, high = bounds_of(min(values), max(values))
    return estimate.within(low - high, high - low)


def clusters(results: Iterable[Result]) -> Iterator[list[Result]]:
    """Yield the episodes of each task, or of each seed. If there is only one, each stands alone."""
    grouped = groupby(results, lambda result: result.task_id or result.seed)
    found = (list(cluster) for _, cluster in grouped)
    first: list[Result] = next(found, [])
    if second := next(found, None):
        yield from chain((first, second), found)
    else:
        yield from ([each] for each in first)


def wilson(rate: float, count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for a rate among `count` trials."""
    pull = Z * Z / count
    centre = (rate + pull / 2) / (1 + pull)
    half_width = math.sqrt(pull * rate * (1 - rate) + pull * pull / 4) / (1 + pull)
    return 0.0 if rate == 0 else centre - half_width, 1.0 if rate == 1 else centre + half_width


def student(freedom: int) -> float:
    """Return the 97.5% point of Student's t, to 0.1%, by its Cornish-Fisher series."""
    if freedom <= 3:
        return (12.7062, 4.3027, 3.1824)[freedom - 1]
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def jackknife(whole: float, parts: Sequence[float]) -> Estimate:
    """Return `whole` with a 95% interval, from its values with each group left out in turn."""
    count = len(parts)
    if count < 2:
        return Estimate(whole)
    centre = sum(parts) / count
    error = math.sqrt((count - 1) / count * sum((part - centre) ** 2 for part in parts))
    half_width = student(count - 1) * error
    return Estimate(whole, (whole - half_width, whole + half_width))


class Quantiles:
    """Running quantiles, exact to three significant figures, which bounds the memory."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()

    def add(self, values: Sequence[float]) -> None:
        self._counts.update(float(f"{value:.3g}") for value in values)

    def at(self, share: float) -> float | None:
        rank = share * self._counts.total()
        for value in sorted(self._counts):
            rank -= self._counts[value]
            if rank <= 0:
                return value
        return None
