"""What GRPO's episodes did between two log lines."""

import json
import logging
from collections import Counter
from collections.abc import Sequence

from rollyard.core.agent_view import view_of
from rollyard.core.model import POLICY
from rollyard.core.record import Episode
from rollyard.exports.branches import calls_of
from rollyard.models.view import View
from rollyard.train.llm.group_rewards import ATTEMPTS, crashed, lost
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

_WARNINGS = {
    "crashed": "crashed a tool, and rank last in their groups",
    "lost": f"failed {ATTEMPTS} times, and are left out",
    "too_long": "reached the limit on tokens, and were ended and scored there",
}


class GroupStats:
    """Running counts and means of the episodes, as the trained seat saw them."""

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
        for each in episodes:
            if each.result.total_reward is not None:
                self._add_scored(view_of(each))
        for name, what in _WARNINGS.items():
            if counts[name] and name not in self._warned:
                self._warned.add(name)
                log.warning("%d episodes of run %s %s.", counts[name], results[0].run_id, what)

    def take(self) -> JsonObject:
        """Return the metrics of the episodes since the last call, and start afresh."""
        counts, sums, scored = self._counts, self._sums, self._calls.total()
        metrics: JsonObject = {"episodes": scored, "counts": dict(counts)}
        if scored:
            metrics |= {
                "return": self._returns / scored,
                "length": sums["turns"] / scored,
                "equal_groups": counts["equal_groups"] / counts["groups"],
                "unusable": sums["unusable"] / max(sums["turns"], 1),
                "cut_off": sums["cut_off"] / max(sums["replies"], 1),
                "crashed": counts["crashed"] / counts["episodes"],
                "same_calls": max(self._calls.values()) / scored,
            }
        self._clear()
        return metrics

    def _add_scored(self, episode: Episode) -> None:
        result, replies = episode.result, calls_of(episode, POLICY).values()
        self._returns += result.total_reward or 0.0
        self._sums.update(
            turns=result.turns,
            unusable=sum(result.unusable.values()),
            replies=len(replies),
            cut_off=sum(View(each).stop_reason == "length" for each in replies),
        )
        decisions = (turn.decision for turn in episode.turns)
        made = [(each.reply, [(c.tool, c.arguments) for c in each.calls]) for each in decisions]
        self._calls[hash(json.dumps(made, sort_keys=True))] += 1

    def _clear(self) -> None:
        self._counts, self._sums, self._returns = Counter[str](), Counter[str](), 0.0
        self._calls = Counter[int]()
        """How many episodes made each sequence of calls and replies."""
