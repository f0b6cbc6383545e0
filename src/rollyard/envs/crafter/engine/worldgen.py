"""The land that a seed gives: lakes, mountains, ores and the first creatures."""

from collections.abc import Sequence
from math import exp

import numpy as np

from rollyard.batch.compiler import kernel, rule
from rollyard.batch.records import Array
from rollyard.envs.crafter.engine.noise import Field, Table, noise, pick_gradients, tabulate
from rollyard.envs.crafter.engine.rng import Rng, below, seed_first_episode, uniform
from rollyard.envs.crafter.engine.rules import CENTRE, SIZE, Kind, Material
from rollyard.envs.crafter.engine.state import Land, chunk_of
from rollyard.envs.crafter.engine.tables import WALKABLE

_FROM_CENTRE = np.sqrt(((np.indices((SIZE, SIZE)) - CENTRE) ** 2).sum(axis=0))
_CLEARING_AT_MOST = 1 / (1 + np.exp(_FROM_CENTRE - 6)) + 1e-12

_SHORE, _LAKE, _DEEP = 0.25, 0.3, 0.35
_FOOTHILL, _HILL, _PEAK = 0.15, 0.18, 0.3


def lands(seeds: Sequence[int]) -> Array:
    """An array of `Land`, one for each seed."""
    made = np.zeros(len(seeds), Land.dtype)
    for land, seed in zip(made, np.array(seeds, np.uint64), strict=True):
        generate(land, seed, tabulate())
    return made


@kernel
def generate(land: Land, seed: int, table: Table) -> None:
    """Fill `land`, which must be all zeros."""
    gradients = np.empty(len(table.vertices), np.uint8)
    order = np.empty(256, np.uint8)
    tunnels = np.empty((SIZE, SIZE), np.bool_)
    _lay_out(land, seed, table, order, gradients, tunnels)


@rule
def _lay_out(
    land: Land, seed: int, table: Table, order: Array, gradients: Array, tunnels: Array
) -> None:
    land.seed = seed
    seed_first_episode(land.rng, seed)
    pick_gradients(table, below(land.rng, 2**31 - 1), order, gradients)
    for x in range(SIZE):
        for y in range(SIZE):
            material, tunnels[x, y] = _terrain(land.rng, table, gradients, x, y)
            land.materials[x, y] = material
            land.areas[material, chunk_of(x, y)] += 1
    for x in range(SIZE):
        for y in range(SIZE):
            land.occupants[x, y] = _native(
                land.rng, land.materials[x, y], tunnels[x, y], _FROM_CENTRE[x, y]
            )


@rule
def _terrain(rng: Rng, table: Table, gradients: Array, x: int, y: int) -> tuple[Material, bool]:
    """A cell's material, and whether it lies in a tunnel."""

    def field(name: Field) -> float:
        return noise(table, gradients, name, x, y)

    water = field(Field.WATER) + 0.15 * field(Field.WATER_DETAIL) + 0.1
    height = (field(Field.MOUNTAIN) + 0.3 * field(Field.MOUNTAIN_DETAIL)) / 1.3
    clearing = 0.0
    if _margin(water, height - 0.3 * water) <= 4 * _CLEARING_AT_MOST[x, y]:
        clearing = 1 / (1 + exp(-(4 - _FROM_CENTRE[x, y] + 2 * field(Field.CLEARING))))
    water -= 2 * clearing
    height -= 4 * clearing + 0.3 * water

    if clearing > 0.5:
        return Material.GRASS, False
    if height > _FOOTHILL:
        if height > _PEAK and field(Field.CAVE) > 0.15:
            return Material.PATH, False
        if field(Field.TUNNEL_ALONG_Y) > 0.4 or field(Field.TUNNEL_ALONG_X) > 0.4:
            return Material.PATH, True
        if field(Field.COAL) > 0 and uniform(rng) > 0.85:
            return Material.COAL, False
        if field(Field.IRON) > 0.4 and uniform(rng) > 0.75:
            return Material.IRON, False
        if height > _HILL and uniform(rng) > 0.994:
            return Material.DIAMOND, False
        if height > _PEAK and field(Field.LAVA) > 0.35:
            return Material.LAVA, False
        return Material.STONE, False
    if _SHORE < water <= _DEEP and field(Field.SAND) > -0.2:
        return Material.SAND, False
    if water > _LAKE:
        return Material.WATER, False
    if field(Field.TREE) > 0 and uniform(rng) > 0.8:
        return Material.TREE, False
    return Material.GRASS, False


@rule
def _margin(water: float, height: float) -> float:
    """How far a cell is from any threshold.

    The clearing around the start shifts water and height by at most four times its own value, and
    fades fast. So most cells come out the same without it.
    """
    wet = min(abs(water - _SHORE), abs(water - _LAKE), abs(water - _DEEP))
    return min(wet, abs(height - _FOOTHILL), abs(height - _HILL), abs(height - _PEAK))


@rule
def _native(rng: Rng, material: int, in_tunnel: bool, from_centre: float) -> Kind:
    if not WALKABLE[material]:
        return Kind.NOBODY
    if from_centre > 3 and material == Material.GRASS and uniform(rng) > 0.985:
        return Kind.COW
    if from_centre > 10 and uniform(rng) > 0.993:
        return Kind.ZOMBIE
    if in_tunnel and uniform(rng) > 0.95:
        return Kind.SKELETON
    return Kind.NOBODY
