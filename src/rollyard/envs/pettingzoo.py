"""Any PettingZoo game, played through one tool: `pettingzoo:tictactoe_v3`."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces

from rollyard.core.errors import ToolError, UsageError
from rollyard.core.multi_agent import MultiAgentEnv
from rollyard.core.options import parse_options
from rollyard.core.pictures import Frame
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Script, Tool, player
from rollyard.core.wasted_turns import on_wasted_turn
from rollyard.envs.pettingzoo_games import Game, View, find_module
from rollyard.envs.spaces import as_action, default_action, observe, step_tool

UNLIMITED_TURNS = 1000
"""Where a game is truncated, unless its `max_cycles` option is higher."""

_WON_OR_LOST = re.compile(r"pettingzoo\.classic\.(tictactoe|connect_four|chess|go)_")
_FOR_PROGRAMMERS = re.compile(
    r"```\{.*?```|^#+ (Arguments|Version History|Usage|API)\b.*?(?=^#+ |\Z)"
    r"|^(\| Import|\| Creation|This environment is part of)\b.*?\n\n",
    re.DOTALL | re.MULTILINE,
)


class PettingZoo(MultiAgentEnv):
    """Options go to the module's `parallel_env`, or else to its `env`."""

    version = "1"
    isolation = "inline"

    def __init__(self, module: str, **options: Any) -> None:
        self.module, self.options = find_module(module), options
        if "render_mode" in options:
            raise UsageError("frames are drawn when they are needed. Leave out render_mode.")
        if options and isinstance(raw := getattr(self.module, "raw_env", None), type):
            typed = parse_options(raw, f"pettingzoo:{module}", options)
            self.options = {name: typed[name] for name in options}
        try:
            self.game = Game(self.module, self.options, 0)
        except (AssertionError, ValueError, TypeError, ImportError) as error:
            raise UsageError(f"PettingZoo cannot make '{module}': {error}") from None
        self.drawn: Game | None = None
        if not (possible := getattr(self.game.env, "possible_agents", None)):
            raise UsageError(f"{module} has no possible_agents, so its seats are not known.")
        self.seats = {id: re.sub(r"[^\w.-]+", "_", str(id)) for id in possible}
        self.ids = {seat: id for id, seat in self.seats.items()}
        self.agents = [*self.seats.values()]
        self.max_turns = max(UNLIMITED_TURNS, self.options.get("max_cycles") or 0)

    @property
    def space(self) -> spaces.Space[Any]:
        """The actions of `agent`."""
        return self.game.env.action_space(self.ids[self.agent])

    def instructions(self) -> str:
        env, name = self.game.env, self.module.__name__.rpartition(".")[2]
        page = inspect.getdoc(inspect.getmodule(type(env.unwrapped))) or ""
        rules = re.sub(r"\n{3,}", "\n\n", _FOR_PROGRAMMERS.sub("", page))
        return (
            f"You are {self.agent} in PettingZoo's {name}. Play for the most reward. Call `step` "
            f"with an action from {self.space}. An action mask is shown as `legal_actions`, and "
            f"any other action is refused.\n\n{rules}"
        ).strip()

    def tools(self) -> Sequence[Tool]:
        return (step_tool(self.space),)

    def reset(self, seed: int) -> Any:
        self.close()  # Made anew, as a constructor may draw random numbers too.
        self.seed, self.game = seed, Game(self.module, self.options, seed)
        self.actions: dict[Any, Any] = {}
        self.game.reset()
        return dict.fromkeys(self.agents, Observation("The game begins.")) | self._news()

    def to_move(self) -> list[str]:
        return [self.seats[id] for id in self.game.movers]

    def step(self, action: Any) -> Step:
        legal = self._legal_now()
        if legal and not all(map(list.__contains__, legal, np.ravel(action).tolist())):
            shown = _as_argument(self.space, legal)
            raise ToolError(f"{json.dumps(action)} is not legal now. Legal actions: {shown}.")
        self.actions[self.ids[self.agent]] = as_action(self.space, action)
        if len(self.actions) < len(self.game.movers):
            return Step("")
        actions, self.actions = self.actions, {}
        rewards = {self.seats[id]: reward for id, reward in self.game.play(actions).items()}
        news = self._news()
        own = news.pop(self.agent, "")
        for seat, seen in news.items():
            self.tell(seen, seat)
        is_over = not self.game.movers
        truncated = is_over and self.game.truncated
        return Step(own, done=is_over and not truncated, truncated=truncated, rewards=rewards)

    @on_wasted_turn
    def play_default(self) -> Step | None:
        """Play for the agent; but where a loss is -1, let it try again until it forfeits."""
        legal = self._legal_now()
        if _WON_OR_LOST.match(self.module.__name__):
            return None
        first = legal and _as_argument(self.space, [each[0] for each in legal])
        step = self.step(action := first if legal else default_action(self.space))
        note = f"The action {json.dumps(action)} was played for you."
        step.observation.text = f"{note}\n{step.observation.text}".strip()
        return step

    @player
    def random(self, observation: Observation, rng: Random) -> Script:
        space = deepcopy(self.space)
        space.seed(rng.getrandbits(32))
        while True:
            legal = self._legal_now()
            numbers = [*map(rng.choice, legal)] if legal else np.ravel(space.sample()).tolist()
            yield Call("step", {"action": _as_argument(space, numbers)})

    def render(self) -> Frame | None:
        """Return a frame of a second game that follows this one, which so pays for no drawing."""
        if "rgb_array" not in self.game.env.metadata.get("render_modes", ()):
            return None
        if self.drawn is None:
            self.drawn = Game(self.module, self.options | {"render_mode": "rgb_array"}, self.seed)
            self.drawn.reset()
        for actions in self.game.played[len(self.drawn.played) :]:
            self.drawn.play(actions)
        frame = self.drawn.render()
        return None if frame is None else np.ascontiguousarray(frame, np.uint8)

    def close(self) -> None:
        for game in filter(None, (self.game, self.drawn)):
            game.close()
        self.drawn = None

    def _legal_now(self) -> list[list[int]] | None:
        return _legal(self.space, self.game.movers[self.ids[self.agent]])

    def _news(self) -> dict[str, Observation]:
        """Return what each agent that is to move, or has just finished, is shown."""
        news = {}
        for id, view in (self.game.leavers | self.game.movers).items():
            space, seen = self.game.env.action_space(id), view.observation
            shown = dict(seen) if isinstance(seen, Mapping) else {"observation": seen}
            if id in self.game.leavers:
                shown.pop("action_mask", None)
                shown["finished"] = True
            elif legal := _legal(space, view):
                shown.pop("action_mask", None)
                shown["legal_actions"] = _as_argument(space, legal)
            news[self.seats[id]] = observe(shown)
        return news


def _legal(space: spaces.Space[Any], view: View) -> list[list[int]] | None:
    """Return the legal values of each number in an action, or None if the game has no mask."""
    holders = (each for each in view if isinstance(each, Mapping) and "action_mask" in each)
    mask = next(holders, {}).get("action_mask")
    if mask is None or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return None
    masks = [mask] if isinstance(space, spaces.Discrete) else mask
    starts = np.ravel(space.start)
    # Where nothing is legal, Gymnasium takes the first value.
    return [
        (np.flatnonzero(each) + start).tolist() or [int(start)]
        for each, start in zip(masks, starts, strict=True)
    ]


def _as_argument(space: spaces.Space[Any], parts: list[Any]) -> Any:
    """Return a list with an item for each number of an action, in the shape of the tool's."""
    return parts[0] if isinstance(space, spaces.Discrete) else parts
