"""Terrarium for `gymnasium.make` and `gymnasium.make_vec`."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rollyard.batch.records import Array
from rollyard.batch.views import BatchView, SingleView
from rollyard.batch.worlds import Worlds
from rollyard.core.errors import UsageError
from rollyard.core.options import parse_options
from rollyard.envs.terrarium.engine.batched import advise
from rollyard.envs.terrarium.engine.rules import SPELL, Mode
from rollyard.envs.terrarium.options import Options
from rollyard.envs.terrarium.parser import parse


class Single(SingleView):
    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_options(options).engine(), render_mode)

    def teacher(self) -> int:
        """Return the action that the teacher would take now."""
        return int(taught(self._worlds)[0])

    def direct(self, words: str) -> None:
        """Steer the creature, by a mode's name or in plain words, from the next observation on."""
        steer(self._worlds, _mode_of(words))


class Batch(BatchView):
    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(_options(options).engine(), num_envs, autoreset_mode, threads, render_mode)

    def teacher(self) -> Array:
        return taught(self._worlds)

    def direct(self, words: str) -> None:
        steer(self._worlds, _mode_of(words))


def taught(worlds: Worlds, *, two_rules: bool = False) -> Array:
    """Return the teacher's action for each world, or that of the two rules."""
    states = worlds.states("teacher")
    actions = np.empty(len(states), np.int64)
    advise(states, worlds.engine.settings[0], not two_rules, actions)
    return actions


def steer(worlds: Worlds, mode: Mode) -> None:
    """Give every creature a directive, which overrides its user's for a spell."""
    creatures = worlds.states("direct")["creature"]
    creatures["steer"], creatures["steer_until"] = mode, creatures["tick"] + 1 + SPELL


def _mode_of(words: str) -> Mode:
    if not isinstance(words, str) or (mode := parse(words)) is None:
        raise UsageError(f"{str(words)[:80]!r} is no directive. Try a mode's name, such as 'hide'.")
    return mode


def _options(given: dict[str, Any]) -> Options:
    return Options(**parse_options(Options, "Terrarium", given))
