"""What an agent can do, as keys for each frame."""

from typing import Literal

from rollyard.envs.emerald.emulator import DOWN, LEFT, RIGHT, SELECT, START, UP, A, B

Macro = Literal[
    "noop",
    "step_up",
    "step_down",
    "step_left",
    "step_right",
    "press_a",
    "press_b",
    "press_start",
    "press_select",
    "open_menu",
    "close_menu",
    "mash_a",
]

USUAL_FRAMES, MOST_FRAMES = 6, 120

_KEYS: dict[Macro, int] = {
    "step_up": UP,
    "step_down": DOWN,
    "step_left": LEFT,
    "step_right": RIGHT,
    "press_a": A,
    "press_b": B,
    "press_start": START,
    "press_select": SELECT,
    "open_menu": START,
    "close_menu": B,
}


def frames_for(asked: int | None, default: int | None) -> int:
    """Return the frames that a macro is given: the default for none or 0, and at most 120."""
    return min(asked or default or USUAL_FRAMES, MOST_FRAMES)


def keys_of(macro: Macro, frames: int) -> list[int]:
    """Return the keys held in each frame of a macro.

    A key is let go for the last frame, so a press takes two frames even if it is given one.
    """
    if macro == "noop":
        return [0] * frames
    held = range(max(frames - 1, 1))
    if macro == "mash_a":
        return [*(A if frame % 4 < 2 else 0 for frame in held), 0]
    return [_KEYS[macro]] * len(held) + [0]
