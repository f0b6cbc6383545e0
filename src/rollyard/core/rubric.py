"""Rubrics: weighted criteria, each scored from 0 to 1 by code or by a model judge."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollyard.core.errors import UsageError
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class Criterion:
    """One thing that a rubric scores, from 0 to 1.

    `test` is a sentence for the judge, or a function of the `Episode`. With `each_turn`, it is
    scored on every turn (a function then takes the `Turn`), and the episode gets the mean.
    """

    name: str
    test: str | Callable[[Any], float]
    weight: float = 1.0
    each_turn: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.weight, int | float) and 0 < self.weight < math.inf):
            raise UsageError(f"the weight of criterion '{self.name}' must be a number above 0.")
        if not (callable(self.test) or (isinstance(self.test, str) and self.test.strip())):
            raise UsageError(f"criterion '{self.name}' needs a test: a sentence, or a function.")


class Rubric:
    """A set of criteria, whose weighted mean is added to an episode's return."""

    def __init__(self, *criteria: Criterion) -> None:
        if not criteria or len({each.name for each in criteria} - {""}) < len(criteria):
            raise UsageError("a rubric needs at least one criterion, and a distinct name for each.")
        self.criteria = criteria

    @property
    def needs_judge(self) -> bool:
        return any(isinstance(each.test, str) for each in self.criteria)

    def described(self) -> list[JsonObject]:
        """Return the criteria as JSON."""
        return [
            {
                "id": each.name,
                "description": each.test if isinstance(each.test, str) else "Scored by code.",
                "weight": each.weight,
                "each_turn": each.each_turn,
            }
            for each in self.criteria
        ]
