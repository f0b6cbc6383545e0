"""Which vertices of OpenSimplex's three-dimensional lattice reach a point, and from where.

A vertex reaches as far as the root of two. The algorithm sums over the vertices of the tetrahedron
or octahedron that holds the point, and two more. Those two are chosen by rules of thumb that now
and then miss a vertex in range, so no test of distance can stand in for them.
"""

from math import floor

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array

MOST_VERTICES = 8
_STRETCH = -1 / 6
SQUISH = 1 / 3
_LOWER = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
_UPPER = np.array([(1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 1)])
_MIDDLE = np.concatenate([_LOWER[1:], _UPPER[:3]])


Point = tuple[float, float, float]


def near_boxes(xs: Array, ys: Array, zs: Array) -> tuple[Array, Array]:
    """Return the vertices in range of each box of points, and where each box's start.

    Plane `p` lies at `zs[p]`, and has a box for each pair of `xs[p, a]` and `ys[p, b]`.
    """
    counts, found = [], []
    for across, down, z in zip(xs, ys, zs, strict=True):
        # In thirds of a unit, vertex v lies at 3 * v + sum(v). This finds the points of that form.
        ends = (across.min(), across.max()), (down.min(), down.max()), (z, z)
        x, y, z = np.ix_(*(np.arange(int(3 * low) - 4, int(3 * high) + 6) for low, high in ends))
        a, b, c = np.nonzero(((x - z) % 3 == 0) & ((y - z) % 3 == 0) & ((x + y - 5 * z) % 18 == 0))
        thirds = np.stack([x.ravel()[a], y.ravel()[b], z.ravel()[c]], axis=1)
        gap_x, gap_y = _gaps(across, thirds[:, 0] / 3), _gaps(down, thirds[:, 1] / 3)
        left = 2 - (thirds[:, 2] / 3 - ends[2][0]) ** 2
        in_range = (gap_y**2 < (left - gap_x**2)[:, None]).reshape(-1, len(thirds))
        vertices = (thirds - thirds.sum(axis=1, keepdims=True) // 6) // 3
        counts.append(in_range.sum(axis=1))
        found.append(vertices[np.flatnonzero(in_range) % len(thirds)])
    starts = np.concatenate([[0], *counts]).cumsum()
    return starts.astype(np.uint16), np.concatenate(found).astype(np.int8)


def _gaps(spans: Array, places: Array) -> Array:
    gaps: Array = np.maximum(0, np.maximum(spans[:, :1] - places, places - spans[:, -1:]))
    return gaps


@rule
def surround(point: Point, vertices: Array, offsets: Array) -> int:
    """Fill in the vertices of a point and its offsets from them, and return their number.

    The order of the vertices and of every operation is the `opensimplex` package's. Its noise is
    often zero but for rounding, and the world's trees and coal depend on the sign.
    """
    stretch = (point[0] + point[1] + point[2]) * _STRETCH
    corner = (floor(point[0] + stretch), floor(point[1] + stretch), floor(point[2] + stretch))
    inside = (
        point[0] + stretch - corner[0],
        point[1] + stretch - corner[1],
        point[2] + stretch - corner[2],
    )
    depth = inside[0] + inside[1] + inside[2]
    late_axis, late = 1, 0
    if depth <= 1:
        count = _copy(_LOWER, vertices) + 2
        _beyond_tetrahedron(inside[0], inside[1], inside[2], 1 - depth, vertices[4], vertices[5])
    elif depth >= 2:
        count = _copy(_UPPER, vertices) + 2
        _beyond_tetrahedron(-inside[0], -inside[1], -inside[2], depth - 3, vertices[4], vertices[5])
        for axis in range(3):
            vertices[4, axis], vertices[5, axis] = 1 - vertices[4, axis], 1 - vertices[5, axis]
        late = 1
    else:
        count = _copy(_MIDDLE, vertices) + 2
        late_axis, late = _beyond_octahedron(inside, vertices[6], vertices[7])
    corner_squish = (corner[0] + corner[1] + corner[2]) * SQUISH
    for i in range(count):
        layer = vertices[i, 0] + vertices[i, 1] + vertices[i, 2]
        for axis in range(3):
            steps = vertices[i, axis]
            # For a few far vertices, the package subtracts part of the way after the squish.
            after = late if axis == late_axis and steps == 2 and layer + late == 4 else 0
            offset = point[axis] - (corner[axis] + corner_squish)
            offsets[i, axis] = offset - (steps - after) - layer * SQUISH - after
            vertices[i, axis] += corner[axis]
    return count


@rule
def _beyond_tetrahedron(
    x: float, y: float, z: float, tip: float, first: Array, second: Array
) -> None:
    """Fill in the two more vertices, from the point's nearness to the tetrahedron's four."""
    nearness = (x, y, z)
    a, b = 0, 1
    if x >= y and z > y:
        b = 2
    elif x < y and z > x:
        a = 2
    if tip > nearness[a] or tip > nearness[b]:
        nearest = b if nearness[b] > nearness[a] else a
        _set(first, 0, nearest, 1)
        _set(second, 0, nearest, 1)
        first[1 if nearest == 0 else 0] = -1
        second[1 if nearest == 2 else 2] = -1
    else:
        _set(first, 1, 3 - a - b, 0)
        _set(second, 1, 3 - a - b, -1)


@rule
def _beyond_octahedron(inside: Point, first: Array, second: Array) -> tuple[int, int]:
    """Fill in the two more vertices, and return the axis and steps that are subtracted late."""
    # Each axis has a pair of opposite vertices. The point leans to the upper one if positive.
    lean = (inside[1] + inside[2] - 1, inside[0] + inside[2] - 1, inside[0] + inside[1] - 1)
    a, b = 2, 1
    if abs(lean[a]) <= abs(lean[b]) and abs(lean[a]) < abs(lean[0]):
        a = 0
    elif abs(lean[a]) > abs(lean[b]) and abs(lean[b]) < abs(lean[0]):
        b = 0
    if lean[a] > 0 and lean[b] > 0:
        _set(first, 1, a, 1)
        _set(second, 0, 3 - a - b, 2)
        return 0, 0
    if lean[a] <= 0 and lean[b] <= 0:
        _set(first, 0, a, 0)
        _set(second, 1, 3 - a - b, -1)
        return 0, 0
    upper, lower = (a, b) if lean[a] > 0 else (b, a)
    _set(first, 1, upper, -1)
    _set(second, 0, lower, 2)
    return lower, 2


@inlined
def _set(vertex: Array, elsewhere: int, axis: int, there: int) -> None:
    for each in range(3):
        vertex[each] = there if each == axis else elsewhere


@inlined
def _copy(shape: Array, vertices: Array) -> int:
    for i in range(len(shape)):
        for axis in range(3):
            vertices[i, axis] = shape[i, axis]
    return len(shape)
