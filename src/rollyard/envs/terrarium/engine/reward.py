"""What a tick is worth. It is judged by what happened, and never by the action that was named."""

from typing import NamedTuple

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.terrarium.engine.body import is_concealed, pressure
from rollyard.envs.terrarium.engine.rules import (
    COMFORT,
    LAST_SOCIAL_MODE,
    MODES,
    SATED,
    Ground,
    Mode,
)
from rollyard.envs.terrarium.engine.state import Choices, Creature, Spot, World

PARTS = ("survival", "needs", "directive")
_ALIVE, _DEATH, _CURIO = 0.02, 3.0, 0.05
_PROGRESS, _MISMATCH = 0.04, 0.01
_AFFORDABLE = 0.6
"""Under this pressure the creature could have obeyed, so it is charged for not doing so."""


class Before(NamedTuple):
    """What the reward needs to know of the state before a tick."""

    x: int
    y: int
    levels: tuple[float, float, float]
    """Food, water and energy."""
    wellbeing: float
    known: int
    curios: int
    user: tuple[int, int]
    food: tuple[int, int]
    water: tuple[int, int]
    cover: tuple[int, int]


@inlined
def before_tick(world: World) -> Before:
    me, user = world.creature, world.others[0]
    food, water = _place(me, me.nearest[Ground.FOOD]), _place(me, me.nearest[Ground.WATER])
    places = (user.x, user.y), food, water, _place(me, me.nearest[Ground.COVER])
    levels, counts = (me.food, me.water, me.energy), (world.known_count, world.curios)
    return Before(me.x, me.y, levels, _wellbeing(me), *counts, *places)


@rule
def reward_of(world: World, choices: Choices, before: Before) -> float:
    """Return the tick's reward, and write its parts to the world."""
    me, parts = world.creature, world.parts
    parts[0] = -_DEATH if world.cause else _ALIVE
    # A difference, so that no round of wanting and taking adds up to anything.
    parts[1] = _wellbeing(me) - before.wellbeing + _CURIO * (world.curios - before.curios)
    parts[2] = 0.0
    if world.asked:
        progress = _progress(world, before, world.asked)
        social = choices.social_scale if world.asked <= LAST_SOCIAL_MODE else 1.0
        parts[2] = _PROGRESS * progress * choices.directive_scale * social
        if progress <= 0 and pressure(me) < _AFFORDABLE:
            parts[2] -= _MISMATCH * choices.mismatch_scale
    if 0 < world.planned_at < me.tick:
        for mode in range(1, MODES):
            world.outcomes[mode] += _outcome(world, before, mode)
    return parts[0] + parts[1] + parts[2]


@inlined
def _wellbeing(me: Creature) -> float:
    wants = (1 - me.food) ** 2 + (1 - me.water) ** 2 + (1 - me.energy) ** 2
    return 2 * me.health - wants - 4 * (me.temperature - COMFORT) ** 2


@rule
def _progress(world: World, before: Before, mode: int) -> float:
    """Return 1 while the directive is met, and otherwise 1/2 for a step towards it or -1/2 away."""
    me = world.creature
    to_user, nearer = _steps(me, before.user), _gain(me, before, before.user)
    if mode == Mode.APPROACH_USER:
        return 1.0 if to_user <= 2 else nearer
    if mode == Mode.AVOID:
        return 1.0 if to_user >= 8 else -nearer
    if mode == Mode.PLAY_NEAR:
        return 1.0 * _moved(me, before) if to_user <= 3 else nearer
    if mode == Mode.SEEK_FOOD or mode == Mode.SEEK_WATER:
        eating = mode == Mode.SEEK_FOOD
        level, was = (me.food, before.levels[0]) if eating else (me.water, before.levels[1])
        if level > was or level > SATED - 0.03:
            return 1.0
        return _gain(me, before, before.food if eating else before.water)
    if mode == Mode.HIDE:
        return 1.0 if is_concealed(world) else _gain(me, before, before.cover)
    if mode == Mode.REST:
        return 1.0 * (me.energy > before.levels[2] or me.energy == 1)
    if mode == Mode.EXPLORE:
        return min((world.known_count - before.known) / 6, 1.0)
    home = me.home_x, me.home_y
    return 1.0 if _steps(me, home) <= 1 else _gain(me, before, home)


@inlined
def _outcome(world: World, before: Before, mode: int) -> float:
    """Return the plain quantity that a directive should raise, in its own unit."""
    me = world.creature
    if mode == Mode.APPROACH_USER or mode == Mode.AVOID:
        return _steps(me, before.user) * (1.0 if mode == Mode.AVOID else -1.0)
    if mode == Mode.PLAY_NEAR:
        return 1.0 * (_moved(me, before) and _steps(me, before.user) <= 3)
    if mode == Mode.SEEK_FOOD or mode == Mode.SEEK_WATER:
        return me.food if mode == Mode.SEEK_FOOD else me.water
    if mode == Mode.HIDE:
        return 1.0 * is_concealed(world)
    if mode == Mode.EXPLORE:
        return 1.0 * (world.known_count - before.known)
    if mode == Mode.RETURN_HOME:
        return -1.0 * _steps(me, (me.home_x, me.home_y))
    return _progress(world, before, mode)


@inlined
def _place(me: Creature, spot: Spot) -> tuple[int, int]:
    return me.x + spot.dx, me.y + spot.dy


@inlined
def _steps(me: Creature, place: tuple[int, int]) -> int:
    return abs(place[0] - me.x) + abs(place[1] - me.y)


@inlined
def _moved(me: Creature, before: Before) -> bool:
    return me.x != before.x or me.y != before.y


@inlined
def _gain(me: Creature, before: Before, place: tuple[int, int]) -> float:
    """Return half the steps gained towards a place.

    Beside it is as good as on it. A place that was not known is given as underfoot.
    """
    was = abs(place[0] - before.x) + abs(place[1] - before.y)
    return (max(was, 1) - max(_steps(me, place), 1)) / 2
