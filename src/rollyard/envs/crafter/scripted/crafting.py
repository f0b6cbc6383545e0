"""Goals that follow the recipe tables: collect what a thing takes, then place or make it."""

from collections import Counter
from collections.abc import Mapping

from rollyard.envs.crafter.engine.rules import (
    MOST,
    PLACINGS,
    RECIPES,
    SOURCES,
    Achievement,
    Action,
    Item,
    Material,
)
from rollyard.envs.crafter.scripted.grid import around, is_on_first_line, nearby
from rollyard.envs.crafter.scripted.paths import ANYWHERE, Walker
from rollyard.envs.crafter.scripted.scouting import search

_FOUND_IN = {source.gives: material for material, source in SOURCES.items()}
_WOODEN = (Action.MAKE_WOOD_PICKAXE, Action.MAKE_WOOD_SWORD)
_STONE = (Action.MAKE_STONE_SWORD, Action.MAKE_STONE_PICKAXE)
_IRON = (Action.MAKE_IRON_SWORD, Action.MAKE_IRON_PICKAXE)
_DETOURS = {Item.DIAMOND: ANYWHERE, Item.IRON: 14, Item.COAL: 8, Item.WOOD: 3, Item.STONE: 3}
"""How far out of its way the player goes for something that it will need later."""
_SPARE = {Item.WOOD: 4, Item.STONE: 3}
"""Wood for tables, and stone for a den's door and gaps."""
_WALK_TO_BENCH = 8
"""Any further, and it is quicker to build another."""


def pick_up(walker: Walker) -> Action | None:
    """Mine what will be needed later, if it is near enough."""
    memory = walker.memory
    needed = _price(walker, (*_WOODEN, *_STONE, *_IRON))
    needed.update(_SPARE)
    needed[Item.DIAMOND] = not memory.achieved(Achievement.COLLECT_DIAMOND)
    for item, detour in _DETOURS.items():
        if memory.have[item] < min(needed[item], MOST) and (action := _mine(walker, item, detour)):
            return action
    return None


def make_wooden_tools(walker: Walker) -> Action | None:
    return _make(walker, _WOODEN)


def make_stone_tools(walker: Walker) -> Action | None:
    return _make(walker, _STONE)


def make_iron_tools(walker: Walker) -> Action | None:
    """Make the iron tools one at a time, as iron is scarce and the sword is wanted early."""
    return _make(walker, _IRON[:1]) or _make(walker, _IRON[1:])


def find_diamond(walker: Walker) -> Action | None:
    memory = walker.memory
    if memory.achieved(Achievement.COLLECT_DIAMOND) or memory.cells[Material.DIAMOND]:
        return None
    return search(walker, Material.DIAMOND)


def collect(walker: Walker, price: Mapping[Item, int]) -> Action | None:
    """Work toward holding the price: first what is on the map, then what must be looked for."""
    lacking = [item for item, amount in price.items() if walker.memory.have[item] < amount]
    for item in lacking:
        if action := _mine(walker, item):
            return action
    for item in lacking:
        if _has_tool_for(walker, item) and (action := search(walker, _FOUND_IN[item])):
            return action
    return None


def _mine(walker: Walker, item: Item, within: int = ANYWHERE) -> Action | None:
    if not _has_tool_for(walker, item):
        return None
    memory = walker.memory
    cells = memory.cells[_FOUND_IN[item]] - walker.spared
    if item is Item.SAPLING:
        cells -= {memory.here, *memory.creatures}
    return walker.use((item.name, within), cells, within)


def _has_tool_for(walker: Walker, item: Item) -> bool:
    tool = SOURCES[_FOUND_IN[item]].tool
    return tool is None or walker.memory.have[tool] > 0


def _price(walker: Walker, tools: tuple[Action, ...]) -> Counter[Item]:
    """Return the materials for those of the tools that are still to be made."""
    price: Counter[Item] = Counter()
    for tool in tools:
        if not walker.memory.have[RECIPES[tool].gives]:
            price.update(RECIPES[tool].uses)
    return price


def _make(walker: Walker, tools: tuple[Action, ...]) -> Action | None:
    """Return the next action toward the first missing tool: collect, build, walk or make."""
    memory = walker.memory
    tool = next((tool for tool in tools if not memory.have[RECIPES[tool].gives]), None)
    if tool is None:
        return None
    price = _price(walker, tools)
    if not memory.affords(price):
        return collect(walker, price)
    by_tables = bench = around(memory.cells[Material.TABLE])
    if RECIPES[tool].needs_furnace:
        bench = bench & around(memory.cells[Material.FURNACE])
    bench = {cell for cell in bench if not is_on_first_line(cell) and walker.can_enter(cell)}
    if memory.here in bench:
        return tool
    if action := walker.go("bench", bench, _WALK_TO_BENCH):
        return action
    building, sites = Action.PLACE_TABLE, set(nearby(memory.here, 3))
    if RECIPES[tool].needs_furnace:
        price.update(PLACINGS[Action.PLACE_FURNACE].uses)
        if by_table := by_tables & sites:
            building, sites = Action.PLACE_FURNACE, by_table
    if building is Action.PLACE_TABLE:
        price.update(PLACINGS[building].uses)
    if not memory.affords(price):
        return collect(walker, price)
    return walker.place(building, sites)
