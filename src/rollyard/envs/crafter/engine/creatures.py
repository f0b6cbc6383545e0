"""What cows, zombies, skeletons, arrows and plants do on their turn."""

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.crafter.engine.rng import below, uniform
from rollyard.envs.crafter.engine.rules import ACTIVE_WITHIN, Direction, Harm, Kind, Material
from rollyard.envs.crafter.engine.state import (
    Creature,
    World,
    change_kind,
    distance_to_player,
    enter,
    hurt,
    is_free,
    leave,
    material_at,
    occupant_at,
    remove,
    set_material,
    spawn,
    wound,
)
from rollyard.envs.crafter.engine.tables import DX, DY, STILL, UNBLOCKED, WALKABLE

RIPE_AFTER = 300


@rule
def take_turns(world: World, count: int) -> None:
    """Let those of the first `count` creatures that are near the player act."""
    # Listed first, with no branch for the processor to guess at.
    active = 0
    for i in range(count):
        world.active[active] = i
        active += _distance(world, world.creatures[i]) <= ACTIVE_WITHIN
    for i in range(active):
        creature: Creature = world.creatures[world.active[i]]
        kind = creature.kind
        # An animal that has been killed leaves the map, but takes one last turn from there.
        if kind <= Kind.SKELETON and creature.health == 0:
            remove(world, creature)
        if kind == Kind.COW:
            _graze(world, creature)
        elif kind == Kind.ZOMBIE:
            _hunt(world, creature)
        elif kind == Kind.SKELETON:
            _skirmish(world, creature)
        elif kind >= Kind.ARROW_LEFT:
            _fly(world, creature)
        else:
            _grow(world, creature)


@inlined
def _graze(world: World, cow: Creature) -> None:
    if uniform(world.rng) < 0.5:
        _wander(world, cow)


@inlined
def _hunt(world: World, zombie: Creature) -> None:
    if _distance(world, zombie) <= 8 and uniform(world.rng) < 0.9:
        _walk(world, zombie, _toward_player(world, zombie, uniform(world.rng) < 0.8))
    else:
        _wander(world, zombie)
    if _distance(world, zombie) > 1:
        return
    if zombie.timer > 0:
        zombie.timer -= 1
    else:
        hurt(world.player, 7 if world.player.sleeping else 2, Harm.ZOMBIE)
        zombie.timer = 5


@inlined
def _skirmish(world: World, skeleton: Creature) -> None:
    skeleton.timer = max(0, skeleton.timer - 1)
    distance = _distance(world, skeleton)
    if distance <= 3:
        away = _opposite(_toward_player(world, skeleton, uniform(world.rng) < 0.6))
        if _walk(world, skeleton, away):
            return
    if distance <= 5 and uniform(world.rng) < 0.5:
        _shoot(world, skeleton)
    elif distance <= 8 and uniform(world.rng) < 0.3:
        _walk(world, skeleton, _toward_player(world, skeleton, uniform(world.rng) < 0.6))
    elif uniform(world.rng) < 0.2:
        _wander(world, skeleton)


@rule
def _shoot(world: World, skeleton: Creature) -> None:
    direction = _toward_player(world, skeleton, True)
    if skeleton.timer > 0:
        return
    x, y = skeleton.x + DX[direction], skeleton.y + DY[direction]
    if is_free(world, x, y, UNBLOCKED):
        spawn(world, Kind.ARROW_LEFT + direction, x, y)
        skeleton.timer = 4


@rule
def _fly(world: World, arrow: Creature) -> None:
    direction = arrow.kind - Kind.ARROW_LEFT
    x, y = arrow.x + DX[direction], arrow.y + DY[direction]
    target, material = occupant_at(world, x, y), material_at(world, x, y)
    if target == Kind.PLAYER:
        hurt(world.player, 2, Harm.ARROW)
    elif target != Kind.NOBODY:
        wound(world, x, y, 2)
    elif UNBLOCKED[material]:
        _move(world, arrow, x, y)
        return
    elif material in (Material.TABLE, Material.FURNACE):
        set_material(world, x, y, Material.PATH.value)
    remove(world, arrow)


@rule
def _grow(world: World, plant: Creature) -> None:
    if plant.kind == Kind.PLANT:
        plant.timer += 1
        if plant.timer > RIPE_AFTER:
            change_kind(world, plant, Kind.RIPE_PLANT)
    for direction in range(4):
        neighbour = occupant_at(world, plant.x + DX[direction], plant.y + DY[direction])
        if Kind.COW <= neighbour <= Kind.SKELETON:
            plant.health = 0
    if plant.health == 0:
        remove(world, plant)


@inlined
def _distance(world: World, creature: Creature) -> int:
    return distance_to_player(world, creature.x, creature.y)


@rule
def _toward_player(world: World, creature: Creature, by_long_axis: bool) -> int:
    """Return a direction; or `STILL`, if the player is level with it on the chosen axis."""
    dx, dy = world.player.x - creature.x, world.player.y - creature.y
    if (abs(dx) > abs(dy)) == by_long_axis:
        return STILL if dx == 0 else (Direction.LEFT if dx < 0 else Direction.RIGHT).value
    return STILL if dy == 0 else (Direction.UP if dy < 0 else Direction.DOWN).value


@rule
def _opposite(direction: int) -> int:
    return STILL if direction == STILL else direction ^ 1


@inlined
def _wander(world: World, creature: Creature) -> None:
    _walk(world, creature, below(world.rng, 4))


@inlined
def _walk(world: World, creature: Creature, direction: int) -> bool:
    """Take a step if the way is free, and say whether it was."""
    x, y = creature.x + DX[direction], creature.y + DY[direction]
    if not is_free(world, x, y, WALKABLE):
        return False
    if creature.kind != Kind.NOBODY:
        _move(world, creature, x, y)
    return True


@inlined
def _move(world: World, creature: Creature, x: int, y: int) -> None:
    leave(world, creature.x, creature.y)
    creature.x, creature.y = x, y
    enter(world, creature.kind, x, y)
