"""The senses: the one way from the world into the creature."""

import math
from typing import Any

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array, stack
from rollyard.envs.terrarium.engine.bits import mark
from rollyard.envs.terrarium.engine.memory import remember, take_stock
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.rules import (
    DX,
    DY,
    KIND_OF,
    LONGEST_RADIUS,
    NIGHTFALL,
    OTHERS,
    Ground,
    Move,
)
from rollyard.envs.terrarium.engine.state import WRAP, Choices, World, is_in_sight
from rollyard.envs.terrarium.engine.terrain import (
    FOOD_SITES,
    WATER_SITES,
    ground_at,
    make_around,
    site,
)

_ALL_ROUND = 4
_CELLS = (2 * LONGEST_RADIUS + 1) ** 2
_LIGHT = 3
_DIMMING = np.array([{1: _LIGHT, 8: 1}.get(kind, 0) for kind in KIND_OF.tolist()], np.int8)
"""A rock ends a line of sight, and so do three cells of fog."""
_SMELL_REACH = 24


def _fan(facing: int) -> tuple[Array, Array]:
    """Return the cells in the order that sight reaches them, and how many are within each reach.

    Each comes with the place of the cell that it is seen through. Sight is 3/4 as long to the
    sides, and half behind.
    """

    def through(dx: int, dy: int) -> tuple[int, int]:
        steps = max(abs(dx), abs(dy), 1)
        return round(dx * (steps - 1) / steps), round(dy * (steps - 1) / steps)

    side = range(-LONGEST_RADIUS, LONGEST_RADIUS + 1)
    needs = {(0, 0): 0.0}
    for dx, dy in sorted(
        ((x, y) for x in side for y in side if x or y), key=lambda c: math.hypot(*c)
    ):
        length = math.hypot(dx, dy)
        ahead = 1 if facing == _ALL_ROUND else (dx * DX[facing] + dy * DY[facing]) / length
        need = 1 if length < 2 else length / (0.75 + 0.25 * ahead) - 0.4
        needs[dx, dy] = max(need, needs[through(dx, dy)])
    order = sorted(needs, key=needs.__getitem__)
    places = {cell: place for place, cell in enumerate(order)}
    cells = np.array([(*cell, places[through(*cell)]) for cell in order], np.int16)
    return cells, np.searchsorted(sorted(needs.values()), range(LONGEST_RADIUS + 1), "right")


_FANS, _WITHIN = map(np.array, zip(*map(_fan, range(5)), strict=True))


@rule
def sense(world: World, choices: Choices) -> None:
    me = world.creature
    reach = _reach(world, choices)
    make_around(world, me.x, me.y, reach)
    _look(world, reach)
    for who in range(OTHERS):
        other, sighting = world.others[who], me.sightings[who]
        if other.present and is_in_sight(me, other.x, other.y):
            sighting.x, sighting.y, sighting.tick = other.x, other.y, me.tick
            sighting.known, sighting.alert = True, other.chase > 0
    if choices.smell:
        profile: Any = PROFILES[world.profile]
        _smell(world, WATER_SITES + 0, profile.water_gap, Ground.WATER + 0)
        _smell(world, FOOD_SITES + 0, profile.food_gap, Ground.FOOD + 0)
    take_stock(me, reach)


@inlined
def _reach(world: World, choices: Choices) -> int:
    """Return how far the creature sees. A gaze makes up for dark and fog, up to `radius`."""
    me = world.creature
    scale = PROFILES[world.profile].sight * (0.65 if me.hour >= NIGHTFALL else 1.0)
    scale *= 0.5 if me.last_move == Move.HIDE else 1.6 if me.last_move == Move.GAZE else 1.0
    return max(1, min(int(choices.radius * scale + 0.5), choices.radius))


@inlined
def _look(world: World, reach: int) -> None:
    me = world.creature
    shape = _ALL_ROUND if me.last_move == Move.WAIT or me.last_move == Move.PEEK else me.facing
    fan, light = _FANS[shape], stack(_CELLS, np.int8)
    here_x, here_y, stamp = me.x, me.y, me.tick & 0xFFFF
    light[0] = _LIGHT
    for cell in range(_WITHIN[shape, reach]):
        left = light[np.uint16(fan[cell, 2])]
        light[cell] = left
        if left > 0:
            x, y = here_x + fan[cell, 0], here_y + fan[cell, 1]
            ground = world.ground[y & WRAP, x & WRAP]
            light[cell] = left - _DIMMING[ground]
            me.seen_at[y & WRAP, x & WRAP] = stamp
            if me.recalled[y & WRAP, x & WRAP] != ground:
                remember(me, x, y, ground + 0)
                if ground == Ground.WALL:
                    _note_wall(world, x, y)
                else:
                    world.known_count += mark(world.known, x, y)


@inlined
def _note_wall(world: World, x: int, y: int) -> None:
    last = world.size - 1
    for side, beyond in enumerate((y < 0, x > last, y > last, x < 0)):
        if beyond:
            world.creature.bounds[side] = last if side == 1 or side == 2 else 0


@rule
def _smell(world: World, sites: int, gap: int, kind: int) -> None:
    """Set the smell of the nearest pond, or patch with food left, in the squares round about."""
    me, best = world.creature, _SMELL_REACH
    smell = me.smell[sites]
    smell[0] = smell[1] = 0
    for square in range(9):
        x, y, _ = site(
            world, sites, gap, me.x + (square % 3 - 1) * gap, me.y + (square // 3 - 1) * gap
        )
        distance = abs(x - me.x) + abs(y - me.y)
        if 0 < distance < best:
            for side in range(4):
                if KIND_OF[ground_at(world, x + DX[side], y + DY[side])] == kind:
                    best, strength = distance, (1 - distance / _SMELL_REACH) / distance
                    smell[0], smell[1] = (x - me.x) * strength, (y - me.y) * strength
