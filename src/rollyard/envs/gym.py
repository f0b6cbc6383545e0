"""Any Gymnasium environment, played through one tool: `gym:CartPole-v1`."""

import json
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space

import rollyard.gym  # noqa: F401  (registers rollyard's own ids)
from rollyard.core.controls import Controls, Senses
from rollyard.core.env import Env
from rollyard.core.options import recordable
from rollyard.core.pictures import Frame
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Tool
from rollyard.core.wasted_turns import on_wasted_turn
from rollyard.envs.gym_making import GymMaker, Wrappers
from rollyard.envs.spaces import as_action, default_action, observe, step_tool

UNLIMITED_TURNS = 1000
"""Where an environment with no step limit of its own is truncated."""


class Gym(Env):
    """Options other than `wrappers` go to `gymnasium.make`."""

    version = "1"

    def __init__(self, id: str, wrappers: Wrappers = (), **options: Any) -> None:
        self.maker = GymMaker(id, options, wrappers)
        self.id, self.inner = id, self.maker.single()
        # An instance that is only looked at is never told to close.
        self._close = weakref.finalize(self, self.inner.close)
        limit = self.inner.spec and self.inner.spec.max_episode_steps
        self.max_turns = limit or UNLIMITED_TURNS
        self.tool = step_tool(self.inner.action_space)
        self.default_action = default_action(self.inner.action_space)

    def instructions(self) -> str:
        return (
            f"Play Gymnasium's {self.id} for the most reward. Call `step` with an action from "
            f"{self.inner.action_space}. Observations come from {self.inner.observation_space}. "
            f"A turn without a valid call plays the action {json.dumps(self.default_action)}."
        )

    def tools(self) -> Sequence[Tool]:
        return (self.tool,)

    def reset(self, seed: int) -> Observation:
        self.seen, self.info = self.inner.reset(seed=seed)
        return observe(self.seen)

    def step(self, action: Any) -> Step:
        action = as_action(self.inner.action_space, action)
        self.seen, reward, done, truncated, self.info = self.inner.step(action)
        return Step(observe(self.seen), float(reward), done, truncated=truncated)

    @on_wasted_turn
    def play_default(self) -> Step:
        return self.step(self.default_action)

    def controls(self) -> Controls:
        space, maker = self.inner.action_space, self.maker
        is_numbered = isinstance(space, Discrete) and not space.start
        call_for = _CallFor(space)
        calls = [*map(call_for, range(getattr(space, "n", 0)))] if is_numbered else call_for
        wrappers = {"wrappers": maker.wrappers} if maker.wrappers else {}
        return Controls(
            batch=maker.batch,
            sense=lambda: Senses(self.seen, self.info.get("action_mask"), calls),
            actions_of=lambda call: [int(call.arguments["action"])],
            options=recordable({**maker.options, **wrappers}),
            training_batch=maker.vector if maker.has_vector_like(self.inner) else None,
        )

    def render(self) -> Frame | None:
        frame: Any = self.inner.render() if self.inner.render_mode == "rgb_array" else None
        return None if frame is None else np.asarray(frame, np.uint8)

    def close(self) -> None:
        self._close()


@dataclass(frozen=True)
class _CallFor:
    """A function from a member of the action space to its call, which takes an array flat."""

    space: Space[Any]
    """A network checks that it was made for this."""

    def __call__(self, action: Any) -> Call:
        given = np.asarray(action)
        return Call("step", {"action": given.ravel().tolist() if given.ndim else given.item()})
