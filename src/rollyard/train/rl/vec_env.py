"""A batch of environments, with observations as the arrays that a network takes."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from rollyard.batch.records import Array
from rollyard.core.controls import Controls
from rollyard.core.errors import UsageError
from rollyard.core.registry import authors_code
from rollyard.core.spec import EnvSpec
from rollyard.policies.network.layout import Layout
from rollyard.util.json import JsonObject

_KEPT_IN_TRAINING = {"achievements", "_achievements"}


class Ending(NamedTuple):
    """The last observation and the last `info` of an episode."""

    arrays: list[Array]
    info: JsonObject


class VecStep(NamedTuple):
    """The outcome of one step of a batch."""

    rewards: Array
    terminated: Array
    truncated: Array
    idle: Array
    """The environments that spent this step on their reset, and ignored their action."""
    endings: dict[int, Ending]


class Batch(Protocol):
    """Environments that are stepped together. The next actions answer `arrays` and `mask`."""

    count: int
    arrays: list[Array]
    mask: Array

    def reset(self, seeds: list[int]) -> None: ...

    def step(self, actions: Array) -> VecStep:
        """Take one action in each environment. One whose episode ends is reset."""

    def state(self) -> dict[str, Array]:
        """Return the whole state. It is empty unless the environment has snapshots."""

    def restore(self, state: Mapping[str, Array]) -> bool:
        """Go back to a state, and return whether it is one of such a batch."""

    def close(self) -> None: ...


def controls_of(spec: EnvSpec) -> Controls:
    """Return an environment's Gymnasium view, or raise an error if it has none."""
    with authors_code(f"making {spec.name}"):
        controls = spec.cls.controls(spec.build())
    if controls is None:
        raise UsageError(
            f"{spec.name} has no Gymnasium view for a network to train on. Give it `controls`, "
            "or register it with Gymnasium and name it as gym:ID."
        )
    return controls


class VecEnv:
    """The `Batch` of a Gymnasium vector environment in this process.

    Unless it is `for_training`, each environment plays the episode of its own seed.
    """

    arrays: list[Array]
    mask: Array

    def __init__(
        self, spec: EnvSpec, count: int, omit: Collection[str] = (), *, for_training: bool = False
    ) -> None:
        self.spec, self.count, self.controls = spec, count, controls_of(spec)
        faster = self.controls.training_batch if for_training else None
        with authors_code(f"making a batch of {spec.name}"):
            self.envs = (faster or self.controls.batch)(count)
        self.layout = Layout.of(
            self.envs.single_observation_space, self.envs.single_action_space, omit
        )
        self._for_training, self._has_one_seed = for_training, faster is not None
        self._resets_late = self._has_one_seed and _resets_late(self.envs)
        self._idle = np.zeros(count, np.bool_)

    def reset(self, seeds: list[int]) -> None:
        with authors_code(f"{self.spec.name}'s reset"):
            self._take(*self.envs.reset(seed=seeds[0] if self._has_one_seed else seeds))
        self._idle = np.zeros(self.count, np.bool_)

    def step(self, actions: Array) -> VecStep:
        actions = actions.astype(self.envs.single_action_space.dtype)
        if actions.dtype.kind == "f" and np.isnan(actions).any():
            raise UsageError(f"the network's action is NaN. Check {self.spec.name}'s observations.")
        with authors_code(f"{self.spec.name}'s step"):
            observations, rewards, *flags, info = self.envs.step(actions)
            self._take(observations, info)
            terminated, truncated = (np.asarray(each, np.bool_) & ~self._idle for each in flags)
            ended, idle = terminated | truncated, self._idle
            endings = {world: self._ending(info, world) for world in ended.nonzero()[0].tolist()}
        if self._resets_late:
            self._idle, rewards = ended, np.where(idle, 0.0, rewards)
        return VecStep(rewards, terminated, truncated & ~terminated, idle, endings)

    def state(self) -> dict[str, Array]:
        if not hasattr(self.envs, "snapshot"):
            return {}
        state = {f"observation.{number}": each for number, each in enumerate(self.arrays)}
        worlds = np.frombuffer(self.envs.snapshot(), np.uint8)
        return state | {"worlds": worlds, "mask": self.mask, "idle": self._idle}

    def restore(self, state: Mapping[str, Array]) -> bool:
        if "worlds" not in state:
            return False
        self.envs.restore(state["worlds"].tobytes())
        self.arrays = [state[f"observation.{number}"] for number in range(len(self.arrays))]
        self.mask, self._idle = state["mask"], state.get("idle", self._idle)
        return True

    def close(self) -> None:
        self.envs.close()

    def _take(self, observations: Any, info: JsonObject) -> None:
        self.arrays = self.layout.arrays(observations)
        self.mask = self.layout.mask(info.get("action_mask"), (self.count,))

    def _ending(self, info: JsonObject, world: int) -> Ending:
        if self._resets_late:
            last, columns = [each[world].copy() for each in self.arrays], info
        elif "final_obs" in info:
            last, columns = self.layout.arrays(info["final_obs"][world]), info.get("final_info", {})
        else:
            raise UsageError(
                f"{self.spec.name} resets on the same step, and its info has no final_obs. Add "
                "the last observation of each episode that ends, or reset on the next step."
            )
        if self._for_training:  # It needs no more, and the rest may not pickle for a worker.
            columns = {key: columns[key] for key in columns.keys() & _KEPT_IN_TRAINING}
        return Ending(last, _row(columns, world))


def _resets_late(envs: Any) -> bool:
    """Return whether a vector environment resets on the step after an episode's end."""
    mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    if mode is AutoresetMode.DISABLED:
        raise UsageError(
            f"{type(envs).__name__} does not reset its own episodes. Give it the autoreset_mode "
            "NEXT_STEP or SAME_STEP."
        )
    return mode is AutoresetMode.NEXT_STEP


def _row(columns: JsonObject, world: int) -> JsonObject:
    """Return one environment's `info`, from Gymnasium's columns."""
    held = {k: v for k, v in columns.items() if f"_{k}" in columns and columns[f"_{k}"][world]}
    return {k: _row(v, world) if isinstance(v, dict) else v[world] for k, v in held.items()}
