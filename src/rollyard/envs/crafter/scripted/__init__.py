"""A scripted player that uses only what it has seen.

At every step it asks its goals in order, and the first that has something to do decides.
"""

from collections.abc import Callable
from random import Random

from rollyard.core.step import Call, Observation
from rollyard.core.tools import Script
from rollyard.envs.crafter.engine.rules import MOST, Achievement, Action, Item
from rollyard.envs.crafter.scripted import crafting, farming, shelter, survival
from rollyard.envs.crafter.scripted.grid import MOVES
from rollyard.envs.crafter.scripted.memory import Memory
from rollyard.envs.crafter.scripted.paths import Walker

_GOALS: tuple[Callable[[Walker], Action | None], ...] = (
    survival.defend,
    shelter.stay_in,
    survival.drink,
    shelter.rest,
    farming.fence,
    survival.eat,
    survival.fight_nearby,
    crafting.pick_up,
    crafting.make_wooden_tools,
    crafting.make_stone_tools,
    farming.sow,
    farming.harvest,
    crafting.make_iron_tools,
    crafting.find_diamond,
    survival.seek_fight,
    farming.wait_for_harvest,
)
_GIVE_UP_STEPS = 1500
"""Steps without a new achievement, after which it gives up."""
_NAP = 10
"""Steps of sleep, fewer than it takes to regain a point of energy."""


def play(observation: Observation, rng: Random) -> Script:
    """Play until every achievement is unlocked, or progress stops."""
    assert observation.data is not None
    memory = Memory(observation.data)
    walker = Walker(memory)
    achievements, progress_at = memory.achievements, memory.now
    while achievements < len(Achievement) and memory.now < progress_at + _GIVE_UP_STEPS:
        actions = _sleep_on(memory) if memory.asleep else [_decide(walker, rng)]
        observation = yield Call("interact", {"actions": [a.name.lower() for a in actions]})
        assert observation.data is not None
        memory.see(observation.data)
        if memory.achievements > achievements:
            achievements, progress_at = memory.achievements, memory.now
    is_done = achievements == len(Achievement)
    yield Call("terminate", {"reason": "All is unlocked." if is_done else "I am getting nowhere."})


def _sleep_on(memory: Memory) -> list[Action]:
    """Return the no-ops to play while asleep: several at once if nothing can disturb it."""
    is_undisturbed = memory.have[Item.ENERGY] < MOST - 1 and shelter.is_walled_in(memory)
    return [Action.NOOP] * (_NAP if is_undisturbed else 1)


def _decide(walker: Walker, rng: Random) -> Action:
    """Return the action of the first goal that has one."""
    walker.prepare(spared=farming.pen(walker.memory))
    for goal in _GOALS:
        if (action := goal(walker)) is not None:
            return survival.dodge(walker.memory, action)
    return _random_move(walker.memory, rng)


def _random_move(memory: Memory, rng: Random) -> Action:
    """Return a step to any free cell.

    No goal has anything to do from here, but one may from the next cell.
    """
    moves = [move for step, move in MOVES.items() if memory.is_free(memory.here + step)]
    return rng.choice(moves or [Action.NOOP])
