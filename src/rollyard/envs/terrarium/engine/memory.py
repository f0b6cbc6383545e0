"""What the creature keeps of what it saw, and what it makes of that."""

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.terrarium.engine.bits import (
    below,
    bit,
    leading_zeros,
    mixed,
    row_from,
    trailing_zeros,
    whole,
)
from rollyard.envs.terrarium.engine.rules import FAR, KIND_OF, OTHERS, ROLES, Ground
from rollyard.envs.terrarium.engine.state import SPAN, WRAP, Creature, recalled_at

_HALF = SPAN // 2
_WAYS = np.array([(0, -7), (5, -5), (7, 0), (5, 5), (0, 7), (-5, 5), (-7, 0), (-5, -5)])
_GOAL_TICKS = 36
"""The ticks for which it makes for one goal, when exploring."""


@inlined
def remember(me: Creature, x: int, y: int, ground: int) -> None:
    """Note a cell's ground in memory; or, with `Ground.UNKNOWN`, forget it."""
    x, y = x & WRAP, y & WRAP
    was, word, cell = me.recalled[y, x], x >> 6, bit(x)
    me.recalled[y, x] = ground
    old, new = KIND_OF[was], KIND_OF[ground]
    me.planes[old, y, word] &= ~cell
    me.planes[new, y, word] |= cell
    me.counts[old] -= 1
    me.counts[new] += 1
    me.planes[0, y, word] = (
        me.planes[0, y, word] | cell if ground else me.planes[0, y, word] & ~cell
    )


@rule
def take_stock(me: Creature, reach: int) -> None:
    """Forget old cells, find the nearest of each kind, and renew the goal of exploring."""
    _forget(me, reach)
    for kind in range(Ground.ROCK + 0, Ground.FOG + 0):
        _find_nearest(me, kind)
    _find_others(me)
    near_goal = abs(me.goal_x - me.x) + abs(me.goal_y - me.y) <= 3
    if near_goal or me.tick >= me.goal_until or not is_inside(me, me.goal_x, me.goal_y):
        _choose_goal(me)


@inlined
def is_inside(me: Creature, x: int, y: int) -> bool:
    return me.bounds[3] <= x <= me.bounds[1] and me.bounds[0] <= y <= me.bounds[2]


@inlined
def _forget(me: Creature, reach: int) -> None:
    """Forget what was last seen `memory_steps` ago, and what has been left 64 cells behind."""
    entry = me.trail[me.tick % (me.memory_steps + 1)]
    if me.tick > me.memory_steps:
        stamp = np.uint16(me.tick - me.memory_steps - 1)
        then_x, then_y, seen = entry[0] + 0, entry[1] + 0, entry[2] + 0
        for y in range(then_y - seen, then_y + seen + 1):
            for x in range(then_x - seen, then_x + seen + 1):
                if me.seen_at[y & WRAP, x & WRAP] == stamp:
                    remember(me, x, y, 0)
    entry[0], entry[1], entry[2] = me.x, me.y, reach
    if me.memory_steps > _HALF - 13:
        for along in range(SPAN):
            remember(me, me.x + _HALF, along, 0)
            remember(me, along, me.y + _HALF, 0)


@inlined
def _find_nearest(me: Creature, kind: int) -> None:
    spot, plane, best = me.nearest[kind], me.planes[kind], FAR
    spot.dx = spot.dy = 0
    for turn in range(2 * _HALF - 1 if me.counts[kind] else 0):
        rows = turn + 1 >> 1
        if rows >= best:
            break
        dy = rows if turn & 1 else -rows
        if not plane[(me.y + dy) & WRAP, 0] | plane[(me.y + dy) & WRAP, 1]:
            continue
        east = whole(trailing_zeros(row_from(plane, me.x, me.y + dy)))
        west = whole(leading_zeros(row_from(plane, me.x - _HALF, me.y + dy))) + 1
        if rows + min(east, west) < best:
            best, spot.dx, spot.dy = rows + min(east, west), east if east <= west else -west, dy
    spot.distance = best


@inlined
def _find_others(me: Creature) -> None:
    """Find, for each role, the one that matters most: near, and lately seen."""
    for seen in me.nearest_other:
        seen.dx, seen.dy, seen.distance, seen.age, seen.alert = 0, 0, FAR, 0, False
    for who in range(OTHERS):
        sighting, seen = me.sightings[who], me.nearest_other[ROLES[who]]
        if sighting.known:
            dx, dy, age = sighting.x - me.x, sighting.y - me.y, me.tick - sighting.tick
            distance = abs(dx) + abs(dy)
            sighting.known = age <= me.memory_steps and not (age and distance == 0)
            if sighting.known and distance + age < seen.distance + seen.age:
                seen.dx, seen.dy, seen.distance = dx, dy, distance
                seen.age, seen.alert = age, sighting.alert


@rule
def _choose_goal(me: Creature) -> None:
    """Choose where exploring leads next: the way of which least is remembered."""
    best = -FAR
    for way in range(len(_WAYS)):
        dx, dy = _WAYS[way, 0], _WAYS[way, 1]
        score = below(mixed(me.whim, way, me.tick, 0), 0, 10)
        for stride in range(1, 4):
            inside = is_inside(me, me.x + stride * dx, me.y + stride * dy)
            score += 6 * (recalled_at(me, stride * dx, stride * dy) == 0) if inside else -4
        x = min(max(me.x + 3 * dx, me.bounds[3] + 2), me.bounds[1] - 2)
        y = min(max(me.y + 3 * dy, me.bounds[0] + 2), me.bounds[2] - 2)
        if score > best:
            best, me.goal_x, me.goal_y = score, x, y
    me.goal_until = me.tick + _GOAL_TICKS
