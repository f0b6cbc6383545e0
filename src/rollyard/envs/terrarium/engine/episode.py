"""An episode's start, and one tick of it."""

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import clear
from rollyard.envs.terrarium.engine.bits import below, mark, mixed, share, u64
from rollyard.envs.terrarium.engine.body import perform, update_body
from rollyard.envs.terrarium.engine.motor import move_for
from rollyard.envs.terrarium.engine.others import play_others
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.reward import before_tick, reward_of
from rollyard.envs.terrarium.engine.rules import (
    COMFORT,
    DAY,
    FAR,
    INTENTS,
    LONGEST_MEMORY,
    SPELL,
    Intent,
    Move,
)
from rollyard.envs.terrarium.engine.sight import sense
from rollyard.envs.terrarium.engine.state import Choices, Settings, World, directive_of
from rollyard.envs.terrarium.engine.teacher import intent_for, taught_intent
from rollyard.envs.terrarium.engine.terrain import birthplace, regrow

_START, _BODY, _WHIM, _DIRECTIVES = range(300, 304)
_EVERY_INTENT = np.ones(INTENTS, np.uint8)


@rule
def reset(world: World, settings: Settings, seed: int) -> None:
    """Start an episode. Seeds take the profiles in turn, so any run of them is spread evenly."""
    choices, me = settings.choices[0], world.creature
    clear(world)
    start, body = mixed(seed, _START, 0, 0), mixed(seed, _BODY, 0, 0)
    world.seed = seed
    world.profile = choices.profiles[u64(seed) % u64(choices.profile_count)]
    world.size = choices.sizes[below(start, 0, choices.size_count)]
    me.home_x = world.size // 4 + below(start, 1, world.size // 2)
    me.home_y = world.size // 4 + below(start, 2, world.size // 2)
    me.x, me.y = birthplace(world)
    me.hour, me.facing, me.last_move = below(start, 3, 50), below(body, 3, 4), Move.WAIT.value
    me.food, me.water = 0.65 + 0.35 * share(body, 0), 0.65 + 0.35 * share(body, 1)
    me.energy, me.temperature, me.health = 0.65 + 0.35 * share(body, 2), COMFORT, 1.0
    me.whim = mixed(seed, _WHIM, 0, 0)
    me.memory_steps = min(choices.memory_steps * PROFILES[world.profile].memory, LONGEST_MEMORY)
    me.bounds[0], me.bounds[1], me.bounds[2], me.bounds[3] = -FAR, FAR, FAR, -FAR
    world.visited_count += mark(world.visited, me.x, me.y)
    play_others(world)
    sense(world, choices)
    _direct(world, choices)


@rule
def step(world: World, settings: Settings, action: int) -> tuple[float, bool]:
    """Play one tick, and return its reward and whether the creature died."""
    choices, me = settings.choices[0], world.creature
    if world.cause:
        world.parts[:] = 0.0
        return 0.0, True
    before = before_tick(world)
    move = _move(world, choices, action)
    me.errand = intent_for(me, directive_of(me), choices.allowed)
    perform(world, move)
    me.tick, me.hour = me.tick + 1, (me.hour + 1) % DAY
    regrow(world)
    play_others(world)
    update_body(world)
    sense(world, choices)
    reward = reward_of(world, choices, before)
    _direct(world, choices)
    return reward, world.cause != 0


@inlined
def _move(world: World, choices: Choices, action: int) -> int:
    """Return the move for an action. One that is masked is a tick spent waiting."""
    me = world.creature
    guarded = choices.guard and (me.health < 0.35 or min(me.food, me.water, me.energy) < 0.1)
    world.guarded_ticks += guarded
    if not (guarded or choices.motor):
        return action
    if not (guarded or choices.allowed[action]):
        return Move.WAIT.value
    if guarded or action <= Intent.FOLLOW_DIRECTIVE:
        obeying = not guarded and action == Intent.FOLLOW_DIRECTIVE
        homebound = PROFILES[world.profile].oasis
        action = taught_intent(me, directive_of(me) * obeying, _EVERY_INTENT, homebound)
    return move_for(me, action)


@rule
def _direct(world: World, choices: Choices) -> None:
    """Update the user's directive. At the start of each spell, the user may give one."""
    me = world.creature
    if me.tick >= world.asked_until:
        world.asked = me.heard = 0
    if world.planned_at:
        if me.tick == world.planned_at:
            world.asked, world.asked_until = world.planned, me.tick + SPELL
            me.heard = world.planned_heard * choices.hears
    elif me.tick % SPELL == 0:
        code = mixed(world.seed, _DIRECTIVES, me.tick, 0)
        if share(code, 0) < choices.directive_chance:
            while share(code, 1) >= choices.mode_odds[world.asked]:
                world.asked += 1
            world.asked_until, me.heard = me.tick + SPELL, world.asked * choices.hears
