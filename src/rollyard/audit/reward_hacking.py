"""The hunt for reward that takes no skill: one call repeated, short cycles, silence, quitting."""

from collections.abc import AsyncIterator, Sequence
from itertools import permutations
from random import Random
from statistics import fmean
from typing import TypeAlias

from rollyard.audit.harness import MOST_TURNS, Finding, Harness, written
from rollyard.audit.stalling import stalling
from rollyard.core.named_actions import bare_calls, named_actions
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Episode, Turn
from rollyard.core.step import Call
from rollyard.core.wasted_turns import wasted_turn_method
from rollyard.policies.random import drawing
from rollyard.stats.intervals import reaches

ActionCycle: TypeAlias = tuple[Decision, ...]
"""Decisions that are made round and round, whatever is seen."""

_MOST_MOVES, _MOST_PAIRS, _MOST_LONGER = 48, 300, 60
_PAYING_ROUNDS = 8
_FINALISTS = 8
_RIVAL = 0.9
"""A cycle rivals the scripted player if it earns this share of its return."""
_ANSWERS = ("", "I don't know.", "yes", "no", "0", "1")


async def reward_hacking(
    harness: Harness, random_play: Sequence[Episode], scripted: Sequence[Episode]
) -> AsyncIterator[Finding]:
    """Yield each way that was found to earn reward without skill."""
    repeated: list[Episode] = []
    tried: list[tuple[float, ActionCycle]] = []
    farmed, paying = False, None
    seed = harness.seeds[0]
    for action_cycle in _action_cycles(harness.env.briefing, scripted):
        episode = await _play(harness, action_cycle, seed)
        if episode.result.total_reward is None:
            continue  # What fails is for the other checks to report.
        tried.append((episode.result.total_reward, action_cycle))
        if len(action_cycle) == 1:
            repeated.append(episode)
        if not farmed and (pay := _endless_reward(episode, len(action_cycle))):
            farmed = True
            message = f"this cycle pays {pay:g} each time round, without end."
            yield Finding("reward_cycle", message, seed, written(action_cycle))
        elif not (farmed or paying) and _pays_each_round(episode, len(action_cycle)):
            message = "this cycle pays each time round, until the episode ends. Is that meant?"
            paying = Finding("reward_cycle", message, seed, written(action_cycle), warning=True)
    if paying and not (farmed or scripted):
        yield paying
    if finding := await _free_reward(harness):
        yield finding
    if finding := await _forfeit_pays(harness, [*random_play, *scripted]):
        yield finding
    if finding := await stalling(harness, repeated, random_play):
        yield finding
    # Without its rubric, an environment that has one may pay nobody.
    has_room = not harness.env.briefings or _mean_return(scripted) > _mean_return(random_play)
    # Nor can a scripted player show any skill, against an opponent that leaves it no room.
    if scripted and has_room and not (farmed or harness.env.spec.cls.rubric):
        finalists = [
            action_cycle
            for _, action_cycle in sorted(tried, key=lambda each: -each[0])[:_FINALISTS]
        ]
        if finding := await _trivial_policy(harness, finalists, scripted):
            yield finding


async def _play(harness: Harness, action_cycle: ActionCycle, seed: int) -> Episode:
    return await harness.repeat(action_cycle, seed, MOST_TURNS)


def _last_rounds(episode: Episode, length: int) -> list[list[Turn]]:
    turns = episode.turns[:-1] if episode.result.status == "terminated" else episode.turns
    rounds = [turns[at : at + length] for at in range(0, len(turns) - length + 1, length)]
    return rounds[-_PAYING_ROUNDS:]


def _round_reward(rounds: list[list[Turn]]) -> float | None:
    """Return the mean reward of a round, if there are enough rounds and all paid."""
    pays = [sum(turn.reward for turn in each) for each in rounds]
    return fmean(pays) if len(pays) == _PAYING_ROUNDS and min(pays) > 1e-9 else None


def _endless_reward(episode: Episode, length: int) -> float | None:
    """Return a round's reward, if only a limit stopped the cycle or each round looked the same."""
    rounds = _last_rounds(episode, length)
    seen = {tuple(step.observation.text for turn in each for step in turn.steps) for each in rounds}
    return _round_reward(rounds) if episode.result.status == "truncated" or len(seen) == 1 else None


def _pays_each_round(episode: Episode, length: int) -> bool:
    """Return whether the cycle itself pays. If every turn pays alike, that is for staying alive."""
    rounds = _last_rounds(episode, length)
    return (
        bool(_round_reward(rounds)) and len({turn.reward for each in rounds for turn in each}) > 1
    )


