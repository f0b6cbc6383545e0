"""OpenSimplex noise at the map's cells: a quick estimate, and the exact value for close calls.

The estimate adds each lattice vertex in range to a whole block of cells at once, which vectorises,
and a block is only filled when one of its cells is asked for. The exact value equals the
`opensimplex` package's to the last bit.
"""

from enum import IntEnum
from typing import Annotated

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array, Record
from rollyard.envs.crafter.engine.lattice import MOST_VERTICES, SQUISH, near_boxes, surround
from rollyard.envs.crafter.engine.rules import SIZE

TOLERANCE = 2e-4
"""No estimate is further than this from the exact value, which leaves out a few faint vertices."""


class Field(IntEnum):
    CLEARING = 0
    WATER = 1
    WATER_DETAIL = 2
    MOUNTAIN = 3
    MOUNTAIN_DETAIL = 4
    CAVE = 5
    TUNNEL_ALONG_X = 6
    TUNNEL_ALONG_Y = 7
    COAL = 8
    IRON = 9
    LAVA = 10
    SAND = 11
    TREE = 12


_CELLS = np.arange(SIZE)
SAMPLES = {
    Field.CLEARING: (_CELLS / 3, _CELLS / 3, 8),
    Field.WATER: (_CELLS / 15, _CELLS / 15, 3),
    Field.WATER_DETAIL: (_CELLS / 5, _CELLS / 5, 3),
    Field.MOUNTAIN: (_CELLS / 15, _CELLS / 15, 0),
    Field.MOUNTAIN_DETAIL: (_CELLS / 5, _CELLS / 5, 0),
    Field.CAVE: (_CELLS / 7, _CELLS / 7, 6),
    Field.TUNNEL_ALONG_X: (_CELLS / 5 / 3, 2 * _CELLS / 3, 7),
    Field.TUNNEL_ALONG_Y: (2 * _CELLS / 3, _CELLS / 5 / 3, 7),
    Field.COAL: (_CELLS / 8, _CELLS / 8, 1),
    Field.IRON: (_CELLS / 6, _CELLS / 6, 2),
    Field.LAVA: (_CELLS / 5, _CELLS / 5, 6),
    Field.SAND: (_CELLS / 9, _CELLS / 9, 4),
    Field.TREE: (_CELLS / 7, _CELLS / 7, 5),
}
"""A field's x in each column of the map, its y in each row, and its z."""
_XS, _YS, _ZS = (np.array(axis, np.float64) for axis in zip(*SAMPLES.values(), strict=True))

_WIDE, _TALL = 4, 8
_BLOCK = _WIDE * _TALL
_BLOCKS_DOWN = SIZE // _TALL
_BLOCKS = len(Field) * SIZE * SIZE // _BLOCK
_STARTS, _VERTICES = near_boxes(
    _XS.reshape(len(Field), -1, _WIDE), _YS.reshape(len(Field), -1, _TALL), _ZS
)

_GRADIENTS = np.array(
    [
        (sign_x * x, sign_y * y, sign_z * z)
        for sign_z in (1, -1)
        for sign_y in (1, -1)
        for sign_x in (-1, 1)
        for x, y, z in ((11, 4, 4), (4, 11, 4), (4, 4, 11))
    ],
    np.float64,
)[np.arange(256) % 24]
_SCALE = 103


class Noise(Record):
    """All the fields of one seed, and room to work in."""

    xs: Annotated[Array, np.float64, _BLOCK]
    ys: Annotated[Array, np.float64, _BLOCK]
    sums: Annotated[Array, np.float64, _BLOCK]
    estimates: Annotated[Array, np.float64, (_BLOCKS, _BLOCK)]
    is_filled: Annotated[Array, np.uint8, _BLOCKS]
    order: Annotated[Array, np.uint8, 256]
    vertices: Annotated[Array, np.int64, (MOST_VERTICES, 3)]
    offsets: Annotated[Array, np.float64, (MOST_VERTICES, 3)]


@rule
def seed_noise(noise: Noise, seed: int) -> None:
    for block in range(_BLOCKS):
        noise.is_filled[block] = False
    order = noise.order
    for i in range(256):
        order[i] = i
    for _ in range(3):
        seed = _scramble(seed)
    for i in range(255, -1, -1):
        seed = _scramble(seed)
        # Reduced first, as the package adds 31 to a Python integer, which cannot overflow.
        other = (seed % (i + 1) + 31) % (i + 1)
        order[i], order[other] = order[other], order[i]


@inlined
def exceeds(noise: Noise, field: Field, x: int, y: int, threshold: float) -> bool:
    """Return whether the exact value is above `threshold`."""
    value = estimate(noise, field, x, y)
    if abs(value - threshold) <= TOLERANCE:
        value = exact(noise, field, x, y)
    return value > threshold


@inlined
def estimate(noise: Noise, field: Field, x: int, y: int) -> float:
    block = (field.value * SIZE + x) // _WIDE * _BLOCKS_DOWN + y // _TALL
    if not noise.is_filled[block]:
        _fill(noise, block, field, x - x % _WIDE, y - y % _TALL)
    value: float = noise.estimates[block, x % _WIDE * _TALL + y % _TALL]
    return value


@rule
def exact(noise: Noise, field: Field, x: int, y: int) -> float:
    point = _XS[field, x], _YS[field, y], _ZS[field]
    value = 0.0
    for i in range(surround(point, noise.vertices, noise.offsets)):
        dx, dy, dz = noise.offsets[i, 0], noise.offsets[i, 1], noise.offsets[i, 2]
        gx, gy, gz = _gradient(noise, noise.vertices[i])
        value += _fade(2 - dx * dx - dy * dy - dz * dz) * (gx * dx + gy * dy + gz * dz)
    return value / _SCALE


@rule
def _fill(noise: Noise, block: int, field: Field, left: int, top: int) -> None:
    for x in range(_WIDE):
        for y in range(_TALL):
            cell = x * _TALL + y
            noise.xs[cell], noise.ys[cell] = _XS[field, left + x], _YS[field, top + y]
            noise.sums[cell] = 0
    for i in range(_STARTS[block], _STARTS[block + 1]):
        vertex = _VERTICES[i]
        gx, gy, gz = _gradient(noise, vertex)
        squish = (vertex[0] + vertex[1] + vertex[2]) * SQUISH
        vx, vy, dz = vertex[0] + squish, vertex[1] + squish, _ZS[field] - vertex[2] - squish
        for cell in range(_BLOCK):
            dx, dy = noise.xs[cell] - vx, noise.ys[cell] - vy
            fade = _fade(2 - dz * dz - dx * dx - dy * dy)
            noise.sums[cell] += fade * (gz * dz + gx * dx + gy * dy)
    for cell in range(_BLOCK):
        noise.estimates[block, cell] = noise.sums[cell] * (1 / _SCALE)
    noise.is_filled[block] = True


@inlined
def _gradient(noise: Noise, vertex: Array) -> tuple[float, float, float]:
    code = noise.order[np.uint8(vertex[0])]
    code = noise.order[np.uint8(code + vertex[1])]
    code = noise.order[np.uint8(code + vertex[2])]
    return _GRADIENTS[code, 0], _GRADIENTS[code, 1], _GRADIENTS[code, 2]


@inlined
def _fade(reach: float) -> float:
    reach = reach if reach > 0 else 0.0
    return (reach * reach) * (reach * reach)


@inlined
def _scramble(seed: int) -> int:
    return seed * 6364136223846793005 + 1442695040888963407
