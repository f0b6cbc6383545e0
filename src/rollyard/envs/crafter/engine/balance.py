"""Creatures come and go, so that each chunk keeps a number that suits its ground and the hour."""

from typing import NamedTuple

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.crafter.engine.rng import below, uniform
from rollyard.envs.crafter.engine.rules import SIZE, Kind, Material
from rollyard.envs.crafter.engine.state import (
    CHUNK,
    CHUNKS_ACROSS,
    Creature,
    World,
    chunk_of,
    daylight,
    distance_to_player,
    material_of,
    occupant_at,
    remove,
    spawn,
)


class Species(NamedTuple):
    kind: int
    habitat: int
    least_area: int
    spawn_chance: float
    spawn_distance: int
    despawn_chance: float
    despawn_distance: int


_ZOMBIES = Species(Kind.ZOMBIE.value, Material.GRASS.value, 50, 0.3, 6, 0.4, 0)
_SKELETONS = Species(Kind.SKELETON.value, Material.PATH.value, 6, 0.1, 7, 0.1, 7)
_COWS = Species(Kind.COW.value, Material.GRASS.value, 30, 0.01, 5, 0.1, 5)


@rule
def balance(world: World) -> None:
    """Spawn or remove zombies, skeletons and cows, in each chunk that has been touched."""
    light = daylight(world)
    zombies, cows = int(3.5 - 3 * light), int(1.5 + light)
    for i in range(world.touched_count):
        _adjust(world, world.touched[i], _ZOMBIES, zombies, zombies)
        _adjust(world, world.touched[i], _SKELETONS, 1, 2)
        _adjust(world, world.touched[i], _COWS, 1, cows)


@inlined
def _adjust(world: World, chunk: int, species: Species, fewest: int, most: int) -> None:
    count, area = world.census[species.kind, chunk], world.areas[species.habitat, chunk]
    if count < fewest and area >= species.least_area:
        if uniform(world.rng) < species.spawn_chance:
            _spawn(world, chunk, species, below(world.rng, area))
    elif count > most and uniform(world.rng) < species.despawn_chance:
        _despawn(world, chunk, species, below(world.rng, count))


@rule
def _spawn(world: World, chunk: int, species: Species, skip: int) -> None:
    """Add a creature to the chunk's habitat, on the cell that comes after `skip` others."""
    left, top = chunk // CHUNKS_ACROSS * CHUNK, chunk % CHUNKS_ACROSS * CHUNK
    for x in range(left, min(left + CHUNK, SIZE)):
        for y in range(top, min(top + CHUNK, SIZE)):
            skip -= material_of(world.cells[x, y]) == species.habitat
            if skip < 0:
                is_away = distance_to_player(world, x, y) >= species.spawn_distance
                if is_away and occupant_at(world, x, y) == Kind.NOBODY:
                    spawn(world, species.kind, x, y)
                return


@rule
def _despawn(world: World, chunk: int, species: Species, skip: int) -> None:
    """Remove the chunk's creature that has `skip` older ones of its species."""
    for i in range(world.creature_count):
        creature: Creature = world.creatures[i]
        skip -= creature.kind == species.kind and chunk_of(creature.x, creature.y) == chunk
        if skip < 0:
            if distance_to_player(world, creature.x, creature.y) >= species.despawn_distance:
                remove(world, creature)
            return
