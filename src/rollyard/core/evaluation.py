"""What an environment needs to add an evaluation of its own to a run's report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from rollyard.core.record import Cell, Estimate, Result, Run, Table

__all__ = ["Cell", "Table", "Trials"]

BatchPlayer: TypeAlias = Callable[[Any, Any, Any], Any]
"""(a batch's observations, the mask that they share, the rows still in play) -> their actions."""


class Trials(Protocol):
    """A run that has just finished, and the means to play its policy some more.

    Those further episodes are not stored. Each way to play gives None if trials are off.
    """

    run: Run

    def results(self) -> Iterator[Result]:
        """Return the results of the run's own episodes."""

    async def play(self, seeds: Iterable[int], **options: object) -> list[Result] | None:
        """Play these seeds with these options changed, and return the results in that order."""

    async def play_greedily(self) -> list[Result] | None:
        """Play the run's seeds with the policy's likeliest choices; None if it has none."""

    def mean(self, values: Sequence[float]) -> Estimate:
        """Return the mean with its 95% interval. Raises ValueError if `values` is empty."""

    def gain(self, pairs: Sequence[tuple[float, float]]) -> Estimate:
        """Return the mean of each pair's second less its first, with its 95% interval."""
