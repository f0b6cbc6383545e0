"""Finding a PettingZoo game, and playing its turn-based and parallel forms in one way."""

import importlib
import sys
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import pettingzoo  # type: ignore[import-untyped]

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.envs.global_state import GlobalState


class View(NamedTuple):
    """What the game shows one agent."""

    observation: Any
    info: Mapping[str, Any]


class Game:
    """One playing of a game. Agents have the library's own ids here.

    After `reset` and each `play`, `movers` has the view of each agent that must now act, and
    `leavers` that of each that has just finished. With no movers, the game is over.
    """

    def __init__(self, module: ModuleType, options: Mapping[str, Any], seed: int) -> None:
        self.is_parallel = hasattr(module, "parallel_env")
        self.movers: dict[Any, View] = {}
        self.leavers: dict[Any, View] = {}
        self.truncated = False
        """Whether a limit ended the game for the last agent that left."""
        self.played: list[Mapping[Any, Any]] = []
        self._seed, self._globals = seed, GlobalState(seed)
        with self._globals.active():
            self.env = (module.parallel_env if self.is_parallel else module.env)(**options)

    def reset(self) -> None:
        with self._globals.active():
            first = self.env.reset(seed=self._seed)
            if self.is_parallel:
                self._find_movers(*first)
            else:
                self._find_mover()

    def play(self, actions: Mapping[Any, Any]) -> dict[Any, float]:
        """Take an action for each mover, and return what that paid to anyone."""
        self.played.append(actions)
        with self._globals.active():
            if self.is_parallel:
                observations, rewards, terminations, _, infos = self.env.step(dict(actions))
                self._find_movers(observations, infos)
                self.truncated = not all(terminations.values())
            else:
                self.env.step(*actions.values())
                rewards = dict(self.env.rewards)
                self._find_mover()
        return rewards

    def render(self) -> Any:
        with self._globals.active():
            return self.env.render()

    def close(self) -> None:
        # Many games end with `pygame.quit()`, which would take the fonts from all the others.
        spared = patch("pygame.quit", lambda: None) if "pygame" in sys.modules else nullcontext()
        with self._globals.active(), spared:
            self.env.close()

    def _find_movers(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        views = {agent: View(seen, infos.get(agent, {})) for agent, seen in observations.items()}
        gone = [agent for agent in self.movers if agent not in self.env.agents]
        self.leavers = {agent: views.get(agent, View(None, {})) for agent in gone}
        self.movers = {agent: views[agent] for agent in self.env.agents}

    def _find_mover(self) -> None:
        self.movers, self.leavers = {}, {}
        while self.env.agents and not self.movers:
            agent = self.env.agent_selection
            seen, _, terminated, truncated, info = self.env.last()
            if terminated or truncated:
                self.leavers[agent], self.truncated = View(seen, info), not terminated
                self.env.step(None)
            else:
                self.movers[agent] = View(seen, info)


@cache
def find_module(name: str) -> ModuleType:
    """Return the module of a game: one of the library's, by any ending of its name, or another."""
    files = Path(pettingzoo.__file__).parent.glob("*/*_v[0-9]*.py")
    own = {f"pettingzoo.{file.parent.name}.{file.stem}": file for file in sorted(files)}
    full = next((each for each in own if f".{each}".endswith(f".{name}")), name)
    try:
        # The library now prefers its registry, which other packages' games are not in.
        with GlobalState(0).active(), warnings.catch_warnings(action="ignore"):
            module = importlib.import_module(full.strip("."))
    except ImportError as error:
        if not f"{full}.".startswith(f"{error.name}."):
            extra = f"pettingzoo[{own[full].parent.name}]" if full in own else None
            remedy = f'Run: pip install "{extra}"' if extra else "Install that."
            raise UsageError(f"{full} cannot be imported: {error}. {remedy}") from None
        hint = did_you_mean(name.rpartition(".")[2], (file.stem for file in own.values()))
        hint = hint or " Name its module, such as pettingzoo.classic.tictactoe_v3."
        raise UsageError(f"PettingZoo has no game '{name}'.{hint}") from None
    if not any(callable(getattr(module, each, None)) for each in ("env", "parallel_env")):
        raise UsageError(f"{full} is no game. Name a module that has env() or parallel_env().")
    return module
