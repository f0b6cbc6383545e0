"""The rewards of a GRPO group in which episodes may have failed, and counts of the failures."""

import logging
from collections import Counter
from collections.abc import Sequence

from rollyard.core.record import Episode
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

ATTEMPTS = 3
_CRASHES = ("tool_error", "timeout", "crash", "bad_return", "bad_reward")
_WARNINGS = {
    "crashed": "crashed a tool, and rank last in their groups",
    "lost": f"failed {ATTEMPTS} times, and are left out",
    "too_long": "reached the limit on tokens, and were ended and scored there",
}


def crashed(episode: Episode) -> bool:
    """Return whether the environment's code broke while it ran one of the model's own calls."""
    if not (episode.result.failure and episode.turns and episode.result.ending in _CRASHES):
        return False
    decision, steps = episode.turns[-1].decision, episode.turns[-1].steps
    due = len(decision.calls) or decision.reply is not None
    return len(steps) < due and not any(step.done or step.truncated for step in steps)


def lost(episode: Episode) -> bool:
    """Return whether an episode failed through no fault of the model."""
    return episode.result.failure is not None and not crashed(episode)


def ranked(group: Sequence[Episode]) -> list[float | None]:
    """Return each episode's reward, which is its return, or None if it was lost.

    A crash is as far below the worst as that is below the best.
    """
    returns = [each.result.total_reward for each in group]
    scored = [value for value in returns if value is not None] or [0.0]
    last = min(scored) - (max(scored) - min(scored) or 1.0)
    return [last if crashed(each) else value for each, value in zip(group, returns, strict=True)]


class GroupStats:
    """Running counts and means of the episodes between two log lines."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._clear()

    def add(self, episodes: Sequence[Episode], groups: Sequence[Sequence[float | None]]) -> None:
        """Count a batch, and warn the first time that each kind of failure occurs."""
        results = [each.result for each in episodes]
        counts = {
            "episodes": len(results),
            "groups": len(groups),
            "equal_groups": sum(len({*group} - {None}) < 2 for group in groups),
            "rerun": sum(each.attempt - 1 for each in results),
            "crashed": sum(map(crashed, episodes)),
            "lost": sum(map(lost, episodes)),
            "too_long": sum(each.ending == "context_overflow" for each in results),
        }
        self._counts.update(counts)
        for each in results:
            if each.total_reward is not None:
                self._scored += 1
                self._returns += each.total_reward
                self._turns += each.turns
        for name, what in _WARNINGS.items():
            if counts[name] and name not in self._warned:
                self._warned.add(name)
                log.warning("%d episodes of run %s %s.", counts[name], results[0].run_id, what)

    def take(self) -> JsonObject:
        """Return the metrics of the episodes since the last call, and start afresh."""
        counts, scored = self._counts, self._scored
        metrics: JsonObject = {"episodes": scored, "counts": dict(counts)}
        if scored:
            metrics["return"], metrics["length"] = self._returns / scored, self._turns / scored
            metrics["equal_groups"] = counts["equal_groups"] / counts["groups"]
        self._clear()
        return metrics

    def _clear(self) -> None:
        self._counts = Counter[str]()
        self._scored, self._returns, self._turns = 0, 0.0, 0
