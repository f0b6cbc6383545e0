"""The things of the game and its recipes. Codes follow the original's order."""

from enum import IntEnum
from typing import NamedTuple

SIZE = 64
CENTRE = SIZE // 2
VIEW_COLUMNS, VIEW_ROWS = 9, 7
DAY = 300
ACTIVE_WITHIN = 17
"""Creatures that are more steps than this from the player do nothing."""
MOST = 9
"""No vital or item goes above this."""


class Action(IntEnum):
    NOOP = 0
    MOVE_LEFT = 1
    MOVE_RIGHT = 2
    MOVE_UP = 3
    MOVE_DOWN = 4
    DO = 5
    SLEEP = 6
    PLACE_STONE = 7
    PLACE_TABLE = 8
    PLACE_FURNACE = 9
    PLACE_PLANT = 10
    MAKE_WOOD_PICKAXE = 11
    MAKE_STONE_PICKAXE = 12
    MAKE_IRON_PICKAXE = 13
    MAKE_WOOD_SWORD = 14
    MAKE_STONE_SWORD = 15
    MAKE_IRON_SWORD = 16


class Direction(IntEnum):
    """x grows to the right (east), and y grows down (south)."""

    LEFT = 0
    RIGHT = 1
    UP = 2
    DOWN = 3


OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""One step in each direction."""


class Material(IntEnum):
    OUTSIDE = 0
    WATER = 1
    GRASS = 2
    STONE = 3
    PATH = 4
    SAND = 5
    TREE = 6
    LAVA = 7
    COAL = 8
    IRON = 9
    DIAMOND = 10
    TABLE = 11
    FURNACE = 12


class Kind(IntEnum):
    """What stands on a cell. A cell holds at most one creature."""

    NOBODY = 0
    PLAYER = 1
    COW = 2
    ZOMBIE = 3
    SKELETON = 4
    PLANT = 5
    RIPE_PLANT = 6
    ARROW_LEFT = 7
    ARROW_RIGHT = 8
    ARROW_UP = 9
    ARROW_DOWN = 10


class Item(IntEnum):
    HEALTH = 0
    FOOD = 1
    DRINK = 2
    ENERGY = 3
    SAPLING = 4
    WOOD = 5
    STONE = 6
    COAL = 7
    IRON = 8
    DIAMOND = 9
    WOOD_PICKAXE = 10
    STONE_PICKAXE = 11
    IRON_PICKAXE = 12
    WOOD_SWORD = 13
    STONE_SWORD = 14
    IRON_SWORD = 15


class Achievement(IntEnum):
    COLLECT_COAL = 0
    COLLECT_DIAMOND = 1
    COLLECT_DRINK = 2
    COLLECT_IRON = 3
    COLLECT_SAPLING = 4
    COLLECT_STONE = 5
    COLLECT_WOOD = 6
    DEFEAT_SKELETON = 7
    DEFEAT_ZOMBIE = 8
    EAT_COW = 9
    EAT_PLANT = 10
    MAKE_IRON_PICKAXE = 11
    MAKE_IRON_SWORD = 12
    MAKE_STONE_PICKAXE = 13
    MAKE_STONE_SWORD = 14
    MAKE_WOOD_PICKAXE = 15
    MAKE_WOOD_SWORD = 16
    PLACE_FURNACE = 17
    PLACE_PLANT = 18
    PLACE_STONE = 19
    PLACE_TABLE = 20
    WAKE_UP = 21


class Outcome(IntEnum):
    """Whether an action worked, or else why it did nothing."""

    WORKED = 0
    ASLEEP = 1
    NOT_TIRED = 2
    BLOCKED = 3
    """The player could not move, and already faced that way."""
    ONLY_TURNED = 4
    """The player could not move, but now faces that way."""
    NOTHING_THERE = 5
    NO_SAPLING_FOUND = 6
    NOT_RIPE = 7
    NEEDS_PICKAXE = 8
    OCCUPIED = 9
    WRONG_GROUND = 10
    LACKS_MATERIALS = 11
    NEEDS_TABLE = 12
    NEEDS_FURNACE = 13
    AT_EDGE = 14
    """Nothing can be made in the map's first row or column."""


class Harm(IntEnum):
    """What took health away."""

    NOTHING = 0
    ZOMBIE = 1
    ARROW = 2
    LAVA = 3
    HUNGER = 4
    THIRST = 5
    EXHAUSTION = 6


