"""The land that a seed gives: lakes, mountains, ores and the first creatures."""

from collections.abc import Sequence
from math import exp

import numpy as np

from rollyard.batch.compiler import inlined, kernel, rule
from rollyard.batch.records import Array
from rollyard.envs.crafter.engine.noise import (
    TOLERANCE,
    Field,
    Noise,
    estimate,
    exact,
    exceeds,
    seed_noise,
)
from rollyard.envs.crafter.engine.rng import Rng, below, seed_first_episode, uniform
from rollyard.envs.crafter.engine.rules import CENTRE, SIZE, Kind, Material
from rollyard.envs.crafter.engine.state import Land, cell_of, chunk_of
from rollyard.envs.crafter.engine.tables import WALKABLE

_SHORE, _LAKE, _DEEP = 0.25, 0.3, 0.35
_FOOTHILL, _HILL, _PEAK = 0.15, 0.18, 0.3
_FROM_CENTRE = np.sqrt(((np.indices((SIZE, SIZE)) - CENTRE) ** 2).sum(axis=0))

_CLEARING_RADIUS = 16
"""Beyond this, the clearing around the start is under half of `TOLERANCE`."""
_CLOSE_CALL = 4 * TOLERANCE
"""More than the estimates' errors can add up to, in water, height or clearing."""
_NOISE = Noise.dtype


def lands(seeds: Sequence[int]) -> Array:
    """Return an array of `Land`, one for each seed."""
    made: Array = np.zeros(len(seeds), Land.dtype)
    for land, seed in zip(made, np.array(seeds, np.uint64), strict=True):
        generate(land, seed)
    return made


@kernel
def generate(land: Land, seed: int) -> None:
    """Fill `land`, which must be all zeros."""
    noise, tunnels = np.empty(1, _NOISE), np.empty((SIZE, SIZE), np.bool_)
    _lay_out(land, seed, noise, tunnels)


@rule
def _lay_out(land: Land, seed: int, noise: Array, tunnels: Array) -> None:
    land.seed = seed
    seed_first_episode(land.rng, seed)
    seed_noise(noise[0], below(land.rng, 2**31 - 1))
    for x in range(SIZE):
        for y in range(SIZE):
            material, tunnels[x, y] = _terrain(land.rng, noise[0], x, y)
            land.cells[x, y] = material
            land.areas[material, chunk_of(x, y)] += 1
    for x in range(SIZE):
        for y in range(SIZE):
            native = _native(land.rng, land.cells[x, y], tunnels[x, y], _FROM_CENTRE[x, y])
            land.cells[x, y] = cell_of(land.cells[x, y], native.value)


@inlined
def _terrain(rng: Rng, noise: Noise, x: int, y: int) -> tuple[Material, bool]:
    """Return a cell's material, and whether it lies in a tunnel."""
    clearing, water, height = _estimated_relief(noise, x, y)
    if _margin(clearing, water, height) <= _CLOSE_CALL:
        clearing, water, height = _exact_relief(noise, x, y)
    if clearing > 0.5:
        return Material.GRASS, False
    if height > _FOOTHILL:
        return _mountain(rng, noise, x, y, height)
    if _SHORE < water <= _DEEP and exceeds(noise, Field.SAND, x, y, -0.2):
        return Material.SAND, False
    if water > _LAKE:
        return Material.WATER, False
    if exceeds(noise, Field.TREE, x, y, 0.0) and uniform(rng) > 0.8:
        return Material.TREE, False
    return Material.GRASS, False


@inlined
def _mountain(rng: Rng, noise: Noise, x: int, y: int, height: float) -> tuple[Material, bool]:
    if height > _PEAK and exceeds(noise, Field.CAVE, x, y, 0.15):
        return Material.PATH, False
    if exceeds(noise, Field.TUNNEL_ALONG_Y, x, y, 0.4):
        return Material.PATH, True
    if exceeds(noise, Field.TUNNEL_ALONG_X, x, y, 0.4):
        return Material.PATH, True
    if exceeds(noise, Field.COAL, x, y, 0.0) and uniform(rng) > 0.85:
        return Material.COAL, False
    if exceeds(noise, Field.IRON, x, y, 0.4) and uniform(rng) > 0.75:
        return Material.IRON, False
    if height > _HILL and uniform(rng) > 0.994:
        return Material.DIAMOND, False
    if height > _PEAK and exceeds(noise, Field.LAVA, x, y, 0.35):
        return Material.LAVA, False
    return Material.STONE, False


@inlined
def _estimated_relief(noise: Noise, x: int, y: int) -> tuple[float, float, float]:
    is_central = _FROM_CENTRE[x, y] < _CLEARING_RADIUS
    return _relief(
        _clearing(x, y, estimate(noise, Field.CLEARING, x, y)) if is_central else 0.0,
        estimate(noise, Field.WATER, x, y),
        estimate(noise, Field.WATER_DETAIL, x, y),
        estimate(noise, Field.MOUNTAIN, x, y),
        estimate(noise, Field.MOUNTAIN_DETAIL, x, y),
    )


@rule
def _exact_relief(noise: Noise, x: int, y: int) -> tuple[float, float, float]:
    return _relief(
        _clearing(x, y, exact(noise, Field.CLEARING, x, y)),
        exact(noise, Field.WATER, x, y),
        exact(noise, Field.WATER_DETAIL, x, y),
        exact(noise, Field.MOUNTAIN, x, y),
        exact(noise, Field.MOUNTAIN_DETAIL, x, y),
    )


@inlined
def _clearing(x: int, y: int, roughness: float) -> float:
    return 1 / (1 + exp(-(4 - _FROM_CENTRE[x, y] + 2 * roughness)))


@inlined
def _relief(
    clearing: float, water: float, water_detail: float, mountain: float, mountain_detail: float
) -> tuple[float, float, float]:
    """Return a cell's clearing, water and height."""
    water = water + 0.15 * water_detail + 0.1 - 2 * clearing
    height = (mountain + 0.3 * mountain_detail) / 1.3 - (4 * clearing + 0.3 * water)
    return clearing, water, height


@inlined
def _margin(clearing: float, water: float, height: float) -> float:
    """Return how far a cell is from any threshold."""
    wet = min(abs(water - _SHORE), abs(water - _LAKE), abs(water - _DEEP))
    high = min(abs(height - _FOOTHILL), abs(height - _HILL), abs(height - _PEAK))
    return min(abs(clearing - 0.5), wet, high)


@inlined
def _native(rng: Rng, material: int, in_tunnel: bool, from_centre: float) -> Kind:
    """Return the creature that starts on a cell, which is usually nobody."""
    if not WALKABLE[material]:
        return Kind.NOBODY
    if from_centre > 3 and material == Material.GRASS and uniform(rng) > 0.985:
        return Kind.COW
    if from_centre > 10 and uniform(rng) > 0.993:
        return Kind.ZOMBIE
    if in_tunnel and uniform(rng) > 0.95:
        return Kind.SKELETON
    return Kind.NOBODY
