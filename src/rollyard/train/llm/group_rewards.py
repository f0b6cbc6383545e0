"""The rewards of a GRPO group in which episodes may have failed."""

from collections.abc import Sequence

from rollyard.core.record import Episode

ATTEMPTS = 3
_CRASHES = ("tool_error", "timeout", "crash", "bad_return", "bad_reward")


def crashed(episode: Episode) -> bool:
    """Return whether the environment's code broke while it ran one of the model's own calls."""
    if not (episode.result.failure and episode.turns and episode.result.ending in _CRASHES):
        return False
    decision, steps = episode.turns[-1].decision, episode.turns[-1].steps
    if decision.agent != episode.result.agent:
        return False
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
