"""Sleeping safely: in a den of two cells, dug into rock or walled with stones."""

from rollyard.envs.crafter.engine.rules import MOST, WALKABLE, Action, Item, Material
from rollyard.envs.crafter.scripted.crafting import collect
from rollyard.envs.crafter.scripted.grid import STEPS, Cell, Den, beside, distance, nearby
from rollyard.envs.crafter.scripted.memory import UNSEEN, Memory
from rollyard.envs.crafter.scripted.paths import Walker

_OPEN = frozenset((*WALKABLE, Material.LAVA, UNSEEN))
_DUSK, _DAWN = 0.35, 0.5
"""By daylight. Zombies are slow to come, and slow to go."""
_HURT, _HEALED = 4, 7
_DEN_WITHIN = 7
_STEPS_TO_WALL = 5
_MOST_STONES = 6
"""Five walls and a door."""


def stay_in(walker: Walker) -> Action | None:
    """Sit out the night and its wounds, while food and drink last."""
    memory = walker.memory
    is_wise = memory.daylight < _DAWN or memory.have[Item.HEALTH] < _HEALED
    if is_wise and _is_supplied(memory) and is_walled_in(memory):
        return _lie_down(memory)
    return None


def rest(walker: Walker) -> Action | None:
    """Make a den and sleep in it, if it is dusk, or the player is hurt or exhausted."""
    memory = walker.memory
    energy = memory.have[Item.ENERGY]
    is_wise = memory.daylight < _DUSK or memory.have[Item.HEALTH] <= _HURT
    if energy > 1 and not (is_wise and _is_supplied(memory)):
        memory.den = None
        return None
    if is_walled_in(memory):
        return _lie_down(memory)
    if memory.have[Item.WOOD_PICKAXE] and (action := _make_den(walker)):
        return action
    memory.den = None
    return Action.SLEEP if energy == 0 else None


def is_walled_in(memory: Memory) -> bool:
    room = [memory.here]
    for cell in room:
        room += [c for c in beside(cell) if memory.ground[c] in _OPEN and c not in room]
        if len(room) > 3:
            return False
    return memory.creatures.keys().isdisjoint(room)


def _is_supplied(memory: Memory) -> bool:
    return min(memory.have[Item.FOOD], memory.have[Item.DRINK]) > 0


def _lie_down(memory: Memory) -> Action:
    return Action.SLEEP if memory.have[Item.ENERGY] < MOST else Action.NOOP


def _make_den(walker: Walker) -> Action | None:
    """Close the gaps, walk to the back, step forward to face the door, and wall that up."""
    memory = walker.memory
    if not memory.den or _effort(walker, memory.den) is None:
        memory.den = _choose_den(walker)
    if not (den := memory.den):
        return collect(walker, {Item.STONE: _MOST_STONES})
    walker.spared |= {cell for cell in den.walls if memory.ground[cell] not in _OPEN}
    if gaps := _gaps(memory, den):
        return walker.place(Action.PLACE_STONE, gaps)
    if memory.here == den.front and memory.ahead == den.door and memory.have[Item.STONE]:
        return walker.place(Action.PLACE_STONE, [den.door])
    if memory.here == den.back:
        return walker.enter(den.front)
    return walker.go("den", [den.back])


def _choose_den(walker: Walker) -> Den | None:
    dens = (
        Den.behind(door, inward)
        for door in nearby(walker.memory.here, _DEN_WITHIN)
        if walker.can_enter(door)
        for inward in STEPS
    )
    efforts = {den: effort for den in dens if (effort := _effort(walker, den)) is not None}
    return min(efforts, key=efforts.__getitem__, default=None)


def _effort(walker: Walker, den: Den) -> int | None:
    """Return about how many steps the den would take, or None if it cannot be made."""
    memory, floor = walker.memory, (den.door, den.front, den.back)
    ground = memory.ground
    if any(not walker.can_enter(c) or ground[c] in (Material.WATER, UNSEEN) for c in floor):
        return None
    gaps = _gaps(memory, den)
    stones = memory.have[Item.STONE]
    if not gaps:
        stones += sum(ground[cell] == Material.STONE for cell in floor)
    if stones <= len(gaps) or any(ground[c] not in WALKABLE or c == memory.plant for c in gaps):
        return None
    return distance(memory.here, den.door) + _STEPS_TO_WALL * len(gaps)


def _gaps(memory: Memory, den: Den) -> list[Cell]:
    return [cell for cell in den.walls if memory.ground[cell] in _OPEN]
