"""A cell is one number, so that a step is an addition. A border of `OUTSIDE` rings the world."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from rollyard.envs.crafter.engine.rules import OFFSETS, SIZE, Action

Cell: TypeAlias = int

WIDTH = SIZE + 2
STEPS = tuple(dx + dy * WIDTH for dx, dy in OFFSETS)
MOVES = {step: Action(Action.MOVE_LEFT + direction) for direction, step in enumerate(STEPS)}
_RING = (*STEPS, -WIDTH - 1, -WIDTH + 1, WIDTH - 1, WIDTH + 1)


class Den(NamedTuple):
    """A room of two cells behind a door: the least in which the player can turn round."""

    door: Cell
    front: Cell
    back: Cell
    walls: tuple[Cell, ...]

    @classmethod
    def behind(cls, door: Cell, inward: int) -> "Den":
        front, back, side = door + inward, door + 2 * inward, WIDTH // abs(inward)
        walls = (front - side, front + side, back - side, back + side, back + inward)
        return cls(door, front, back, walls)


def cell_at(x: int, y: int) -> Cell:
    return (y + 1) * WIDTH + x + 1


def distance(a: Cell, b: Cell) -> int:
    return abs(a // WIDTH - b // WIDTH) + abs(a % WIDTH - b % WIDTH)


def nearby(cell: Cell, reach: int) -> list[Cell]:
    """Return the cells of the world that are at most so many steps away."""
    y, x = divmod(cell - cell_at(0, 0), WIDTH)
    return [
        cell_at(x + dx, y + dy)
        for dy in range(-reach, reach + 1)
        for dx in range(abs(dy) - reach, reach - abs(dy) + 1)
        if 0 <= x + dx < SIZE and 0 <= y + dy < SIZE
    ]


def beside(cell: Cell) -> list[Cell]:
    return [cell + step for step in STEPS]


def around(cells: Iterable[Cell]) -> set[Cell]:
    """Return the eight neighbours of each cell."""
    return {cell + step for cell in cells for step in _RING}


def is_on_first_line(cell: Cell) -> bool:
    """Return whether a cell is in the map's first row or column, where nothing can be made."""
    return 1 in divmod(cell, WIDTH)
