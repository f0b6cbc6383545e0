"""How a run's returns are spread, in bins with round edges."""

import math
import sys
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

_MOST_BINS = 30
_LARGEST = sys.float_info.max


@dataclass(frozen=True, slots=True)
class Histogram:
    """Counts of returns in bins. A bin holds its lower edge, and not its upper."""

    edges: list[float]
    counts: list[int]

    @staticmethod
    def over(least: float, most: float) -> "Histogram":
        """Return an empty histogram whose round edges cover that range."""
        # Decimals, so that an edge is 0.3 and not 0.30000000000000004.
        low, high = Decimal(repr(least)), Decimal(repr(most))
        rough = (
            max(high - low, abs(high) / 10**9) / _MOST_BINS
            if high > low
            else abs(high or Decimal(1)) / 10
        )
        unit = Decimal(10) ** rough.adjusted()
        width = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
        first, last = math.floor(low / width), math.floor(high / width)
        steps = range(first, last + 2)
        edges = [max(-_LARGEST, min(float(width * step), _LARGEST)) for step in steps]
        return Histogram(edges, [0] * (len(edges) - 1))

    def add(self, values: Iterable[float]) -> None:
        """Count the values. The outer bins take any beyond the edges, from a run still going."""
        for value in values:
            self.counts[bisect_right(self.edges, value, 1, len(self.counts)) - 1] += 1
