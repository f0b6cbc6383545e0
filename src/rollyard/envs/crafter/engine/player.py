"""What the player's actions do, and what time does to the player's body."""

from rollyard.batch.compiler import rule
from rollyard.batch.records import Array
from rollyard.envs.crafter.engine.rng import uniform
from rollyard.envs.crafter.engine.rules import (
    MOST,
    Achievement,
    Action,
    Harm,
    Item,
    Kind,
    Material,
    Outcome,
)
from rollyard.envs.crafter.engine.state import (
    Player,
    World,
    change_kind,
    enter,
    hurt,
    is_free,
    leave,
    material_at,
    occupant_at,
    set_material,
    spawn,
    wound,
)
from rollyard.envs.crafter.engine.tables import (
    DAMAGE,
    DX,
    DY,
    ENTERABLE,
    ITEMS,
    NO_TOOL,
    PLACINGS,
    RECIPES,
    SOURCES,
    Placing,
    Recipe,
    Source,
)


@rule
def update_player(world: World, action: int) -> None:
    """Play the player's action, and then a step of hunger, thirst, fatigue and health."""
    player = world.player
    if player.sleeping and player.inventory[Item.ENERGY] >= MOST:
        player.sleeping = False
        _achieve(player, Achievement.WAKE_UP.value)
    player.outcome = _act(world, action)
    _hunger_and_thirst(player)
    _tire(player)
    _heal_or_waste(player)
    for item in range(ITEMS):
        player.inventory[item] = max(0, min(player.inventory[item], MOST))
    if player.inventory[Item.HEALTH] < player.last_health:
        player.sleeping = False
    player.last_health = player.inventory[Item.HEALTH]


@rule
def _act(world: World, action: int) -> Outcome:
    player = world.player
    if action == Action.NOOP:
        return Outcome.WORKED
    if action == Action.SLEEP:
        player.sleeping = player.inventory[Item.ENERGY] < MOST
        return Outcome.WORKED if player.sleeping else Outcome.NOT_TIRED
    if player.sleeping:
        return Outcome.ASLEEP
    if action <= Action.MOVE_DOWN:
        return _walk(world, action - Action.MOVE_LEFT)
    if action >= Action.MAKE_WOOD_PICKAXE:
        return _make(world, RECIPES[action])
    x, y = player.x + DX[player.facing], player.y + DY[player.facing]
    is_occupied = occupant_at(world, x, y) != Kind.NOBODY
    if action == Action.DO:
        return _strike(world, x, y) if is_occupied else _collect(world, x, y)
    return Outcome.OCCUPIED if is_occupied else _place(world, action, x, y)


@rule
def _walk(world: World, direction: int) -> Outcome:
    player = world.player
    outcome = Outcome.BLOCKED if direction == player.facing else Outcome.ONLY_TURNED
    player.facing = direction
    x, y = player.x + DX[direction], player.y + DY[direction]
    if is_free(world, x, y, ENTERABLE):
        leave(world, player.x, player.y)
        player.x, player.y = x, y
        enter(world, Kind.PLAYER.value, x, y)
        outcome = Outcome.WORKED
    if material_at(world, player.x, player.y) == Material.LAVA:
        hurt(player, MOST, Harm.LAVA)
    return outcome


@rule
def _strike(world: World, x: int, y: int) -> Outcome:
    player, kind = world.player, occupant_at(world, x, y)
    if kind >= Kind.ARROW_LEFT:
        return Outcome.NOTHING_THERE
    if kind == Kind.PLANT:
        return Outcome.NOT_RIPE
    creature = wound(world, x, y, 0 if kind == Kind.RIPE_PLANT else _damage(player))
    if kind == Kind.RIPE_PLANT:
        change_kind(world, creature, Kind.PLANT)
        creature.timer = 0
        player.inventory[Item.FOOD] += 4
        _achieve(player, Achievement.EAT_PLANT.value)
    elif creature.health == 0 and kind == Kind.COW:
        player.inventory[Item.FOOD] += 6
        player.hunger = 0
        _achieve(player, Achievement.EAT_COW.value)
    elif creature.health == 0 and kind == Kind.ZOMBIE:
        _achieve(player, Achievement.DEFEAT_ZOMBIE.value)
    elif creature.health == 0:
        _achieve(player, Achievement.DEFEAT_SKELETON.value)
    return Outcome.WORKED


@rule
def _damage(player: Player) -> int:
    damage = 1
    for item in range(ITEMS):
        if player.inventory[item] > 0:
            damage = max(damage, DAMAGE[item])
    return damage


