"""A run's results by task: which are always passed, which never, and which could teach."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, TypeAlias

from rollyard.core.record import Result, Run
from rollyard.stats.intervals import nearly, reaches

Kind: TypeAlias = Literal["mixed", "never", "always", "unscored"]


@dataclass(frozen=True, slots=True)
class TaskResult:
    """One task's episodes, or one seed's if there are no tasks.

    `signal` says whether its returns differ, without which a trainer learns nothing from it.
    """

    task: str
    kind: Kind
    seeds: list[int]
    scored: int
    passed: int
    failed: int
    mean_return: float | None
    signal: bool
    worst_episode: str


def passes(run: Run, result: Result) -> bool:
    """Return whether a scored episode counts as a pass."""
    # A rubric that was applied afterwards is no part of what the environment calls a pass.
    added = "of" in (run.settings.scoring or {})
    return reaches((result.total_reward or 0) - result.rubric_reward * added, run.pass_return)


def by_task(run: Run, results: Iterable[Result]) -> Iterator[TaskResult]:
    """Yield each task's outcome, from results that are ordered by task."""
    for task, group in groupby(results, lambda each: each.task_id or f"seed {each.seed}"):
        played = [*group]
        scored = [each for each in played if each.total_reward is not None]
        returns = [each.total_reward or 0.0 for each in scored]
        passed = sum(passes(run, each) for each in scored)
        kind: Kind = "never" if not passed else "always" if passed == len(scored) else "mixed"
        yield TaskResult(
            task=task,
            kind=kind if scored else "unscored",
            seeds=[*dict.fromkeys(each.seed for each in played)],
            scored=len(scored),
            passed=passed,
            failed=len(played) - len(scored),
            mean_return=sum(each / len(returns) for each in returns) if scored else None,
            signal=bool(scored) and not nearly(max(returns), min(returns)),
            worst_episode=min(scored or played, key=lambda each: each.total_reward or 0.0).id,
        )
