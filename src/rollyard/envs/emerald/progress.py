"""The reward, and all that it remembers of an episode."""

import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from rollyard.envs.emerald.game import Game
from rollyard.envs.emerald.macros import Macro
from rollyard.envs.emerald.scenarios import Scenario

Shaping = Literal["default", "legacy"]

STEP, BADGE, LOCATION, LEGACY_PRESS = -0.01, 10.0, 0.5, 0.02


@dataclass(slots=True)
class Progress:
    """What an episode has done so far, so that each thing is rewarded once."""

    steps: int = 0
    frames: int = 0
    still: int = 0
    """The steps since the game last changed."""
    digest: int = 0
    badges: int = 0
    """A bit for each that was ever held."""
    map_id: tuple[int, int] | None = None
    visited: set[tuple[int, int]] = field(default_factory=set)
    reached: list[str] = field(default_factory=list)

    def advance(self, game: Game, scenario: Scenario) -> tuple[dict[str, float], list[str], bool]:
        """Take in the game, and return the reward parts, new milestones, and if the map changed."""
        digest = _digest(game)
        self.still = self.still + 1 if digest == self.digest else 0
        self.digest = digest
        if (save := game.save) is None:
            return {}, [], False
        parts = {}
        if won := save.badges & ~self.badges:
            self.badges |= won
            parts["badge"] = BADGE * won.bit_count()
        if moved := save.map_id != self.map_id:
            if save.map_id not in self.visited:
                parts["location"] = LOCATION
            self.map_id = save.map_id
            self.visited.add(save.map_id)
        waiting = (each for each in scenario.milestones if each.name not in self.reached)
        if new := [each for each in waiting if each.when.holds(game)]:
            self.reached += [each.name for each in new]
            parts["milestone"] = sum(each.bonus for each in new)
        return parts, [each.name for each in new], moved


def legacy_parts(macro: Macro, moved: bool) -> dict[str, float]:
    """Return the old shaping, which can be farmed, and is kept to compare with old results."""
    parts = {"location": LOCATION} if moved else {}
    return parts | {"press": LEGACY_PRESS} if macro in ("press_a", "open_menu") else parts


def _digest(game: Game) -> int:
    """Return a hash of the game, less the time and what keys alone toggle: facing and screen."""
    if (save := game.save) is None:
        return zlib.crc32(game.message.encode())
    rest = _digest_of(
        game.party, game.foes, game.message, save.inventory, save.flags, save.variables
    )
    return hash((rest, save.map_id, save.position, save.money))


@lru_cache(maxsize=16)
def _digest_of(*values: object) -> int:
    """Return a CRC, as `hash` of text differs between processes, and snapshots travel."""
    return zlib.crc32(repr(values).encode())
