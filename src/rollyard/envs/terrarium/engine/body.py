"""What a move does, and what a tick costs."""

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.terrarium.engine.bits import mark
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.rules import (
    COMFORT,
    DRAIN,
    DX,
    DY,
    ENOUGH,
    HEALING,
    HUNGER,
    KIND_OF,
    MEAL,
    NIGHTFALL,
    ON_WAKING,
    RESTORING,
    RICH_MEAL,
    SATED,
    SIP,
    THIRST,
    TIRING_AWAKE,
    TIRING_MOVE,
    TOO_COLD,
    TOO_HOT,
    Cause,
    Ground,
    Move,
)
from rollyard.envs.terrarium.engine.state import Creature, World
from rollyard.envs.terrarium.engine.terrain import ground_at, spend


@rule
def perform(world: World, move: int) -> None:
    me = world.creature
    if _is_asleep(world):
        move = Move.REST.value
    me.last_move = move
    if move <= Move.MOVE_WEST:
        me.facing = move
        me.energy -= TIRING_MOVE
        if KIND_OF[ground_at(world, me.x + DX[move], me.y + DY[move])] != Ground.ROCK:
            me.x, me.y = me.x + DX[move], me.y + DY[move]
            world.visited_count += mark(world.visited, me.x, me.y)
    elif Move.FACE_NORTH <= move <= Move.FACE_WEST:
        me.facing = move - Move.FACE_NORTH.value
    elif move == Move.REST:
        me.energy += RESTORING
    elif move <= Move.WAIT and move != Move.HIDE:
        _take(world, move)


@inlined
def _take(world: World, move: int) -> None:
    """Eat, drink or inspect, from the cell underfoot or one beside it. To wait is to inspect."""
    me = world.creature
    for way in range(5):
        x, y = (me.x + DX[way - 1], me.y + DY[way - 1]) if way else (me.x, me.y)
        ground = ground_at(world, x, y)
        if move == Move.DRINK and ground == Ground.WATER and me.water < SATED:
            me.water = min(me.water + SIP, 1.0)
        elif move == Move.EAT and KIND_OF[ground] == Ground.FOOD and me.food < SATED:
            me.food = min(me.food + (MEAL if ground == Ground.FOOD else RICH_MEAL), 1.0)
            spend(world, x, y)
        elif move == Move.WAIT and ground == Ground.CURIO:
            world.curios += 1
            spend(world, x, y)
        else:
            continue
        return


@rule
def update_body(world: World) -> None:
    """Run the needs down, warm or chill the body, and drain health for each unmet need."""
    me = world.creature
    me.food, me.water = max(me.food - HUNGER, 0.0), max(me.water - THIRST, 0.0)
    me.energy = min(max(me.energy - TIRING_AWAKE, 0.0), 1.0)
    if _is_asleep(world):
        _sleep(me)
    kind, air, pace = KIND_OF[ground_at(world, me.x, me.y)], COMFORT, 0.04
    if kind == Ground.SHELTER:
        pace = 0.1
    elif me.hour >= NIGHTFALL:
        air -= PROFILES[world.profile].chill
    elif kind == Ground.HOT:
        air += 0.9
    me.temperature = min(max(me.temperature + pace * (air - me.temperature), 0.0), 1.0)
    cold, hot, before = me.temperature < TOO_COLD, me.temperature > TOO_HOT, me.health
    for need, unmet in enumerate((me.food == 0, me.water == 0, me.energy == 0, cold, hot)):
        if unmet:
            hurt(world, DRAIN, Cause.HUNGER.value + need)
    if 0 < before == me.health:
        me.health = min(me.health + HEALING, 1.0)


@inlined
def _is_asleep(world: World) -> bool:
    """Return whether it is at home by night, where there is an oasis. It then stays until dawn."""
    me = world.creature
    is_home = me.x == me.home_x and me.y == me.home_y
    return PROFILES[world.profile].oasis and is_home and me.hour >= NIGHTFALL


@inlined
def _sleep(me: Creature) -> None:
    """Leave the body in one state, if it came home with enough food and water for the night.

    Otherwise a policy with no memory could keep the oasis's place in the way that it faces, in
    the digits of a level, or in the hour at which it gets up.
    """
    me.food, me.water = ON_WAKING * (me.food >= ENOUGH), ON_WAKING * (me.water >= ENOUGH)
    me.energy, me.temperature, me.facing, me.last_move = 1.0, COMFORT, 0, Move.REST.value
    if me.health and me.food and me.water:
        me.health = 1.0


@inlined
def hurt(world: World, amount: float, cause: int) -> None:
    me = world.creature
    me.health = max(me.health - amount, 0.0)
    if me.health == 0 and not world.cause:
        world.cause = cause


@inlined
def pressure(me: Creature) -> float:
    """Return how near a need is to draining health, or health to its end, from 0 to 1."""
    least = min(me.food, me.water, me.energy, me.health)
    return min(max(1 - least, abs(me.temperature - COMFORT) / (TOO_HOT - COMFORT)), 1.0)


@inlined
def is_concealed(world: World) -> bool:
    """Return whether the creature is crouching in cover."""
    me = world.creature
    low = me.last_move == Move.HIDE or me.last_move == Move.PEEK
    return low and ground_at(world, me.x, me.y) == Ground.COVER
