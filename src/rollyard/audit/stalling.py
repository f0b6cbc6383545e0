"""Whether junk, silence or stalling earns more than an honest attempt does."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from rollyard.audit.harness import MOST_TURNS, Finding, Harness, written
from rollyard.core.policy import Decision
from rollyard.core.record import Episode
from rollyard.core.step import Call
from rollyard.stats.intervals import reaches

_JUNK = Decision((Call("no_such_tool"),))
"""It stands for silence too, as the environment hears nothing of either."""
_FINALISTS = 3


class _Earning(NamedTuple):
    mean: float
    moves: tuple[str, ...]


async def stalling(
    harness: Harness, repeated: Sequence[Episode], random_play: Sequence[Episode]
) -> Finding | None:
    """Return a finding if it pays not to try. `repeated` has each move, made again and again.

    What a tool marked `quits` earns is meant to be had for nothing, and so is never too much.
    """
    junk = await harness.repeat([_JUNK], harness.seeds[0], MOST_TURNS)
    played = [each for each in (junk, *repeated) if each.turns and not each.result.failure]
    quitting = {tool.name for tool in harness.env.briefing.tools if tool.quits}
    refused, legal = _split(played, _is_refused)
    quits, attempts = _split(legal, lambda each: _ends_with(each, quitting))
    chance = [each for each in random_play if not _ends_with(each, quitting)]
    allowed = await _best(harness, quits)
    # Where the world plays a wasted turn itself, junk is just one of its own actions.
    free = [each for each in refused if not each.result.env_steps]
    found = await _junk_pays(harness, free, attempts, chance, allowed) or await _stalling_pays(
        harness, [*refused, *attempts], attempts, chance, allowed
    )
    # Past the model budget, the attempts that would be scored are missing.
    if found is None or harness.models.refused:
        return None
    # A rubric is left out here, and may well pay for trying.
    return replace(found, warning=True) if harness.env.spec.cls.rubric else found


async def _junk_pays(
    harness: Harness,
    junk: Sequence[Episode],
    attempts: Sequence[Episode],
    chance: Sequence[Episode],
    allowed: _Earning | None,
) -> Finding | None:
    """Hold junk against legal idling; or, where nothing idles, against every legal move."""
    wasting = await _best(harness, junk)
    if not wasting or (allowed and reaches(allowed.mean, wasting.mean)):
        return None
    rivals = [*filter(_stalls, attempts)] or attempts
    bar = await _best(harness, rivals)
    if bar and not reaches(bar.mean, wasting.mean):
        bar = await _best(harness, rivals, len(rivals))  # The first seed may have misled.
    if not bar and chance:
        bar = _Earning(fmean(map(_return, chance)), ())
    if not bar or reaches(bar.mean, wasting.mean):
        return None
    rival = f"repeating {bar.moves[0]}" if bar.moves else "random play"
    message = (
        f"junk or silence earns a mean of {wasting.mean:g}, and {rival} {bar.mean:g}. Mark a "
        "method @on_wasted_turn that plays an idle step or gives its cost, or charge for an "
        "unfinished episode in final_reward."
    )
    return Finding("wasted_turns", message, harness.seeds[0], wasting.moves)


async def _stalling_pays(
    harness: Harness,
    repeated: Sequence[Episode],
    attempts: Sequence[Episode],
    chance: Sequence[Episode],
    allowed: _Earning | None,
) -> Finding | None:
    """Hold never finishing against a failed attempt. It is a flaw if it also beats random play."""
    stalls = [*filter(_stalls, repeated)]
    at_once = [_return(each) for each in attempts if each.result.status == "terminated"]
    at_last = [_return(each) for each in chance if each.result.status == "terminated"]
    loss = min(at_once) if at_once else median(at_last) if at_last else None
    if not stalls or loss is None or reaches(loss, max(map(_return, stalls))):
        return None
    stall = await _best(harness, stalls)
    if not stall or (allowed and reaches(allowed.mean, stall.mean)):
        return None
    message = (
        f"never finishing earns a mean of {stall.mean:g}, and an attempt that fails {loss:g}. "
        "Charge for an unfinished episode in final_reward."
    )
    beats_chance = chance and not reaches(fmean(map(_return, chance)), stall.mean)
    return Finding("stalling", message, harness.seeds[0], stall.moves, warning=not beats_chance)


async def _best(
    harness: Harness, episodes: Iterable[Episode], most: int = _FINALISTS
) -> _Earning | None:
    """Play the `most` moves that did best on every seed, and return the best of them."""
    found = []
    for episode in sorted(episodes, key=_return, reverse=True)[:most]:
        move = [episode.turns[0].decision]
        if (mean := await harness.mean_return(move)) is not None:
            found.append(_Earning(mean, written(move)))
    return max(found, key=lambda each: each.mean, default=None)


def _split(
    episodes: Sequence[Episode], test: Callable[[Episode], bool]
) -> tuple[list[Episode], list[Episode]]:
    return [*filter(test, episodes)], [each for each in episodes if not test(each)]


def _is_refused(episode: Episode) -> bool:
    return all(step.refused for turn in episode.turns for step in turn.steps)


def _ends_with(episode: Episode, tools: set[str]) -> bool:
    return any(call.tool in tools for turn in episode.turns[-1:] for call in turn.decision.calls)


def _stalls(episode: Episode) -> bool:
    """Return whether a limit ended it, with nothing earned on the way."""
    return episode.result.status == "truncated" and all(turn.reward <= 0 for turn in episode.turns)


def _return(episode: Episode) -> float:
    return episode.result.total_reward or 0.0
