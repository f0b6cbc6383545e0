"""Any Gymnasium environment, played through one tool: `gym:CartPole-v1`."""

import json
import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from pydantic import Field

import rollyard.gym  # noqa: F401  (registers rollyard's own ids)
from rollyard.core.controls import Controls, Senses
from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.options import recordable
from rollyard.core.pictures import Frame, Picture
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Tool
from rollyard.core.wasted_turns import on_wasted_turn

UNLIMITED_TURNS = 1000
"""Where an environment with no step limit of its own is truncated."""


class Gym(Env):
    """Options go to `gymnasium.make`."""

    version = "1"

    def __init__(self, id: str, **options: Any) -> None:
        try:
            self.inner = gymnasium.make(id, disable_env_checker=True, **options)
        except (gymnasium.error.Error, TypeError, ImportError) as error:
            reason = str(error).partition(" was raised from")[0]
            raise UsageError(f"Gymnasium cannot make '{id}': {reason}") from None
        self.id, self.options = id, options
        limit = self.inner.spec and self.inner.spec.max_episode_steps
        self.max_turns = limit or UNLIMITED_TURNS
        number, limits, single = bounds = _action_type(self.inner.action_space)
        self.tool = _step_tool(bounds)
        nearest_zero = [number(min(max(0, low), high)) for low, high in limits]
        self.default_action = nearest_zero[0] if single else nearest_zero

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
        return _observe(self.seen)

    def step(self, action: Any) -> Step:
        space = self.inner.action_space
        if not isinstance(space, spaces.Discrete):
            action = np.asarray(action, space.dtype).reshape(space.shape or ())
        self.seen, reward, done, truncated, self.info = self.inner.step(action)
        return Step(_observe(self.seen), float(reward), done, truncated=truncated)

    @on_wasted_turn
    def play_default(self) -> Step:
        return self.step(self.default_action)

    def controls(self) -> Controls:
        def batch(count: int) -> VectorEnv[Any, Any, Any]:
            one = partial(gymnasium.make, self.id, disable_env_checker=True, **self.options)
            return SyncVectorEnv([one] * count, autoreset_mode=AutoresetMode.SAME_STEP)

        calls = [
            Call("step", {"action": at}) for at in range(getattr(self.inner.action_space, "n", 0))
        ]
        return Controls(
            batch=batch,
            sense=lambda: Senses(self.seen, self.info.get("action_mask"), calls),
            actions_of=lambda call: [int(call.arguments["action"])],
            options=recordable(self.options),
        )

    def render(self) -> Frame | None:
        frame: Any = self.inner.render() if self.inner.render_mode == "rgb_array" else None
        return None if frame is None else np.asarray(frame, np.uint8)

    def close(self) -> None:
        self.inner.close()


@cache
def _step_tool(bounds: tuple[type, tuple[tuple[float, float], ...], bool]) -> Tool:
    """Return the `step` tool, with a schema for actions within these bounds."""

    def step(env: Gym, action: Any) -> Step:
        """Take one action."""
        return env.step(action)

    number, limits, single = bounds
    each: list[Any] = [
        Annotated[number, Field(ge=_finite(low), le=_finite(high))] for low, high in limits
    ]
    if single:
        kind = each[0]
    elif len(set(limits)) == 1:
        kind = Annotated[list[each[0]], Field(min_length=len(each), max_length=len(each))]  # type: ignore[valid-type]
    else:
        kind = tuple[*each]  # type: ignore[valid-type]
    step.__annotations__["action"] = kind
    return Tool(step)


def _action_type(space: spaces.Space[Any]) -> tuple[type, tuple[tuple[float, float], ...], bool]:
    """Return the kind of number, the limits of each, and whether an action is a single number."""
    low: Any
    high: Any
    match space:
        case spaces.Discrete():
            low, high = space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            low, high = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
        case spaces.Box():
            low, high = space.low, space.high
        case _:
            raise UsageError(
                f"actions from {type(space).__name__} cannot be offered as a tool. "
                "Wrap the environment in an Env of your own."
            )
    limits = tuple(zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True))
    return type(limits[0][0]), limits, isinstance(space, spaces.Discrete)


def _finite(limit: float) -> float | None:
    return limit if math.isfinite(limit) else None


def _observe(seen: object) -> Observation:
    """Return a Gymnasium observation as JSON text, with its RGB arrays as pictures."""
    pictures: list[Picture] = []

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return [plain(each) for each in value]
        if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,):
            pictures.append(value.copy())
            return f"picture {len(pictures)}"
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    value = plain(seen)
    return Observation(json.dumps(value), {"observation": value}, pictures)
