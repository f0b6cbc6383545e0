"""A batch of environments, with observations as the arrays that a network takes."""

from typing import Any, NamedTuple

import numpy as np

from rollyard.batch.records import Array
from rollyard.core.controls import Controls
from rollyard.core.errors import UsageError
from rollyard.core.registry import authors_code
from rollyard.core.spec import EnvSpec
from rollyard.policies.network.layout import Layout
from rollyard.util.json import JsonObject


class VecStep(NamedTuple):
    """The outcome of one step of a batch."""

    rewards: Array
    terminated: Array
    truncated: Array
    info: JsonObject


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
    """A Gymnasium vector environment that keeps its latest observations and action mask.

    `arrays` and `mask` are always those that the next actions answer.
    """

    arrays: list[Array]
    mask: Array

    def __init__(self, spec: EnvSpec, count: int) -> None:
        self.spec, self.count, self.controls = spec, count, controls_of(spec)
        with authors_code(f"making a batch of {spec.name}"):
            self.envs = self.controls.batch(count)
        self.layout = Layout.of(self.envs.single_observation_space, self.envs.single_action_space)
        self._all_allowed = np.ones((count, self.layout.actions), np.bool_)

    def reset(self, seeds: list[int]) -> None:
        with authors_code(f"{self.spec.name}'s reset"):
            self._take(*self.envs.reset(seed=seeds))

    def step(self, actions: Array) -> VecStep:
        """Take one action in each environment. One whose episode ends is reset at once."""
        with authors_code(f"{self.spec.name}'s step"):
            observations, rewards, terminated, truncated, info = self.envs.step(actions)
        self._take(observations, info)
        return VecStep(rewards, terminated, truncated & ~terminated, info)

    def last_arrays(self, outcome: VecStep, worlds: Array) -> list[Array]:
        """Return the final observations of the episodes that ended in those environments."""
        each = (self.layout.arrays(outcome.info["final_obs"][world]) for world in worlds)
        return [np.stack(part) for part in zip(*each, strict=True)]

    def snapshot(self) -> bytes | None:
        """Return the batch's whole state, or None, as only a compiled environment has one."""
        return self.envs.snapshot() if hasattr(self.envs, "snapshot") else None

    def close(self) -> None:
        self.envs.close()

    def _take(self, observations: Any, info: JsonObject) -> None:
        self.arrays = self.layout.arrays(observations)
        mask = info.get("action_mask")
        self.mask = self._all_allowed if mask is None else np.asarray(mask, np.bool_)


def last_info(outcome: VecStep, world: int) -> JsonObject:
    """Return one environment's `info` at its episode's end, from Gymnasium's columns."""

    def row(columns: JsonObject) -> JsonObject:
        held = {k: v for k, v in columns.items() if f"_{k}" in columns and columns[f"_{k}"][world]}
        return {k: row(v) if isinstance(v, dict) else v[world] for k, v in held.items()}

    return row(outcome.info.get("final_info", {}))
