"""Growing a plant. Any animal next to it destroys it, so it gets a pen of stone."""

from rollyard.envs.crafter.engine.creatures import RIPE_AFTER
from rollyard.envs.crafter.engine.rules import (
    ACTIVE_WITHIN,
    WALKABLE,
    Achievement,
    Action,
    Item,
    Kind,
    Material,
)
from rollyard.envs.crafter.scripted.crafting import collect
from rollyard.envs.crafter.scripted.grid import Cell, beside, distance
from rollyard.envs.crafter.scripted.memory import Memory
from rollyard.envs.crafter.scripted.paths import Walker

_SEED_AND_PEN = {Item.SAPLING: 1, Item.STONE: 4}


def pen(memory: Memory) -> set[Cell]:
    """Return the cells around the growing plant that must not be dug."""
    if not memory.crop or _is_ripe(memory):
        return set()
    return {cell for cell in beside(memory.crop) if memory.ground[cell] not in WALKABLE}


def sow(walker: Walker) -> Action | None:
    memory = walker.memory
    if memory.plant or memory.achieved(Achievement.EAT_PLANT):
        return None
    if not memory.affords(_SEED_AND_PEN):
        return collect(walker, _SEED_AND_PEN)
    grass = memory.cells[Material.GRASS]
    if memory.ahead in grass and memory.ahead not in memory.creatures:
        return Action.PLACE_PLANT
    return walker.go("plot", grass - {memory.here})


def fence(walker: Walker) -> Action | None:
    memory = walker.memory
    if not memory.crop or _is_ripe(memory):
        return None
    gaps = [cell for cell in beside(memory.crop) if memory.ground[cell] in WALKABLE]
    if not gaps:
        return None
    return collect(walker, {Item.STONE: 1}) or walker.place(Action.PLACE_STONE, gaps)


def harvest(walker: Walker) -> Action | None:
    memory = walker.memory
    if not memory.crop or not _is_ripe(memory):
        return None
    return walker.use("harvest", {memory.crop})


def wait_for_harvest(walker: Walker) -> Action | None:
    memory = walker.memory
    if not memory.crop:
        return None
    if distance(memory.here, memory.crop) >= ACTIVE_WITHIN:
        return walker.go("farm", {memory.crop, *beside(memory.crop)})
    return Action.NOOP


def _is_ripe(memory: Memory) -> bool:
    return memory.plant_age > RIPE_AFTER + 1 or bool(memory.in_view(Kind.RIPE_PLANT))
