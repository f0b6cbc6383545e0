"""What the player sees, as codes."""

import numpy as np

from rollyard.batch.compiler import inlined, kernel, rule
from rollyard.batch.records import Array
from rollyard.envs.crafter.engine.rules import (
    MOST,
    SIZE,
    VIEW_COLUMNS,
    VIEW_ROWS,
    Direction,
    Kind,
    Material,
)
from rollyard.envs.crafter.engine.state import (
    World,
    cell_at,
    daylight,
    is_inside,
    material_of,
    occupant_of,
)
from rollyard.envs.crafter.engine.tables import ITEMS

CELLS = VIEW_COLUMNS * VIEW_ROWS
LIGHT_LEVELS = 10
CHOICES = np.array(
    [len(Material)] * CELLS
    + [len(Kind)] * CELLS
    + [MOST + 1] * ITEMS
    + [len(Direction), 2, LIGHT_LEVELS]
)
"""How many values each entry of the symbolic observation can take."""

SEMANTIC_CODES = np.array([0, 13, 14, 15, 16, 18, 18, 17, 17, 17, 17], np.uint8)
"""The original's number for each `Kind`."""


@kernel
def symbols_of_first(worlds: Array, out: Array) -> None:
    write_symbolic(worlds[0], out)


@kernel
def look_in_first(worlds: Array, columns: int, rows: int, out: Array) -> None:
    _look(worlds[0], columns, rows, out)


@rule
def write_symbolic(world: World, out: Array) -> None:
    player = world.player
    _look(world, VIEW_COLUMNS, VIEW_ROWS, out)
    for item in range(ITEMS):
        out[2 * CELLS + item] = player.inventory[item]
    out[-3], out[-2] = player.facing, player.sleeping
    out[-1] = min(int(daylight(world) * LIGHT_LEVELS), LIGHT_LEVELS - 1)


@rule
def write_semantic(world: World, out: Array) -> None:
    for x in range(SIZE):
        for y in range(SIZE):
            cell = world.cells[x, y]
            out[x, y] = SEMANTIC_CODES[occupant_of(cell)] or material_of(cell)


@inlined
def _look(world: World, columns: int, rows: int, out: Array) -> None:
    """Write the materials around the player, in rows from the north-west, then the occupants."""
    left, top = world.player.x - columns // 2, world.player.y - rows // 2
    # Known once for the whole view, this lets the compiler drop the test of each cell.
    is_inland = is_inside(left, top) and is_inside(left + columns - 1, top + rows - 1)
    for column in range(columns):
        for row in range(rows):
            x, y = left + column, top + row
            cell = world.cells[np.uint64(x), np.uint64(y)] if is_inland else cell_at(world, x, y)
            out[row * columns + column] = material_of(cell)
            out[(rows + row) * columns + column] = occupant_of(cell)
