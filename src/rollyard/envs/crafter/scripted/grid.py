"""A cell is one number, so that a step is an addition. A border of `OUTSIDE` rings the world."""

from collections.abc import Iterable
from typing import TypeAlias

from rollyard.envs.crafter.engine.rules import OFFSETS, SIZE, Action

Cell: TypeAlias = int

WIDTH = SIZE + 2
STEPS = tuple(dx + dy * WIDTH for dx, dy in OFFSETS)
MOVES = {step: Action(Action.MOVE_LEFT + direction) for direction, step in enumerate(STEPS)}
_RING = (*STEPS, -WIDTH - 1, -WIDTH + 1, WIDTH - 1, WIDTH + 1)


def cell_at(x: int, y: int) -> Cell:
    return (y + 1) * WIDTH + x + 1


def distance(a: Cell, b: Cell) -> int:
    return abs(a // WIDTH - b // WIDTH) + abs(a % WIDTH - b % WIDTH)


def across(step: int) -> int:
    """A step at a right angle to this one."""
    return WIDTH if abs(step) == 1 else 1


def beside(cell: Cell) -> list[Cell]:
    return [cell + step for step in STEPS]


def around(cells: Iterable[Cell]) -> set[Cell]:
    """The eight neighbours of each."""
    return {cell + step for cell in cells for step in _RING}


def is_on_first_line(cell: Cell) -> bool:
    return 1 in divmod(cell, WIDTH)
