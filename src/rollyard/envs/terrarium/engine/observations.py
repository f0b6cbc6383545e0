"""What a network is given. All of it comes from the creature alone."""

import math
from typing import Any

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array
from rollyard.envs.terrarium.engine.bits import row_from, u64
from rollyard.envs.terrarium.engine.body import pressure
from rollyard.envs.terrarium.engine.rules import (
    DAY,
    DX,
    DY,
    FAR,
    KIND_OF,
    KINDS,
    MODES,
    NIGHTFALL,
    OTHERS,
    ROLES,
    Ground,
    Mode,
    Move,
    Role,
    names,
)
from rollyard.envs.terrarium.engine.state import Creature, directive_of, is_in_sight, recalled_at

_WAYS = ("north", "east", "south", "west")
_BEARING = ("known", "east", "south", "nearness", "at_hand")
SCALARS = (
    *("food", "water", "energy", "temperature", "health", "pressure"),
    *("hour_sine", "hour_cosine", "night", "resting", "hiding"),
    *(f"facing_{way}" for way in _WAYS),
    *(f"directive_{mode}" for mode in names(Mode)[1:]),
    *(f"{what}_smell_{way}" for what in ("water", "food") for way in ("east", "south")),
    *(f"home_{part}" for part in _BEARING),
)
VECTOR = (
    *SCALARS,
    *(f"{kind}_{part}" for kind in names(Ground)[1 : Ground.FOG] for part in _BEARING),
    *(f"{role}_{part}" for role in names(Role) for part in (*_BEARING, "freshness")),
    "threat_alert",
    *(f"blocked_{way}" for way in _WAYS),
)
LOCAL = ("in_sight", *names(Ground)[1:KINDS], *names(Role))
MEMORY = ("known", *names(Ground)[1 : Ground.FOG])
MEMORY_SIDE, _BLOCK = 16, 4
_SCALAR_COUNT = len(SCALARS)
_CLOCK = np.array([(math.sin(at), math.cos(at)) for at in np.arange(DAY) * math.tau / DAY])


@rule
def write_scalars(me: Creature, out: Array) -> None:
    out[0], out[1], out[2] = me.food, me.water, me.energy
    out[3], out[4], out[5] = 2 * me.temperature - 1, me.health, pressure(me)
    out[6], out[7], out[8] = _CLOCK[me.hour, 0], _CLOCK[me.hour, 1], me.hour >= NIGHTFALL
    out[9], out[10] = me.last_move == Move.REST, me.last_move == Move.HIDE
    for way in range(4):
        out[11 + way] = me.facing == way
        out[14 + MODES + way] = me.smell[way // 2, way % 2]
    for mode in range(1, MODES):
        out[14 + mode] = directive_of(me) == mode
    dx, dy = me.home_x - me.x, me.home_y - me.y
    _write_bearing(out, 18 + MODES, dx, dy, abs(dx) + abs(dy))


@rule
def write_vector(me: Creature, out: Array) -> None:
    write_scalars(me, out)
    at = _SCALAR_COUNT
    for kind in range(1, Ground.FOG.value):
        spot = me.nearest[kind]
        at = _write_bearing(out, at, spot.dx, spot.dy, spot.distance)
    for seen in me.nearest_other:
        at = _write_bearing(out, at, seen.dx, seen.dy, seen.distance) + 1
        out[at - 1] = (seen.distance < FAR) * 3 / (3 + seen.age)
    out[at] = me.nearest_other[Role.THREAT].alert
    for way in range(4):
        out[at + 1 + way] = KIND_OF[recalled_at(me, DX[way], DY[way])] == Ground.ROCK


@inlined
def _write_bearing(out: Array, at: int, dx: int, dy: int, distance: int) -> int:
    known, scale = distance < FAR, 1 / max(distance, 1)
    out[at], out[at + 1], out[at + 2] = known, dx * scale, dy * scale
    out[at + 3], out[at + 4] = known * 6 / (6 + distance), max(1 - distance / 2, 0)
    return at + 5


@rule
def write_local(me: Creature, out: Any) -> None:
    """Write the cells within `radius` that are in sight now, by channel, row and column."""
    radius = out.shape[1] // 2
    out[:] = 0
    for row in range(out.shape[1]):
        for column in range(out.shape[2]):
            if is_in_sight(me, me.x + column - radius, me.y + row - radius):
                out[0, row, column] = 1
                out[KIND_OF[recalled_at(me, column - radius, row - radius)], row, column] = 1
    for who in range(OTHERS):
        seen = me.sightings[who]
        row, column = seen.y - me.y + radius, seen.x - me.x + radius
        if (
            seen.known
            and seen.tick == me.tick
            and 0 <= min(row, column) <= max(row, column) <= 2 * radius
        ):
            out[KINDS + ROLES[who], row, column] = 1


@rule
def write_memory(me: Creature, out: Any) -> None:
    """Write whether each 4×4 block of the 64×64 cells about the creature holds each kind."""
    west, north = me.x - 32, me.y - 32
    for kind in range(out.shape[0]):
        for row in range(MEMORY_SIDE):
            cells = u64(0)
            for y in range(north + _BLOCK * row, north + _BLOCK * (row + 1)):
                cells |= row_from(me.planes[kind], west, y)
            for column in range(MEMORY_SIDE):
                out[kind, row, column] = cells >> u64(_BLOCK * column) & u64(15) != 0
