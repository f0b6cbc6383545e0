"""One episode's problem, whichever kind of task it came from."""

from dataclasses import dataclass, field
from random import Random

from rollyard.core.tasks import Task
from rollyard.envs.forge.families import FAMILIES
from rollyard.envs.forge.family import Family
from rollyard.envs.forge.judging import Trial, Verdict
from rollyard.envs.forge.written import Written

_BY_NAME = {family.name: family for family in FAMILIES}
_HIDDEN_TIERS = (1, 1, 1, 1, 1, 2, 2, 3)
_SHORTEST_HIDDEN = 3
"""Shorter inputs are so few that the breaker, whose tests are shown, must have them."""
_REDRAWS = 50


@dataclass(frozen=True, slots=True)
class Problem:
    """One episode's problem. It has a `family` and `hidden` inputs, or else it is `written`."""

    id: str
    description: str
    example: str
    reference: str
    wrong: tuple[str, ...]
    family: Family | None = None
    hidden: list[list[int]] = field(default_factory=list)
    written: Written | None = None
    shown: list[int] = field(default_factory=list)
    """The input of a family's example."""

    @staticmethod
    def of(task: Task, seed: int) -> "Problem":
        if isinstance(task, Written):
            wrong = tuple(
                f"def {task.entry_point}(*arguments):\n    return {value}"
                for value in ("None", "arguments[0]")
            )
            return Problem(
                task.id, task.description, task.example, task.reference, wrong, written=task
            )
        rng = Random(f"problem {seed}")
        family = _BY_NAME[task.id].drawn(rng)
        shown, hidden = family.inputs.draw(rng, 1), list[list[int]]()
        for tier in _HIDDEN_TIERS:
            draws = (family.inputs.draw(rng, tier) for _ in range(_REDRAWS))
            fresh = (
                arr for arr in draws if len(arr) >= _SHORTEST_HIDDEN and arr not in (shown, *hidden)
            )
            if (first := next(fresh, None)) is not None:
                hidden.append(first)
        description = f"Write solution(arr). {family.statement} {family.inputs}"
        example = f"solution({shown}) == {family.answer(shown)!r}"
        return Problem(
            task.id,
            description,
            example,
            family.reference,
            family.wrong,
            family,
            hidden,
            None,
            shown,
        )

    @property
    def test_count(self) -> int:
        return len(self.written.tests if self.written else self.hidden)

    def judge(self, trial: Trial) -> list[Verdict]:
        """Return a submission's verdict on each hidden test."""
        if self.written:
            return [*trial.on_tests(self.written)]
        assert self.family
        return [trial.on_input(self.family, arr) for arr in self.hidden]
