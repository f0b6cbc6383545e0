"""OpenSimplex noise at the map's cells, equal to the `opensimplex` package's to the last bit.

Where a field is sampled does not depend on the seed. So each cell's lattice vertices, offsets and
weights are tabulated once, and a world only has to pick a gradient for each vertex.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from rollyard.batch.compiler import kernel, rule
from rollyard.batch.records import Array, Float64, Record
from rollyard.envs.crafter.engine.lattice import MOST_VERTICES, surround
from rollyard.envs.crafter.engine.rules import SIZE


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

_GRADIENTS = np.array(
    [
        (sign_x * x, sign_y * y, sign_z * z, 0)
        for sign_z in (1, -1)
        for sign_y in (1, -1)
        for sign_x in (-1, 1)
        for x, y, z in ((11, 4, 4), (4, 11, 4), (4, 4, 11))
    ],
    np.float64,
)
_SPAN = 64
"""More than the fields cover of any axis of the lattice, so remainders tell vertices apart."""


class Term(Record):
    weight: Float64
    dx: Float64
    dy: Float64
    dz: Float64


class Table(NamedTuple):
    starts: Array
    """Where the terms of each field and cell begin, which is where the last one's end."""
    terms: Array
    term_vertices: Array
    vertices: Array


@cache
def tabulate() -> Table:
    points = np.empty((len(Field), SIZE, SIZE, 3))
    for field, (xs, ys, z) in SAMPLES.items():
        points[field, ..., 0], points[field, ..., 1], points[field, ..., 2] = xs[:, None], ys, z
    points = points.reshape(-1, 3)
    most = len(points) * MOST_VERTICES
    starts, term_vertices = np.zeros(len(points) + 1, np.uint32), np.empty(most, np.uint16)
    terms, vertices = np.empty(most, Term.dtype), np.empty((2**16, 3), np.uint8)
    numbers = np.full((_SPAN, _SPAN, _SPAN), -1, np.int32)
    scratch = np.empty(3), np.empty((MOST_VERTICES, 3), np.int64), np.empty((MOST_VERTICES, 3))
    count = _fill(points, Table(starts, terms, term_vertices, vertices), numbers, *scratch)
    return Table(starts, terms, term_vertices, vertices[:count])


@rule
def pick_gradients(table: Table, seed: int, order: Array, gradients: Array) -> None:
    """Shuffle 0 to 255 into `order`, and hash each vertex through it to a gradient."""
    for i in range(256):
        order[i] = i
    for _ in range(3):
        seed = _scramble(seed)
    for i in range(255, -1, -1):
        seed = _scramble(seed)
        # Reduced first, as the package adds 31 to a Python integer, which cannot overflow.
        other = (seed % (i + 1) + 31) % (i + 1)
        order[i], order[other] = order[other], order[i]
    for i in range(len(table.vertices)):
        code = order[table.vertices[i, 0]]
        code = order[np.uint8(code + table.vertices[i, 1])]
        gradients[i] = order[np.uint8(code + table.vertices[i, 2])] % len(_GRADIENTS)


@rule
def noise(table: Table, gradients: Array, field: Field, x: int, y: int) -> float:
    cell = np.uint64((field.value * SIZE + x) * SIZE + y)
    value = 0.0
    for i in range(table.starts[cell], table.starts[cell + np.uint64(1)]):
        term: Term = table.terms[i]
        slope = _GRADIENTS[gradients[table.term_vertices[i]]]
        value += term.weight * (slope[0] * term.dx + slope[1] * term.dy + slope[2] * term.dz)
    return value / 103


@rule
def _scramble(seed: int) -> int:
    return seed * 6364136223846793005 + 1442695040888963407


@kernel
def _fill(
    points: Array, table: Table, numbers: Array, inside: Array, vertices: Array, offsets: Array
) -> int:
    """Fill `table`, numbering the vertices as they are met, and return how many there are."""
    term_count = vertex_count = 0
    for cell in range(len(points)):
        for i in range(surround(points[cell], inside, vertices, offsets)):
            dx, dy, dz = offsets[i, 0], offsets[i, 1], offsets[i, 2]
            reach = 2 - dx * dx - dy * dy - dz * dz
            if reach <= 0:
                continue
            place = vertices[i, 0] % _SPAN, vertices[i, 1] % _SPAN, vertices[i, 2] % _SPAN
            if numbers[place] < 0:
                numbers[place] = vertex_count
                for axis in range(3):
                    table.vertices[vertex_count, axis] = vertices[i, axis] % 256
                vertex_count += 1
            term: Term = table.terms[term_count]
            term.weight, term.dx, term.dy, term.dz = (reach * reach) * (reach * reach), dx, dy, dz
            table.term_vertices[term_count] = numbers[place]
            term_count += 1
        table.starts[cell + 1] = term_count
    return vertex_count
