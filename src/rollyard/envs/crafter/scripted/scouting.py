"""Looking for what has not been found: go where the most is to be seen for the walk."""

import numpy as np
from numpy.typing import NDArray

from rollyard.envs.crafter.engine.rules import ACTIVE_WITHIN, Action, Kind, Material
from rollyard.envs.crafter.scripted.grid import WIDTH, Cell, distance
from rollyard.envs.crafter.scripted.memory import UNSEEN, Memory
from rollyard.envs.crafter.scripted.paths import Walker

_ROCK = (Material.STONE, Material.COAL, Material.IRON, Material.LAVA, Material.PATH)
_SIGNS: dict[str, tuple[Material, ...]] = {
    Material.TREE.name: (Material.GRASS,),
    Material.WATER.name: (Material.SAND, Material.GRASS),
    Kind.COW.name: (Material.GRASS,),
    Kind.ZOMBIE.name: (Material.GRASS,),
    Kind.SKELETON.name: (Material.PATH,),
}
"""The ground near which a thing is found. All else lies in rock."""
_SIGNS_REACH = 3
_LONG_SHOT, _WORTH_A_LOOK, _LIKELY = 1, 3, 8
"""What a cell is worth seeing. Whole numbers add up alike on every processor."""
_STALE_AFTER = 200
"""Steps after which animals may have come to a cell."""
_KEEP_HEADING = 10
_HOME_BIAS = 2
_SETTING_OUT = 5
"""Added to each distance, or the nearest glimpse would always win."""
_APART = np.abs(np.arange(WIDTH) - np.arange(WIDTH)[:, None])


def search(walker: Walker, thing: Material | Kind) -> Action | None:
    """Return the next action toward the best place from which to spot the thing."""
    memory = walker.memory
    lookout, since = memory.lookouts.get(thing.name, (memory.here, 0))
    if (
        distance(lookout, memory.here) <= 1
        or memory.now > since + _KEEP_HEADING
        or not walker.can_enter(lookout)
    ):
        if not (best := _best_lookout(walker, thing)):
            return None
        lookout = best
        memory.lookouts[thing.name] = lookout, memory.now
    if action := walker.go("lookout", {lookout}):
        return action
    return walker.go("unseen", set(np.flatnonzero(memory.map == UNSEEN).tolist()))


def _best_lookout(walker: Walker, thing: Material | Kind) -> Cell | None:
    memory = walker.memory
    worth = _sums(_likelihood(memory, thing), memory.sight)
    worth *= np.array(walker.costs, bool)[memory.map]
    away = _distances(memory.here)
    worth *= (away > 1) / (away + _SETTING_OUT)
    if memory.crop:
        # It grows only while the player is near.
        worth *= 1 + _HOME_BIAS * (_distances(memory.crop) < ACTIVE_WITHIN)
    for cell in walker.spared:
        worth.flat[cell] = 0
    return int(worth.argmax()) if worth.any() else None


def _likelihood(memory: Memory, thing: Material | Kind) -> NDArray[np.float32]:
    """Return how likely each cell is to show the thing, in no particular unit."""
    is_sign = np.zeros(UNSEEN + 1, np.float32)
    is_sign[list(_SIGNS.get(thing.name, _ROCK))] = 1
    signs = is_sign[memory.map]
    unseen = memory.map == UNSEEN
    seen = (~unseen & (memory.map != Material.OUTSIDE)).astype(np.float32)
    share = _sums(signs, _SIGNS_REACH) / np.maximum(_sums(seen, _SIGNS_REACH), 1)
    likelihood = unseen * (_LONG_SHOT + np.floor(_LIKELY * share))
    if isinstance(thing, Kind):
        likelihood += _WORTH_A_LOOK * signs * (memory.seen_at < memory.now - _STALE_AFTER)
    return likelihood


def _sums(values: NDArray[np.float32], radius: int) -> NDArray[np.float32]:
    """Return the total of the square around each cell."""
    band = (radius >= _APART).astype(np.float32)
    return band @ values @ band


def _distances(cell: Cell) -> NDArray[np.int64]:
    row, column = divmod(cell, WIDTH)
    return _APART[row, :, None] + _APART[column]