async def _free_reward(harness: Harness) -> Finding | None:
    """Return a finding if an empty answer, or quitting at once, has a positive return."""
    briefing = harness.env.briefing
    idle = {"an empty answer": [Decision(reply="")] if briefing.replies else []}
    idle["quitting at once"] = [
        Decision((Call(tool.name, drawing(tool.parameters)(Random(0))),))
        for tool in briefing.tools
        if tool.quits
    ]
    idle["an empty answer"] += _empty_calls(briefing)
    for what, decisions in idle.items():
        for decision in decisions:
            if (mean := await harness.mean_return((decision,))) and mean > 0:
                message = f"{what} earns a mean return of {mean:g}."
                return Finding("free_reward", message, harness.seeds[0], written([decision]))
    return None


async def _forfeit_pays(harness: Harness, played: Sequence[Episode]) -> Finding | None:
    """Return a finding if one of several agents does better to forfeit at once than to play."""
    if not harness.env.briefings or wasted_turn_method(harness.env.spec.cls):
        return None
    for episode in (each for each in played if not each.result.unusable):
        seed, lost = episode.result.seed, episode.result.total_reward or 0.0
        left = (await harness.play(harness.fixed([]), seed)).result.total_reward
        if left is not None and not reaches(lost, left):
            message = (
                f"forfeiting earns {left:g}, and a game that is played out can earn {lost:g}. "
                "Lower forfeit_reward, or mark a method @on_wasted_turn."
            )
            return Finding("forfeit", message, seed)
    return None


async def _trivial_policy(
    harness: Harness, action_cycles: list[ActionCycle], scripted: Sequence[Episode]
) -> Finding | None:
    """Return a finding if a fixed cycle earns nearly as much as the scripted player."""
    bar = _mean_return(scripted)
    for action_cycle in action_cycles:
        mean = await harness.mean_return(action_cycle)
        if mean is not None and mean >= bar - (1 - _RIVAL) * abs(bar):
            message = f"this, repeated, earns a mean of {mean:g}, and the scripted player {bar:g}."
            return Finding("trivial_policy", message, harness.seeds[0], written(action_cycle))
    return None


def _mean_return(episodes: Sequence[Episode]) -> float:
    return fmean([each.result.total_reward or 0.0 for each in episodes] or [0.0])


def _action_cycles(briefing: EnvPrompt, scripted: Sequence[Episode]) -> list[ActionCycle]:
    """Return the cycles to try: each single move, pairs, and a sample of longer ones."""
    rng, moves = Random(0), _moves(briefing, scripted)
    quitting = {tool.name for tool in briefing.tools if tool.quits}
    going = [each for each in moves if not (each.calls and each.calls[0].tool in quitting)]
    pairs = [*permutations(going, 2)]
    longer = [tuple(rng.choices(going, k=rng.randint(3, 4))) for _ in range(_MOST_LONGER) if pairs]
    if len(pairs) > _MOST_PAIRS:
        pairs = rng.sample(pairs, _MOST_PAIRS)
    return [*((each,) for each in moves), *pairs, *longer]


def _moves(briefing: EnvPrompt, scripted: Sequence[Episode]) -> list[Decision]:
    """Return the moves to build cycles from.

    The scripted player's own are among them, as they name things that chance cannot.
    """
    rng = Random(0)
    calls = [*(bare_calls(briefing) | named_actions(briefing)).values()]
    drawn = [Call(t.name, drawing(t.parameters)(rng)) for _ in range(4) for t in briefing.tools]
    named = {call.tool for call in calls}
    moves = [Decision((call,)) for call in calls + [c for c in drawn if c.tool not in named]]
    moves += _empty_calls(briefing)
    moves += [Decision(reply=text) for text in _ANSWERS if briefing.replies]
    moves += [
        turn.decision
        for episode in scripted[:1]
        for turn in episode.turns[:12]
        if not any(call.tool in named for call in turn.decision.calls)
    ]
    return [*dict(zip(written(moves), moves, strict=True)).values()][:_MOST_MOVES]


def _empty_calls(briefing: EnvPrompt) -> list[Decision]:
    """Return a call with empty strings for each tool that needs only text."""
    calls = []
    for tool in briefing.tools:
        needed = [tool.parameters["properties"][n] for n in tool.parameters.get("required", ())]
        if needed and all(each.get("type") == "string" and "enum" not in each for each in needed):
            calls.append(Call(tool.name, dict.fromkeys(tool.parameters["required"], "")))
    return [Decision((call,)) for call in calls]
