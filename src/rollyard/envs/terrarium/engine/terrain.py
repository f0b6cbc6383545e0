"""The ground: a pure function of seed and position, made a chunk at a time as it is needed."""

import math
from typing import Any

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.terrarium.engine.bits import below, mixed, share, whole
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.rules import DX, DY, FAR, REGROWTH, Ground
from rollyard.envs.terrarium.engine.state import CHUNK, MOST_SPENT, SPAN, WRAP, World

WATER_SITES, FOOD_SITES, _SHELTER_SITES, _SPECKS, _WALLS, _BOULDERS, _THICKETS, _CLIMATE = range(8)
_MARGIN = 3
"""A site keeps this far inside its square, so a cell need ask only its own."""
_ROOM = 4
_CHUNK_WRAP = SPAN // CHUNK - 1
_OASIS = 8
_NEAREST_OASIS, _FURTHEST_OASIS = 20, 28
_HALF_APART = 6
"""From the middle of an oasis to its pond, and the other way to its food."""
_CLEARING = _HALF_APART + 3


@rule
def oasis(world: World, purpose: int) -> tuple[int, int]:
    """Return the place of an oasis's pond or its food; for any other purpose, its middle."""
    me, code = world.creature, mixed(world.seed, _OASIS, 0, 0)
    distance = _NEAREST_OASIS + (_FURTHEST_OASIS - _NEAREST_OASIS) * share(code, 0)
    angle, last = math.tau * share(code, 1), world.size - 1 - _CLEARING
    x = min(max(me.home_x + round(distance * math.cos(angle)), _CLEARING), last)
    y = min(max(me.home_y + round(distance * math.sin(angle)), _CLEARING), last)
    way = below(code, 2, 4)
    offset = _HALF_APART * ((purpose == WATER_SITES) - (purpose == FOOD_SITES))
    return x + offset * DX[way], y + offset * DY[way]


@inlined
def birthplace(world: World) -> tuple[int, int]:
    """Return where an episode starts: at home, or in the middle of the oasis if there is one."""
    if PROFILES[world.profile].oasis:
        return oasis(world, whole(_OASIS))
    return world.creature.home_x, world.creature.home_y


@inlined
def site(world: World, purpose: int, gap: int, x: int, y: int) -> tuple[int, int, float]:
    """Return the middle of the one such place in this cell's square, and a random share for it."""
    if PROFILES[world.profile].oasis:
        only_x, only_y = (-FAR, -FAR) if purpose == _SHELTER_SITES else oasis(world, whole(purpose))
        return only_x, only_y, 0.0
    column, row, room = x // gap, y // gap, gap - 2 * _MARGIN
    code = mixed(world.seed, purpose, column, row)
    middle_x = column * gap + _MARGIN + below(code, 0, room)
    return middle_x, row * gap + _MARGIN + below(code, 1, room), share(code, 2)


@rule
def natural(world: World, x: int, y: int) -> int:
    """Return what a cell is when nothing has been taken from it."""
    if not (0 <= x < world.size and 0 <= y < world.size):
        return Ground.WALL.value
    profile: Any = PROFILES[world.profile]
    from_home = max(abs(x - world.creature.home_x), abs(y - world.creature.home_y))
    if from_home == 0:
        return Ground.HOME.value
    speck = mixed(world.seed, _SPECKS, x, y)

    hut_x, hut_y, hut = site(world, _SHELTER_SITES, profile.shelter_gap, x, y)
    from_hut = max(abs(x - hut_x), abs(y - hut_y))
    if from_hut <= 1 and (profile.walled_shelter or (x >= hut_x and y >= hut_y)):
        return Ground.SHELTER.value
    food_x, food_y, richness = site(world, FOOD_SITES, profile.food_gap, x, y)
    from_food, rich = (x - food_x) ** 2 + (y - food_y) ** 2, richness < profile.rich
    spread = 0 if profile.meagre else 5 if rich else 2
    if from_food <= 1 or (from_food <= spread and share(speck, 0) < 0.4):
        return Ground.RICH_FOOD.value if rich else Ground.FOOD.value
    pond_x, pond_y, breadth = site(world, WATER_SITES, profile.water_gap, x, y)
    from_pond = (x - pond_x) ** 2 + (y - pond_y) ** 2
    if from_pond <= 1 + 5 * breadth * (not profile.meagre):
        return Ground.WATER.value

    if profile.walled_shelter and from_hut == 3 and from_home > 1:
        along = abs(x - hut_x) if hut < 0.5 else abs(y - hut_y)
        return Ground.OPEN.value if along <= 1 else Ground.ROCK.value
    if profile.hot_food and from_food <= 13:
        return Ground.HOT.value
    if from_home > 2 and from_hut > 1 and from_food > 5 and _is_rock(world, speck, x, y):
        return Ground.ROCK.value
    if share(speck, 2) < profile.curios:
        return Ground.CURIO.value
    if _noise(world, _THICKETS, 4, x, y) > profile.cover:
        return Ground.COVER.value
    climate = _noise(world, _CLIMATE, 8, x, y) if min(profile.hot, profile.fog) < 1 else 0.5
    if climate > profile.hot:
        return Ground.HOT.value
    return Ground.FOG.value if 1 - climate > profile.fog else Ground.OPEN.value


