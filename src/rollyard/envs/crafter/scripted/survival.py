"""Goals of the body: drinking, eating, fighting and keeping out of an arrow's way."""

from rollyard.envs.crafter.engine.rules import MOST, Achievement, Action, Item, Kind, Material
from rollyard.envs.crafter.scripted.grid import MOVES, STEPS, beside
from rollyard.envs.crafter.scripted.memory import Memory
from rollyard.envs.crafter.scripted.paths import Walker
from rollyard.envs.crafter.scripted.scouting import search

_THIRSTY, _HUNGRY, _PECKISH = 3, 4, 7
_FIT_TO_HUNT = 7
_DEFEAT_ACHIEVEMENTS = {
    Kind.SKELETON: Achievement.DEFEAT_SKELETON,
    Kind.ZOMBIE: Achievement.DEFEAT_ZOMBIE,
}
_SHORT_CHASE, _LONG_CHASE = 20, 50


def defend(walker: Walker) -> Action | None:
    memory = walker.memory
    foes = [
        cell for cell in beside(memory.here) if memory.creatures.get(cell) in _DEFEAT_ACHIEVEMENTS
    ]
    return walker.use("foe", foes)


def drink(walker: Walker) -> Action | None:
    """Go to water and drink. The thirstier the player, the further it goes."""
    memory = walker.memory
    level, water = memory.have[Item.DRINK], memory.cells[Material.WATER]
    if level == MOST:
        return None
    if level <= _THIRSTY:
        return walker.use("water", water) or search(walker, Material.WATER)
    return walker.use("sip", water, 4 * (MOST - 2 - level))


def eat(walker: Walker) -> Action | None:
    memory = walker.memory
    if memory.have[Item.FOOD] <= _HUNGRY:
        return _hunt(walker, Kind.COW)
    if memory.have[Item.FOOD] <= _PECKISH:
        return walker.use("snack", memory.in_view(Kind.COW), _SHORT_CHASE)
    return None


def fight_nearby(walker: Walker) -> Action | None:
    foes = [cell for kind in _foes_to_defeat(walker.memory) for cell in walker.memory.in_view(kind)]
    return walker.use("duel", foes, _LONG_CHASE)


def seek_fight(walker: Walker) -> Action | None:
    foes = _foes_to_defeat(walker.memory)
    return _hunt(walker, foes[0]) if foes else None


def dodge(memory: Memory, action: Action) -> Action:
    """Return the action, or a step aside if it would leave the player in an arrow's way."""
    struck = {
        cell + STEPS[kind - Kind.ARROW_LEFT]
        for cell, kind in memory.creatures.items()
        if kind >= Kind.ARROW_LEFT
    }
    if not struck:
        return action
    here = memory.here
    exits = {move: here + step for step, move in MOVES.items() if memory.is_free(here + step)}
    options = {action: exits.get(action, here), Action.NOOP: here, **exits}
    return next((option for option, cell in options.items() if cell not in struck), action)


def _foes_to_defeat(memory: Memory) -> list[Kind]:
    if memory.have[Item.HEALTH] < _FIT_TO_HUNT or not memory.have[Item.STONE_SWORD]:
        return []
    return [
        kind
        for kind, achievement in _DEFEAT_ACHIEVEMENTS.items()
        if not memory.achieved(achievement)
    ]


def _hunt(walker: Walker, kind: Kind) -> Action | None:
    memory = walker.memory
    return (
        walker.use("prey", memory.in_view(kind))
        or walker.go("trail", memory.last_seen(kind), _LONG_CHASE)
        or search(walker, kind)
    )
