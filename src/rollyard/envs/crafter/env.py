"""Crafter as tools."""

import json
import math
import re
from collections import deque
from collections.abc import Mapping
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from rollyard.core.controls import Controls, Senses
from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.pictures import Frame
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Script, player, tool
from rollyard.envs.crafter import text
from rollyard.envs.crafter.engine.rules import ACHIEVEMENT_NAMES, ITEM_NAMES, OFFSETS, SIZE, Action
from rollyard.envs.crafter.engine.symbolic import SEMANTIC_CODES
from rollyard.envs.crafter.game import Game, load_kernels
from rollyard.envs.crafter.scripted import play
from rollyard.envs.crafter.views import Batch
from rollyard.util.json import JsonObject

if TYPE_CHECKING:
    ActionName = str
    AchievementName = str
else:
    ActionName = Literal[text.ACTION_NAMES]
    AchievementName = Literal[ACHIEVEMENT_NAMES]

PICTURE_SIZE = 288
"""Nine cells of 32 pixels, which a model or a person can make out."""
MOST_ACTIONS = 200

_ACTIONS = dict(zip(text.ACTION_NAMES, Action, strict=True))
_HEALTH_PAYS = re.compile(r"; each point of health.*?pays 0\.1\.", re.DOTALL)


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("it must be odd, so that the player is in the middle")
    return size


def _semantic_maps(game: Game) -> JsonObject:
    """Return the original's codes: of the world, by [x][y]; and of the 7×7 view, by [y][x]."""
    (x, y), view = game.position, game.view(2 * SIZE + 1, 2 * SIZE + 1)
    occupants = SEMANTIC_CODES[view.occupants]
    codes = np.where(occupants, occupants, view.materials)
    world, near = codes[SIZE - y : 2 * SIZE - y, SIZE - x : 2 * SIZE - x], slice(SIZE - 3, SIZE + 4)
    return {"semantic_map": world.T.tolist(), "semantic_map_patch7": codes[near, near].tolist()}