@rule
def _collect(world: World, x: int, y: int) -> Outcome:
    player, material = world.player, material_at(world, x, y)
    source: Source = SOURCES[material]
    if source.chance == 0:
        return Outcome.NOTHING_THERE
    if source.tool != NO_TOOL and player.inventory[source.tool] == 0:
        return Outcome.NEEDS_PICKAXE
    if material == Material.WATER:
        player.thirst = 0
    set_material(world, x, y, source.leaves)
    # Drawn even when the find is certain, so that later draws stay in step with the original.
    if uniform(world.rng) > source.chance:
        return Outcome.NO_SAPLING_FOUND
    player.inventory[source.gives] += 1
    _achieve(player, source.achievement)
    return Outcome.WORKED


@rule
def _place(world: World, action: int, x: int, y: int) -> Outcome:
    placing: Placing = PLACINGS[action]
    if not placing.on[material_at(world, x, y)]:
        return Outcome.WRONG_GROUND
    if not _pay(world.player, placing.uses):
        return Outcome.LACKS_MATERIALS
    set_material(world, x, y, placing.leaves)
    if action == Action.PLACE_PLANT:
        spawn(world, Kind.PLANT.value, x, y)
    _achieve(world.player, placing.achievement)
    return Outcome.WORKED


@rule
def _make(world: World, recipe: Recipe) -> Outcome:
    player = world.player
    # The original slices its map from -1 here, and so finds nothing nearby.
    if player.x == 0 or player.y == 0:
        return Outcome.AT_EDGE
    if not is_near(world, Material.TABLE):
        return Outcome.NEEDS_TABLE
    if recipe.needs_furnace and not is_near(world, Material.FURNACE):
        return Outcome.NEEDS_FURNACE
    if not _pay(player, recipe.uses):
        return Outcome.LACKS_MATERIALS
    player.inventory[recipe.gives] += 1
    _achieve(player, recipe.achievement)
    return Outcome.WORKED


@rule
def is_near(world: World, material: Material) -> bool:
    for dx in range(-1, 2):
        for dy in range(-1, 2):
            if material_at(world, world.player.x + dx, world.player.y + dy) == material:
                return True
    return False


@rule
def can_pay(player: Player, price: Array) -> bool:
    for item in range(ITEMS):  # noqa: SIM110  (Numba compiles no generator)
        if player.inventory[item] < price[item]:
            return False
    return True


@rule
def _pay(player: Player, price: Array) -> bool:
    if not can_pay(player, price):
        return False
    for item in range(ITEMS):
        player.inventory[item] -= price[item]
    return True


@rule
def _achieve(player: Player, achievement: int) -> None:
    if player.achievements[achievement] == 0:
        player.has_unlocked = True
    player.achievements[achievement] += 1


@rule
def _hunger_and_thirst(player: Player) -> None:
    pace = 1 if player.sleeping else 2
    player.hunger += pace
    if player.hunger > 50:
        player.hunger = 0
        player.inventory[Item.FOOD] -= 1
    player.thirst += pace
    if player.thirst > 40:
        player.thirst = 0
        player.inventory[Item.DRINK] -= 1


@rule
def _tire(player: Player) -> None:
    """Take energy for waking hours, and return it for sleep."""
    player.fatigue = min(player.fatigue - 1, 0) if player.sleeping else player.fatigue + 1
    if player.fatigue < -10:
        player.fatigue = 0
        player.inventory[Item.ENERGY] += 1
    if player.fatigue > 30:
        player.fatigue = 0
        player.inventory[Item.ENERGY] -= 1


@rule
def _heal_or_waste(player: Player) -> None:
    want = _unmet_need(player)
    if want == Harm.NOTHING:
        player.recovery += 4 if player.sleeping else 2
    else:
        player.recovery -= 1 if player.sleeping else 2
    if player.recovery > 50:
        player.recovery = 0
        # This can revive a player who has just stepped into lava, as it does in the original.
        player.inventory[Item.HEALTH] += 1
    if player.recovery < -30:
        player.recovery = 0
        hurt(player, 1, want)


@rule
def _unmet_need(player: Player) -> Harm:
    if player.inventory[Item.DRINK] <= 0:
        return Harm.THIRST
    if player.inventory[Item.FOOD] <= 0:
        return Harm.HUNGER
    if player.inventory[Item.ENERGY] <= 0 and not player.sleeping:
        return Harm.EXHAUSTION
    return Harm.NOTHING