class Source(NamedTuple):
    """What `do` collects from a material, and the tool that it needs."""

    gives: Item
    leaves: Material
    achievement: Achievement
    tool: Item | None = None
    chance: float = 1.0


class Placing(NamedTuple):
    """What placing a thing costs, where it can go, and what it leaves there."""

    uses: dict[Item, int]
    on: tuple[Material, ...]
    leaves: Material
    achievement: Achievement


class Recipe(NamedTuple):
    """What a tool is made of. Each needs a table in one of the eight cells around the player."""

    gives: Item
    uses: dict[Item, int]
    achievement: Achievement
    needs_furnace: bool = False


WALKABLE = (Material.GRASS, Material.PATH, Material.SAND)
ENTERABLE = (*WALKABLE, Material.LAVA)
"""Where the player can walk."""
UNBLOCKED = (*ENTERABLE, Material.WATER)
"""Where an arrow can fly, and stone can be placed."""
SWORDS = {Item.WOOD_SWORD: 2, Item.STONE_SWORD: 3, Item.IRON_SWORD: 5}
HEALTH = {Kind.COW: 3, Kind.ZOMBIE: 5, Kind.SKELETON: 3, Kind.PLANT: 1}

SOURCES = {
    Material.TREE: Source(Item.WOOD, Material.GRASS, Achievement.COLLECT_WOOD),
    Material.WATER: Source(Item.DRINK, Material.WATER, Achievement.COLLECT_DRINK),
    Material.GRASS: Source(Item.SAPLING, Material.GRASS, Achievement.COLLECT_SAPLING, chance=0.1),
    Material.STONE: Source(Item.STONE, Material.PATH, Achievement.COLLECT_STONE, Item.WOOD_PICKAXE),
    Material.COAL: Source(Item.COAL, Material.PATH, Achievement.COLLECT_COAL, Item.WOOD_PICKAXE),
    Material.IRON: Source(Item.IRON, Material.PATH, Achievement.COLLECT_IRON, Item.STONE_PICKAXE),
    Material.DIAMOND: Source(
        Item.DIAMOND, Material.PATH, Achievement.COLLECT_DIAMOND, Item.IRON_PICKAXE
    ),
}

PLACINGS = {
    Action.PLACE_STONE: Placing(
        {Item.STONE: 1}, UNBLOCKED, Material.STONE, Achievement.PLACE_STONE
    ),
    Action.PLACE_TABLE: Placing({Item.WOOD: 2}, WALKABLE, Material.TABLE, Achievement.PLACE_TABLE),
    Action.PLACE_FURNACE: Placing(
        {Item.STONE: 4}, WALKABLE, Material.FURNACE, Achievement.PLACE_FURNACE
    ),
    Action.PLACE_PLANT: Placing(
        {Item.SAPLING: 1}, (Material.GRASS,), Material.GRASS, Achievement.PLACE_PLANT
    ),
}

_WOODEN = {Item.WOOD: 1}
_STONE = {Item.WOOD: 1, Item.STONE: 1}
_IRON = {Item.WOOD: 1, Item.COAL: 1, Item.IRON: 1}
RECIPES = {
    Action.MAKE_WOOD_PICKAXE: Recipe(Item.WOOD_PICKAXE, _WOODEN, Achievement.MAKE_WOOD_PICKAXE),
    Action.MAKE_STONE_PICKAXE: Recipe(Item.STONE_PICKAXE, _STONE, Achievement.MAKE_STONE_PICKAXE),
    Action.MAKE_IRON_PICKAXE: Recipe(
        Item.IRON_PICKAXE, _IRON, Achievement.MAKE_IRON_PICKAXE, needs_furnace=True
    ),
    Action.MAKE_WOOD_SWORD: Recipe(Item.WOOD_SWORD, _WOODEN, Achievement.MAKE_WOOD_SWORD),
    Action.MAKE_STONE_SWORD: Recipe(Item.STONE_SWORD, _STONE, Achievement.MAKE_STONE_SWORD),
    Action.MAKE_IRON_SWORD: Recipe(
        Item.IRON_SWORD, _IRON, Achievement.MAKE_IRON_SWORD, needs_furnace=True
    ),
}

ITEM_NAMES = tuple(item.name.lower() for item in Item)
ACHIEVEMENT_NAMES = tuple(achievement.name.lower() for achievement in Achievement)
