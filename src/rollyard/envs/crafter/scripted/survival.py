"""Goals of the body: fighting, drinking, eating, and sleeping behind a wall."""

from rollyard.envs.crafter.engine.rules import (
    MOST,
    UNBLOCKED,
    WALKABLE,
    Achievement,
    Action,
    Item,
    Kind,
    Material,
)
from rollyard.envs.crafter.scripted.grid import MOVES, STEPS, Cell, across, beside, distance
from rollyard.envs.crafter.scripted.memory import UNSEEN, Memory
from rollyard.envs.crafter.scripted.paths import ANYWHERE, Walker
from rollyard.envs.crafter.scripted.scouting import search

_OPEN = frozenset((*UNBLOCKED, UNSEEN))
_DARK = 0.45
_LOW = 3
_FIT_TO_HUNT = 7
_DEN_WITHIN = 12


def defend(walker: Walker) -> Action | None:
    memory = walker.memory
    foes = memory.in_view(Kind.ZOMBIE) | memory.in_view(Kind.SKELETON)
    return walker.use("foe", foes.intersection(beside(memory.here)), 1)


def dodge(walker: Walker) -> Action | None:
    memory = walker.memory
    struck = {
        cell + STEPS[kind - Kind.ARROW_LEFT] * ticks
        for cell, kind in memory.creatures.items()
        if kind >= Kind.ARROW_LEFT
        for ticks in (1,)
    }
    if memory.here not in struck:
        return None
    for cell in beside(memory.here):
        if memory.ground[cell] in WALKABLE and cell not in struck and cell not in memory.creatures:
            return MOVES[cell - memory.here]
    return None


def drink(walker: Walker) -> Action | None:
    """The thirstier the player, the further it goes."""
    memory = walker.memory
    level, water = memory.have[Item.DRINK], memory.cells[Material.WATER]
    if level == MOST:
        return None
    if memory.ahead in water:
        return Action.DO
    if level <= _LOW:
        return walker.use("water", water) or search(walker, Material.WATER)
    return walker.use("sip", water, 4 * (MOST - 2 - level))


def eat(walker: Walker) -> Action | None:
    memory = walker.memory
    level = memory.have[Item.FOOD]
    if level <= _LOW:
        return _hunt(walker, Kind.COW)
    if level < MOST - 2:
        return walker.use("snack", memory.in_view(Kind.COW), 8)
    return None


def rest(walker: Walker) -> Action | None:
    memory = walker.memory
    energy, is_hurt = memory.have[Item.ENERGY], memory.have[Item.HEALTH] <= _LOW + 1
    is_night = memory.daylight < _DARK
    if not (energy <= 1 or is_hurt or (is_night and energy < MOST - 2)):
        return None
    if is_walled_in(memory):
        return Action.SLEEP if energy < MOST else Action.NOOP
    return _dig_in(walker) or (Action.SLEEP if energy == 0 else None)


def stay_in(walker: Walker) -> Action | None:
    """Sit out the darkest hours, while food and drink last."""
    memory = walker.memory
    is_supplied = min(memory.have[Item.FOOD], memory.have[Item.DRINK]) > 0
    is_wise = memory.daylight < _DARK or memory.have[Item.HEALTH] <= _LOW + 2
    if is_supplied and is_wise and is_walled_in(memory):
        return Action.SLEEP if memory.have[Item.ENERGY] < MOST else Action.NOOP
    return None


def fight_nearby(walker: Walker) -> Action | None:
    for kind in _quarry(walker.memory):
        if action := walker.use("duel", walker.memory.in_view(kind), 30):
            return action
    return None


def seek_fight(walker: Walker) -> Action | None:
    for kind in _quarry(walker.memory):
        if action := _hunt(walker, kind):
            return action
    return None


def is_walled_in(memory: Memory) -> bool:
    room = [memory.here]
    for cell in room:
        room += [c for c in beside(cell) if memory.ground[c] in _OPEN and c not in room]
        if len(room) > 3:
            return False
    return memory.creatures.keys().isdisjoint(room)


def _quarry(memory: Memory) -> list[Kind]:
    if memory.have[Item.HEALTH] < _FIT_TO_HUNT or not memory.have[Item.STONE_SWORD]:
        return []
    trophies = {Kind.SKELETON: Achievement.DEFEAT_SKELETON, Kind.ZOMBIE: Achievement.DEFEAT_ZOMBIE}
    return [kind for kind, trophy in trophies.items() if not memory.achieved(trophy)]


def _hunt(walker: Walker, kind: Kind) -> Action | None:
    memory = walker.memory
    return (
        walker.use("prey", memory.in_view(kind))
        or walker.go("trail", memory.last_seen(kind), 25)
        or search(walker, kind)
    )


def _dig_in(walker: Walker) -> Action | None:
    """A den is two cells deep: walk to its end, step back to face the door, and wall that up."""
    memory = walker.memory
    here, ground = memory.here, memory.ground
    if not memory.have[Item.WOOD_PICKAXE]:
        return None
    inward = here - memory.ahead
    if memory.have[Item.STONE] and _is_den(walker, memory.ahead, inward):
        return (
            Action.PLACE_STONE
            if memory.ahead not in memory.creatures
            else walker.enter(memory.ahead)
        )
    for step in STEPS:
        if (
            ground[here - step] in WALKABLE
            and memory.have[Item.STONE]
            and _is_den(walker, here - 2 * step, step)
        ):
            return walker.enter(here - step)
    for depth in (1, 0):
        for step in STEPS:
            is_new = memory.have[Item.STONE] or ground[here + step] == Material.STONE
            if is_new and _is_den(walker, here - depth * step, step):
                return walker.enter(here + step)
    return walker.go("den", _Doors(walker))


class _Doors:
    """The cells from which a den can be dug. There are too many to list at each step."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker

    def __contains__(self, cell: Cell) -> bool:
        return any(_is_den(self._walker, cell, step) for step in STEPS)


def _is_den(walker: Walker, door: Cell, inward: int) -> bool:
    ground, side = walker.memory.ground, across(inward)
    first, second = door + inward, door + 2 * inward
    for cell in (door, first, second):
        if ground[cell] in (Material.OUTSIDE, Material.WATER, UNSEEN):
            return False
        if cell != door and (ground[cell + side] in _OPEN or ground[cell - side] in _OPEN):
            return False
    return ground[second + inward] not in _OPEN and all(
        map(walker.can_enter, (door, first, second))
    )