@inlined
def _is_rock(world: World, speck: Any, x: int, y: int) -> bool:
    profile: Any = PROFILES[world.profile]
    if profile.oasis:
        middle_x, middle_y = oasis(world, whole(_OASIS))
        if abs(x - middle_x) + abs(y - middle_y) <= _CLEARING:
            return False
    if not profile.maze:
        return (
            share(speck, 1) < profile.stones or _noise(world, _BOULDERS, 4, x, y) > profile.boulders
        )
    # Each room opens to the north or the west, and the edges are clear, so all are joined.
    north, west = y % _ROOM == 0, x % _ROOM == 0
    if min(x, y) < _ROOM or not (north or west):
        return False
    code = mixed(world.seed, _WALLS, x // _ROOM, y // _ROOM)
    return (north and west) or (north == (share(code, 0) < 0.5) and share(code, 1) < 0.85)


@inlined
def _noise(world: World, purpose: int, period: int, x: int, y: int) -> float:
    column, row, seed = x // period, y // period, world.seed
    across, down = (x % period + 0.5) / period, (y % period + 0.5) / period
    value = 0.0
    for right in range(2):
        for low in range(2):
            weight = (across if right else 1 - across) * (down if low else 1 - down)
            value += weight * share(mixed(seed, purpose, column + right, row + low), 0)
    return value


@inlined
def _tag(column: int, row: int) -> int:
    return 1 + (column + 16) + 128 * (row + 16)


@inlined
def _holds(world: World, column: int, row: int) -> bool:
    return world.chunks[row & _CHUNK_WRAP, column & _CHUNK_WRAP] == _tag(column, row)


@inlined
def ground_at(world: World, x: int, y: int) -> int:
    if not _holds(world, x // CHUNK, y // CHUNK):
        _make(world, x // CHUNK, y // CHUNK)
    return world.ground[y & WRAP, x & WRAP]


@inlined
def glance_at(world: World, x: int, y: int) -> int:
    """Return a cell's ground without making its chunk, and so perhaps not as spent."""
    held = _holds(world, x // CHUNK, y // CHUNK)
    return world.ground[y & WRAP, x & WRAP] if held else natural(world, x, y)


@rule
def make_around(world: World, x: int, y: int, reach: int) -> None:
    for row in range((y - reach) // CHUNK, (y + reach) // CHUNK + 1):
        for column in range((x - reach) // CHUNK, (x + reach) // CHUNK + 1):
            if not _holds(world, column, row):
                _make(world, column, row)


@rule
def _make(world: World, column: int, row: int) -> None:
    world.chunks[row & _CHUNK_WRAP, column & _CHUNK_WRAP] = _tag(column, row)
    for y in range(row * CHUNK, (row + 1) * CHUNK):
        for x in range(column * CHUNK, (column + 1) * CHUNK):
            world.ground[y & WRAP, x & WRAP] = natural(world, x, y)
    for place in range(world.spent_first, world.spent_first + world.spent_count):
        spent = world.spent[place % MOST_SPENT]
        if spent.x // CHUNK == column and spent.y // CHUNK == row:
            _wither(world, spent.x + 0, spent.y + 0)


@inlined
def _wither(world: World, x: int, y: int) -> None:
    was_curio = world.ground[y & WRAP, x & WRAP] == Ground.CURIO
    world.ground[y & WRAP, x & WRAP] = Ground.DULL.value if was_curio else Ground.BARE.value


@rule
def spend(world: World, x: int, y: int) -> None:
    """Use up the bush or the curio on a cell, until it comes back."""
    spent = world.spent[(world.spent_first + world.spent_count) % MOST_SPENT]
    spent.x, spent.y, spent.tick = x, y, world.creature.tick
    world.spent_count += 1
    _wither(world, x, y)


@rule
def regrow(world: World) -> None:
    """Restore what was spent `REGROWTH` ticks ago. Under 300 are, so the list cannot fill."""
    while (
        world.spent_count and world.spent[world.spent_first].tick + REGROWTH <= world.creature.tick
    ):
        x, y = world.spent[world.spent_first].x + 0, world.spent[world.spent_first].y + 0
        if _holds(world, x // CHUNK, y // CHUNK):
            world.ground[y & WRAP, x & WRAP] = natural(world, x, y)
        world.spent_first = (world.spent_first + 1) % MOST_SPENT
        world.spent_count -= 1
