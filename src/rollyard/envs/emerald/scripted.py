"""The player of the practice course. It reads the room from the cartridge's memory."""

from collections import deque

from rollyard.envs.emerald.game import Game
from rollyard.envs.emerald.macros import Macro

STRIDE = 6
"""The frames that a tile takes."""

_WIDTH, _HEIGHT, _OPEN = 15, 9, b".:_"
_HAS_LETTER = 0x20
_TARGETS = {"Practice Yard": b"HG", "Practice House": b"gX", "Practice Gym": b"Xc"}
"""The cell to go to without the letter, and with it."""
_WAYS: dict[Macro, int] = {
    "step_up": -_WIDTH,
    "step_down": _WIDTH,
    "step_left": -1,
    "step_right": 1,
}


def next_macro(game: Game, work: memoryview) -> Macro:
    """Return the next macro on the shortest way through the practice course."""
    if game.mode in ("dialog", "menu"):
        return "press_b"
    if game.mode != "overworld" or (save := game.save) is None:
        return "noop"
    room, (x, y) = bytes(work[: _WIDTH * _HEIGHT]), save.position
    target = room.index(_TARGETS[save.location][save.flag(_HAS_LETTER)])
    first, *rest = _route(room, y * _WIDTH + x, target)
    facing_someone = not rest and room[target] in b"gc" and first == f"step_{game.facing}"
    return "press_a" if facing_someone else first


def _route(room: bytes, start: int, target: int) -> list[Macro]:
    routes: dict[int, list[Macro]] = {start: []}
    queue = deque([start])
    while target not in routes:
        here = queue.popleft()
        for macro, stride in _WAYS.items():
            if (there := here + stride) not in routes:
                routes[there] = [*routes[here], macro]
                if room[there] in _OPEN:
                    queue.append(there)
    return routes[target]
