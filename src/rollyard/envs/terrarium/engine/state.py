"""One world as one record. Its size is the same whatever the size of its map."""

from typing import Annotated, NamedTuple

import numpy as np

from rollyard.batch.compiler import inlined
from rollyard.batch.records import Array, Bool, Float64, Int64, Record, UInt64
from rollyard.envs.terrarium.engine.rules import (
    INTENTS,
    KINDS,
    LARGEST_WORLD,
    LONGEST_MEMORY,
    MODES,
    OTHERS,
    Role,
)

VERSION = "terrarium 1"
"""Names the meaning of a snapshot's bytes. A change of layout is noticed without it."""

SPAN = 128
"""Terrain and memory are kept for this many cells a side about the creature, wrapping round."""
WRAP = SPAN - 1
CHUNK = 8
MOST_SPENT = 512
MOST_SIZES = 16
MOST_PROFILES = 12
"""Snapshots name the bytes of `Choices`, so this cannot grow without making old ones unusable."""
_MAP_BITS = (LARGEST_WORLD, LARGEST_WORLD // 64)


class Choices(Record):
    """The options, as compiled code reads them."""

    profile_count: Int64
    profiles: Annotated[Array, np.int64, MOST_PROFILES]
    size_count: Int64
    sizes: Annotated[Array, np.int64, MOST_SIZES]
    radius: Int64
    memory_steps: Int64
    smell: Bool
    motor: Bool
    guard: Bool
    hears: Bool
    allowed: Annotated[Array, np.uint8, INTENTS]
    directive_chance: Float64
    mode_odds: Annotated[Array, np.float64, MODES]
    """Summed up, to 1."""
    directive_scale: Float64
    social_scale: Float64
    mismatch_scale: Float64


class Settings(NamedTuple):
    choices: Array
    """Of one `Choices`."""


class Spot(Record):
    """Where something is from the creature, and how many steps off. `FAR` if it is not known."""

    dx: Int64
    dy: Int64
    distance: Int64


class Sighting(Record):
    x: Int64
    y: Int64
    tick: Int64
    known: Bool
    alert: Bool


class Seen(Spot):
    age: Int64
    alert: Bool


class Creature(Record):
    """A body, and all that it has seen, heard and smelt."""

    tick: Int64
    hour: Int64
    x: Int64
    y: Int64
    facing: Int64
    last_move: Int64
    food: Float64
    water: Float64
    energy: Float64
    temperature: Float64
    health: Float64
    heard: Int64
    """The user's directive, as the creature took it."""
    steer: Int64
    """A steering model's directive, which overrides the user's until `steer_until`."""
    steer_until: Int64
    errand: Int64
    """What the teacher would have chosen a tick ago, so that it sees a thing through."""
    whim: UInt64
    """The seed of its own small choices."""
    memory_steps: Int64
    home_x: Int64
    home_y: Int64
    bounds: Annotated[Array, np.int64, 4]
    """The last open row or column to the north, east, south and west, once a wall has shown it."""
    goal_x: Int64
    goal_y: Int64
    goal_until: Int64
    smell: Annotated[Array, np.float64, (2, 2)]
    """Of water and of food: the way that it grows stronger, times its strength."""
    nearest: Annotated[Array, Spot.dtype, KINDS]
    nearest_other: Annotated[Array, Seen.dtype, len(Role)]
    sightings: Annotated[Array, Sighting.dtype, OTHERS]
    counts: Annotated[Array, np.int64, KINDS]
    trail: Annotated[Array, np.int16, (LONGEST_MEMORY + 1, 3)]
    """x, y and the reach of sight, for each tick that is remembered."""
    planes: Annotated[Array, np.uint64, (KINDS, SPAN, SPAN // 64)]
    """`recalled` as a bit a cell for each kind. Plane 0 has every cell that is remembered."""
    recalled: Annotated[Array, np.uint8, (SPAN, SPAN)]
    seen_at: Annotated[Array, np.uint16, (SPAN, SPAN)]


class Other(Record):
    """The true state of the user, a rival or a threat."""

    present: Bool
    x: Int64
    y: Int64
    post_x: Int64
    post_y: Int64
    chase: Int64
    """The ticks for which a threat has been chasing."""
    calm_until: Int64
    busy_until: Int64


class Spent(Record):
    """A bush or a curio that was used up, and when."""

    x: Annotated[int, np.int16]
    y: Annotated[int, np.int16]
    tick: Annotated[int, np.int32]


class World(Record):
    """The whole truth of one world, of which `creature` is the part that the creature knows."""

    seed: UInt64
    profile: Int64
    size: Int64
    cause: Int64
    visited_count: Int64
    known_count: Int64
    guarded_ticks: Int64
    curios: Int64
    asked: Int64
    """The user's directive, which is the one that pays."""
    asked_until: Int64
    planned_at: Int64
    """If above 0, the tick at which the user gives `planned`, and is heard as `planned_heard`."""
    planned: Int64
    planned_heard: Int64
    parts: Annotated[Array, np.float64, 3]
    """The last reward, as `reward.PARTS`."""
    outcomes: Annotated[Array, np.float64, MODES]
    """For each mode, its outcome summed over the ticks since `planned_at`."""
    others: Annotated[Array, Other.dtype, OTHERS]
    spent_first: Int64
    spent_count: Int64
    creature: Creature
    chunks: Annotated[Array, np.int16, (SPAN // CHUNK, SPAN // CHUNK)]
    """Which part of the map each part of `ground` holds, or 0."""
    ground: Annotated[Array, np.uint8, (SPAN, SPAN)]
    spent: Annotated[Array, Spent.dtype, MOST_SPENT]
    """Bushes and curios that have yet to come back, oldest first."""
    visited: Annotated[Array, np.uint64, _MAP_BITS]
    known: Annotated[Array, np.uint64, _MAP_BITS]


@inlined
def directive_of(me: Creature) -> int:
    return me.steer if me.tick < me.steer_until else me.heard


@inlined
def recalled_at(me: Creature, dx: int, dy: int) -> int:
    return me.recalled[(me.y + dy) & WRAP, (me.x + dx) & WRAP]


@inlined
def is_in_sight(me: Creature, x: int, y: int) -> bool:
    near = max(abs(x - me.x), abs(y - me.y)) < SPAN // 2
    seen = me.seen_at[y & WRAP, x & WRAP] == me.tick & 0xFFFF
    return near and seen and me.recalled[y & WRAP, x & WRAP] != 0
