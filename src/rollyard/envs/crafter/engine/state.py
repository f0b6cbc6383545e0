"""One world as one record, and the moves that keep its parts in step. Maps are indexed [x, y]."""

from typing import Annotated, Any

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array, Bool, Int8, Int16, Int64, Record, UInt64
from rollyard.envs.crafter.engine.rng import Rng
from rollyard.envs.crafter.engine.rules import (
    ACTIVE_WITHIN,
    DAY,
    SIZE,
    Achievement,
    Item,
    Kind,
    Material,
)
from rollyard.envs.crafter.engine.tables import DAYLIGHT, HEALTH, ITEMS

VERSION = "crafter 1"
"""Names the meaning of a snapshot's bytes. A change of layout is noticed without it."""

CHUNK = 12
CHUNKS_ACROSS = -(-SIZE // CHUNK)
CHUNKS = CHUNKS_ACROSS**2
CHUNK_OF = np.fromfunction(
    lambda x, y: x // CHUNK * CHUNKS_ACROSS + y // CHUNK, (SIZE, SIZE), dtype=np.uint8
)
ACHIEVEMENTS = len(Achievement)

CAPACITY = SIZE * SIZE + 256
"""A step starts with at most one creature a cell, and its dead keep their places to its end. It
adds at most a plant, an arrow from each of the 60 cells in range, and three creatures a chunk."""
_ACTIVE_CELLS = 2 * ACTIVE_WITHIN * (ACTIVE_WITHIN + 1) + 1


class Creature(Record):
    kind: Int8
    x: Int8
    y: Int8
    health: Int8
    timer: Int16
    """A zombie's or a skeleton's wait before it attacks again, or a plant's age."""


class Player(Record):
    x: Int8
    y: Int8
    facing: Int8
    sleeping: Bool
    hunger: Int8
    """Like `thirst` and `recovery`, in half steps, as sleep halves the pace."""
    thirst: Int8
    fatigue: Int8
    recovery: Int8
    last_health: Int8
    outcome: Int8
    last_harm: Int8
    has_unlocked: Bool
    """Whether this step brought an achievement for the first time."""
    inventory: Annotated[Array, np.int8, ITEMS]
    achievements: Annotated[Array, np.int32, ACHIEVEMENTS]


class Land(Record):
    """All that the generation of a world decides."""

    seed: UInt64
    cells: Annotated[Array, np.uint8, (SIZE, SIZE)]
    """A `Material` and a `Kind` in each byte, as a batch's speed is set by the memory it reads."""
    areas: Annotated[Array, np.uint8, (len(Material), CHUNKS)]
    """How many cells of each material a chunk has."""
    rng: Rng


class World(Land):
    """One world's whole state: its land, its player and its creatures."""

    steps: Int64
    player: Player
    has_dead: Bool
    creature_count: Int16
    touched_count: Int8
    touched: Annotated[Array, np.int8, CHUNKS]
    """The chunks that anyone has stood in, in order of first touch."""
    is_touched: Annotated[Array, np.uint8, CHUNKS]
    census: Annotated[Array, np.uint8, (len(Kind), CHUNKS)]
    active: Annotated[Array, np.uint16, _ACTIVE_CELLS]
    """Room to list the creatures that act in a step."""
    creatures: Annotated[Array, Creature.dtype, CAPACITY]
    """In order of creation, which is the order in which they act."""


@inlined
def daylight(world: World) -> float:
    light: float = DAYLIGHT[world.steps % DAY]
    return light


@inlined
def is_inside(x: int, y: int) -> bool:
    return 0 <= x < SIZE and 0 <= y < SIZE


@inlined
def cell_of(material: int, occupant: int) -> int:
    return material + 16 * occupant


@inlined
def material_of(cell: Any) -> Any:
    """Return the material of one cell; or, outside compiled code, of an array of them."""
    return np.int64(cell) & 15


@inlined
def occupant_of(cell: Any) -> Any:
    return np.int64(cell) >> 4


@inlined
def cell_at(world: World, x: int, y: int) -> int:
    """Return a cell's byte. Off the map, that is `Material.OUTSIDE` with `Kind.NOBODY` on it."""
    return world.cells[x, y] if is_inside(x, y) else 0


@inlined
def material_at(world: World, x: int, y: int) -> int:
    material: int = material_of(cell_at(world, x, y))
    return material


@inlined
def occupant_at(world: World, x: int, y: int) -> int:
    kind: int = occupant_of(cell_at(world, x, y))
    return kind


@inlined
def is_free(world: World, x: int, y: int, grounds: Array) -> bool:
    cell = cell_at(world, x, y)
    return bool(grounds[material_of(cell)] & (occupant_of(cell) == Kind.NOBODY))


@inlined
def distance_to_player(world: World, x: int, y: int) -> int:
    return abs(x - world.player.x) + abs(y - world.player.y)


@inlined
def chunk_of(x: int, y: int) -> int:
    chunk: int = CHUNK_OF[x, y]
    return chunk


@rule
def set_material(world: World, x: int, y: int, material: int) -> None:
    world.areas[material_at(world, x, y), chunk_of(x, y)] -= 1
    world.areas[material, chunk_of(x, y)] += 1
    world.cells[x, y] = cell_of(material, occupant_at(world, x, y))


@inlined
def enter(world: World, kind: int, x: int, y: int) -> None:
    chunk = chunk_of(x, y)
    world.cells[x, y] = cell_of(material_of(world.cells[x, y]), kind)
    world.census[kind, chunk] += 1
    if not world.is_touched[chunk]:
        world.is_touched[chunk] = True
        world.touched[world.touched_count] = chunk
        world.touched_count += 1


@inlined
def leave(world: World, x: int, y: int) -> None:
    world.census[occupant_of(world.cells[x, y]), chunk_of(x, y)] -= 1
    world.cells[x, y] = material_of(world.cells[x, y])


@rule
def spawn(world: World, kind: int, x: int, y: int) -> None:
    creature: Creature = world.creatures[world.creature_count]
    world.creature_count += 1
    creature.kind, creature.x, creature.y = kind, x, y
    creature.health, creature.timer = HEALTH[kind], 0
    enter(world, kind, x, y)


@rule
def change_kind(world: World, creature: Creature, kind: int) -> None:
    leave(world, creature.x, creature.y)
    creature.kind = kind
    enter(world, creature.kind, creature.x, creature.y)


@rule
def remove(world: World, creature: Creature) -> None:
    leave(world, creature.x, creature.y)
    creature.kind = Kind.NOBODY
    world.has_dead = True


@rule
def compact_creatures(world: World) -> None:
    """Drop the removed creatures from the list, and keep the order of the rest."""
    living = 0
    for i in range(world.creature_count):
        if world.creatures[i].kind != Kind.NOBODY:
            world.creatures[living] = world.creatures[i]
            living += 1
    world.creature_count = living
    world.has_dead = False


@rule
def wound(world: World, x: int, y: int, damage: int) -> Creature:
    """Take health from the creature that stands on a cell. It dies on its own turn."""
    i = 0
    while not _stands_at(world.creatures[i], x, y):
        i += 1
    creature: Creature = world.creatures[i]
    creature.health = max(0, creature.health - damage)
    return creature


@rule
def hurt(player: Player, damage: int, harm: int) -> None:
    if player.inventory[Item.HEALTH] > 0:
        player.last_harm = harm
    player.inventory[Item.HEALTH] = max(0, player.inventory[Item.HEALTH] - damage)


@inlined
def _stands_at(creature: Creature, x: int, y: int) -> bool:
    return creature.x == x and creature.y == y and creature.kind != Kind.NOBODY
