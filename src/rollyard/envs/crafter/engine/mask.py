"""Which actions would do something. All that it reads is in the player's view."""

from rollyard.batch.compiler import inlined, kernel, rule
from rollyard.batch.records import Array
from rollyard.envs.crafter.engine.player import can_pay, is_near
from rollyard.envs.crafter.engine.rules import MOST, Action, Item, Kind, Material
from rollyard.envs.crafter.engine.state import World, material_at, occupant_at
from rollyard.envs.crafter.engine.tables import DX, DY, NO_TOOL, PLACINGS, RECIPES, SOURCES

ACTIONS = len(Action)


@kernel
def mask_of_first(worlds: Array, out: Array) -> None:
    write_mask(worlds[0], out)


@rule
def write_mask(world: World, out: Array) -> None:
    """Write 1 for each action that would work. Waiting always does, and so does turning awake."""
    player = world.player
    is_tired = player.inventory[Item.ENERGY] < MOST
    is_awake = not (player.sleeping and is_tired)
    for action in range(ACTIONS):
        out[action] = action == Action.NOOP or (is_awake and action <= Action.MOVE_DOWN)
    if not is_awake:
        return
    x, y = player.x + DX[player.facing], player.y + DY[player.facing]
    material, kind = material_at(world, x, y), occupant_at(world, x, y)
    out[Action.DO.value], out[Action.SLEEP.value] = _can_do(world, material, kind), is_tired
    for action in range(Action.PLACE_STONE.value, Action.MAKE_WOOD_PICKAXE.value):
        fits = kind == Kind.NOBODY and PLACINGS[action].on[material] != 0
        out[action] = fits and can_pay(player, PLACINGS[action].uses)
    if player.x > 0 and player.y > 0 and is_near(world, Material.TABLE):
        has_furnace = is_near(world, Material.FURNACE)
        for action in range(Action.MAKE_WOOD_PICKAXE.value, ACTIONS):
            fits = has_furnace or not RECIPES[action].needs_furnace
            out[action] = fits and can_pay(player, RECIPES[action].uses)


@inlined
def _can_do(world: World, material: int, kind: int) -> bool:
    if kind != Kind.NOBODY:
        return kind != Kind.PLANT and kind < Kind.ARROW_LEFT
    source = SOURCES[material]
    return source.chance > 0 and (source.tool == NO_TOOL or world.player.inventory[source.tool] > 0)
