"""How an episode begins, and one step of it."""

from rollyard.batch.compiler import kernel
from rollyard.batch.records import Array, overwrite
from rollyard.envs.crafter.engine.balance import balance
from rollyard.envs.crafter.engine.creatures import take_turns
from rollyard.envs.crafter.engine.player import update_player
from rollyard.envs.crafter.engine.rules import CENTRE, MOST, SIZE, Direction, Item, Kind
from rollyard.envs.crafter.engine.state import (
    Land,
    World,
    compact_creatures,
    enter,
    occupant_of,
    spawn,
)

BALANCE_EVERY = 10


@kernel
def begin(world: World, land: Land) -> None:
    overwrite(world, land)
    player = world.player
    player.x = player.y = CENTRE
    player.facing = Direction.DOWN
    player.last_health = MOST
    for vital in (Item.HEALTH, Item.FOOD, Item.DRINK, Item.ENERGY):
        player.inventory[vital] = MOST
    enter(world, Kind.PLAYER.value, player.x, player.y)
    for x in range(SIZE):
        for y in range(SIZE):
            native = occupant_of(land.cells[x, y])
            if native != Kind.NOBODY:
                spawn(world, native, x, y)


@kernel
def play(world: World, action: int) -> float:
    """Take one step, and return its reward."""
    player = world.player
    health: int = player.inventory[Item.HEALTH]
    born_before = world.creature_count
    player.has_unlocked = False
    world.steps += 1
    update_player(world, action)
    take_turns(world, born_before)
    if world.steps % BALANCE_EVERY == 0:
        balance(world)
    if world.has_dead:
        compact_creatures(world)
    gained: int = player.inventory[Item.HEALTH] - health
    return gained / 10 + player.has_unlocked


@kernel
def play_first(worlds: Array, action: int) -> float:
    """Step the first world. Python passes an array ten times as fast as it does a record."""
    return play(worlds[0], action)
