"""The recipes of `rules`, as the arrays that compiled code can read."""

from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from rollyard.batch.records import Array, Bool, Float64, Int8, Record
from rollyard.envs.crafter.engine import rules
from rollyard.envs.crafter.engine.rules import DAY, Action, Item, Kind, Material

ITEMS = len(Item)
NO_TOOL = -1
STILL = len(rules.Direction)
"""A fifth direction, of a step that goes nowhere."""


class Source(Record):
    gives: Int8
    leaves: Int8
    achievement: Int8
    tool: Int8
    chance: Float64
    """Zero where a material gives nothing."""


class Placing(Record):
    uses: Annotated[Array, np.int8, ITEMS]
    on: Annotated[Array, np.uint8, len(Material)]
    leaves: Int8
    achievement: Int8


class Recipe(Record):
    gives: Int8
    uses: Annotated[Array, np.int8, ITEMS]
    achievement: Int8
    needs_furnace: Bool


def _table(keys: type[IntEnum], rows: Mapping[Any, Any], dtype: Any = np.int8) -> Array:
    table = np.zeros(len(keys), dtype)
    for key, row in rows.items():
        table[key] = row
    return table


def _among(materials: Collection[Material]) -> Array:
    return np.array([material in materials for material in Material])


WALKABLE = _among(rules.WALKABLE)
ENTERABLE = _among(rules.ENTERABLE)
UNBLOCKED = _among(rules.UNBLOCKED)
DX, DY = np.array([*rules.OFFSETS, (0, 0)]).T.copy()
DAMAGE = _table(Item, rules.SWORDS)
HEALTH = _table(Kind, rules.HEALTH)
DAYLIGHT = 1 - np.abs(np.cos(np.pi * (np.arange(DAY) / DAY + 0.3))) ** 3

SOURCES = _table(
    Material,
    {
        material: (*row[:3], NO_TOOL if row.tool is None else row.tool, row.chance)
        for material, row in rules.SOURCES.items()
    },
    Source.dtype,
)
PLACINGS = _table(
    Action,
    {
        action: (_table(Item, row.uses), _among(row.on), row.leaves, row.achievement)
        for action, row in rules.PLACINGS.items()
    },
    Placing.dtype,
)
RECIPES = _table(
    Action,
    {
        action: (row.gives, _table(Item, row.uses), row.achievement, row.needs_furnace)
        for action, row in rules.RECIPES.items()
    },
    Recipe.dtype,
)
