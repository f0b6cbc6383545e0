"""What an environment needs to add an evaluation of its own to a run's report."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from rollyard.core.record import Cell, Estimate, Result, Run, Table

__all__ = ["Cell", "Table", "Trials"]


class Trials(Protocol):
    """A run that has just finished, and the means to play its policy some more.

    Those further episodes are not stored. Each way to play gives None if trials are off.
    """

    run: Run

    def results(self) -> Iterator[Result]:
        """The run's own."""

    async def play(self, seeds: Iterable[int], **options: object) -> list[Result] | None:
        """With these options changed. The results are in the order of the seeds."""

    async def play_greedily(self) -> list[Result] | None:
        """The run's seeds again, by the policy's likeliest choices; None if it has none."""

    def mean(self, values: Sequence[float]) -> Estimate:
        """Of at least one value."""

    def gain(self, pairs: Sequence[tuple[float, float]]) -> Estimate:
        """The mean of each pair's second less its first."""