class Crafter(Env):
    """Survive in an open world, and unlock as many of its 22 achievements as you can.

    Call `interact` with a list of actions. Each achievement pays 1, once; each point of health
    lost costs 0.1, and each regained pays 0.1.

    A move turns you that way, and steps if the cell is free grass, path or sand: move_up is north
    and move_right is east. Lava kills. `do` acts on the cell that you face: it collects, drinks,
    hits a creature, or eats a ripe plant. Food, drink and energy run down, and health then falls.
    Kill cows to eat, and `sleep` for energy. Zombies come at night and hurt a sleeper badly.
    Skeletons shoot arrows. Swords hit harder. A plant ripens in 300 steps.
    """

    version = "1"
    isolation = "inline"
    achievements = ACHIEVEMENT_NAMES
    open_options = (
        *("max_steps", "view", "image", "stop_at_achievements", "observation"),
        *("reward", "semantic", "action_mask"),
    )

    def __init__(
        self,
        max_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000,
        view: Annotated[int, Field(ge=3, le=31), AfterValidator(_odd)] = 7,
        image: bool = False,
        stop_at_achievements: Annotated[int, Field(ge=1, le=22)]
        | Annotated[list[AchievementName], Field(min_length=1)]
        | None = None,
        observation: Literal["symbolic", "pixels"] = "symbolic",
        reward: Literal["game", "achievements"] = "game",
        semantic: bool = False,
        action_mask: bool = False,
    ) -> None:
        self.observation = observation
        self.max_steps = self.max_turns = max_steps
        self.view = view
        self.image = image
        self.goal = stop_at_achievements
        self._counts_achievements = reward == "achievements"
        self._semantic = semantic
        self._masked = action_mask
        load_kernels(frames=image, masks=action_mask)

    def instructions(self) -> str:
        rules = super().instructions()
        if self._counts_achievements:
            rules = _HEALTH_PAYS.sub(".", rules)
        return f"{rules}\n\n{text.recipes()}"

    def reset(self, seed: int) -> Observation:
        self.game = Game(seed)
        self.unlocked = self._unlocked()
        self.calls: deque[str] = deque(maxlen=3)
        return self._observe([])

    @tool
    def interact(
        self,
        actions: Annotated[list[ActionName], Field(min_length=1, max_length=MOST_ACTIONS)],
        reasoning: str = "",
    ) -> Step:
        """Play the actions in order, one step each.

        Args:
            reasoning: Why, in a few words.
        """
        game, before, began = self.game, self.unlocked, self.game.steps
        reward, news = 0.0, []
        for name in actions:
            reward += game.step(action := _ACTIONS[name])
            if reason_failed := text.why_failed(game, action):
                news.append(reason_failed)
            self.unlocked = self._unlocked()
            if game.dead or game.steps >= self.max_steps or self._goal_met():
                break
        played = game.steps - began
        self.calls.append(", ".join(text.in_short(actions[:played])))
        gained = [
            name
            for name, had, has in zip(ACHIEVEMENT_NAMES, before, self.unlocked, strict=True)
            if has and not had
        ]
        news = text.in_short(news) + [f"You unlocked {name}" for name in gained]
        if harm := game.cause_of_death:
            news.append(f"You died: {harm.name.lower()}")
        done = game.dead or self._goal_met()
        return Step(
            self._observe(news),
            len(gained) if self._counts_achievements else reward,
            done,
            truncated=not done and game.steps >= self.max_steps,
            achievements=gained,
            env_steps=played,
        )

    @tool(quits=True)
    def terminate(self, reason: str = "") -> Step:
        """End the episode."""
        return Step(self._observe(["You ended the episode"]), done=True, env_steps=0)

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        """Works through the achievements, from what it has seen alone."""
        return play(observation, rng)

    def metrics(self) -> Mapping[str, float]:
        return {"achievements": sum(self.unlocked), "steps": self.game.steps}

    @classmethod
    def run_metrics(cls, rates: Mapping[str, float]) -> Mapping[str, float]:
        logs = [math.log1p(100 * rates[name]) for name in ACHIEVEMENT_NAMES]
        return {"score": math.expm1(sum(logs) / len(logs))}

    def controls(self) -> Controls:
        calls = [Call("interact", {"actions": [name]}) for name in text.ACTION_NAMES]
        options: Any = {"observation": self.observation, "action_mask": self._masked}

        def sense() -> Senses:
            seen = self.game.frame() if self.observation == "pixels" else self.game.symbols()
            return Senses(seen, self.game.mask() if self._masked else None, calls)

        def batch(count: int) -> Batch:
            if self._counts_achievements:
                raise UsageError("a network trains on the game's reward. Leave out reward.")
            return Batch(count, "SameStep", 1, max_steps=self.max_steps, **options)

        return Controls(
            batch=batch,
            sense=sense,
            actions_of=lambda call: [_ACTIONS[name] for name in call.arguments["actions"]],
            options=options,
            metrics=lambda info, _: {"achievements": sum(map(bool, info["achievements"].values()))},
        )

    def render(self) -> Frame:
        return self.game.frame(PICTURE_SIZE)

    def snapshot(self) -> bytes:
        return json.dumps([*self.calls]).encode() + b"\n" + self.game.snapshot()

    def restore(self, snapshot: bytes) -> None:
        calls, _, game = snapshot.partition(b"\n")
        self.game.restore(game)
        self.unlocked = self._unlocked()
        self.calls = deque(json.loads(calls), maxlen=3)

    def _unlocked(self) -> tuple[bool, ...]:
        return tuple(map(bool, self.game.achievements))

    def _goal_met(self) -> bool:
        if isinstance(self.goal, list):
            return all(self.unlocked[ACHIEVEMENT_NAMES.index(name)] for name in self.goal)
        return self.goal is not None and sum(self.unlocked) >= self.goal

    def _observe(self, news: list[str]) -> Observation:
        game = self.game
        cells = text.local_map(game, self.view)
        data = {
            "inventory": dict(zip(ITEM_NAMES, game.inventory, strict=True)),
            "achievements_status": dict(zip(ACHIEVEMENT_NAMES, self.unlocked, strict=True)),
            "player_position": list(game.position),
            "player_direction": list(OFFSETS[game.facing]),
            "num_steps_taken": game.steps,
            "sleeping": game.sleeping,
            "daylight": round(game.daylight, 2),
            "local_map": cells,
        }
        if self._semantic:
            data |= _semantic_maps(game)
        lines = "".join(f"{line}.\n" for line in news)
        state = text.state(game, cells, self.unlocked, self.calls)
        return Observation(lines + state, data, [self.render()] if self.image else ())
