"""Finding a way over the remembered map. A cell that is not remembered is taken to be open.

A search floods a square of 64 cells about the creature, a row to a word, from its goals inwards.
"""

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array, stack
from rollyard.envs.terrarium.engine.bits import bit, row_from, run_of, u64, whole
from rollyard.envs.terrarium.engine.memory import is_inside
from rollyard.envs.terrarium.engine.rules import DX, DY, KIND_OF, Ground
from rollyard.envs.terrarium.engine.state import Creature, recalled_at

NO_WAY = -1
_SIDE, _MIDDLE = 64, 32
_ROWS = _SIDE + 2
"""With an empty row above and below. The creature is in row `_MIDDLE + 1`."""
_LONGEST = 96


@rule
def way_to_kind(me: Creature, kind: int) -> int:
    """Return the first step to the nearest such cell by foot."""
    goals, spot = stack(_ROWS, np.uint64), me.nearest[kind]
    if not me.counts[kind]:
        return NO_WAY
    if max(abs(spot.dx), abs(spot.dy)) >= _MIDDLE - 2:
        return way_to(me, spot.dx, spot.dy, whole(0))
    if _is_clear(me, spot.dx, spot.dy, whole(0)):
        return _towards(spot.dx, spot.dy)
    for row in range(_SIDE):
        goals[row + 1] = row_from(me.planes[kind], me.x - _MIDDLE, me.y - _MIDDLE + row)
    return _flood(me, goals, spot.dx, spot.dy)


@rule
def way_to(me: Creature, dx: int, dy: int, within: int) -> int:
    """Return the first step to within so many of a place, which is clamped to the square."""
    goals, edge = stack(_ROWS, np.uint64), _MIDDLE - 2
    if max(abs(dx), abs(dy)) > edge:
        dx, dy, within = max(-edge, min(dx, edge)), max(-edge, min(dy, edge)), 2
    if _is_clear(me, dx, dy, within):
        return _towards(dx, dy)
    for row in range(_SIDE):
        goals[row + 1] = _diamond(row, dx, dy, within)
    return _flood(me, goals, dx, dy)


@rule
def way_from(me: Creature, dx: int, dy: int) -> int:
    """Return the first step to being well further from a place."""
    goals, radius = stack(_ROWS, np.uint64), min(abs(dx) + abs(dy) + 5, 28)
    away = _towards(-dx, -dy)
    if radius < 28 and _is_clear(me, 6 * DX[away], 6 * DY[away], whole(0)):
        return away
    for row in range(_SIDE):
        goals[row + 1] = ~_diamond(row, dx, dy, radius)
    return _flood(me, goals, -dx, -dy)


@inlined
def _towards(dx: int, dy: int) -> int:
    """Return the direction that gains most, and of two such the first."""
    if -dy >= abs(dx):
        return 0
    return 1 if dx >= abs(dy) else 2 if dy >= abs(dx) else 3


@rule
def _is_clear(me: Creature, dx: int, dy: int, within: int) -> bool:
    """Return whether the straightest way is open. It mostly is, and then needs no flood."""
    x = y = 0
    for _ in range(abs(dx) + abs(dy) - within):
        way = _towards(dx - x, dy - y)
        x, y = x + DX[way], y + DY[way]
        if KIND_OF[recalled_at(me, x, y)] == Ground.ROCK or not is_inside(me, me.x + x, me.y + y):
            return False
    return abs(dx) + abs(dy) > within


@inlined
def _diamond(row: int, dx: int, dy: int, radius: int) -> int:
    half = radius - abs(row - _MIDDLE - dy)
    return run_of(_MIDDLE + dx - half, _MIDDLE + dx + half)


@rule
def _flood(me: Creature, reached: Array, lean_x: int, lean_y: int) -> int:
    """Return the first step of a shortest way. Of equals, it is the nearest to the lean."""
    free = stack(_ROWS, np.uint64)
    grown = stack(_ROWS, np.uint64)
    west, north = me.x - _MIDDLE, me.y - _MIDDLE
    inside = run_of(me.bounds[3] - west, me.bounds[1] - west)
    reached[0] = reached[_ROWS - 1] = 0
    for row in range(_SIDE):
        rocks = row_from(me.planes[Ground.ROCK], west, north + row)
        free[row + 1] = inside & ~rocks if me.bounds[0] <= north + row <= me.bounds[2] else u64(0)
        reached[row + 1] &= free[row + 1]
    for _ in range(_LONGEST):
        best, best_lean = NO_WAY, -(1 << 30)
        for way in range(4):
            lean = DX[way] * lean_x + DY[way] * lean_y
            if reached[_MIDDLE + 1 + DY[way]] & bit(_MIDDLE + DX[way]) and lean > best_lean:
                best, best_lean = way, lean
        if best != NO_WAY:
            return best
        change = u64(0)
        for row in range(_SIDE):
            cells = reached[row + 1]
            spread = cells << u64(1) | cells >> u64(1) | reached[row] | reached[row + 2]
            grown[row] = spread & free[row + 1] & ~cells
        for row in range(_SIDE):
            reached[row + 1] |= grown[row]
            change |= grown[row]
        if not change:
            break
    return NO_WAY
