"""Collecting rollouts: a network playing a batch of environments."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollyard.batch.records import Array
from rollyard.policies.network.network import Network
from rollyard.train.rl.novelty import Novelty
from rollyard.train.rl.vec_env import Batch, VecStep
from rollyard.util.json import JsonObject


class Finished(NamedTuple):
    """An episode that has ended, with its last `info`."""

    total_reward: float
    length: int
    info: JsonObject


@dataclass(slots=True)
class RolloutBuffer:
    """The steps that one PPO update learns from.

    Arrays are [step, environment]. `lstm_states` has the LSTM's state before each step.
    """

    arrays: list[Array]
    masks: Array
    lstm_states: Tensor
    actions: Tensor
    logprobs: Tensor
    values: Array
    rewards: Array
    ended: Array
    idle: Array
    """The steps that were spent on a reset. Each is an episode of its own, and teaches nothing."""
    next_values: Array
    """The value of what follows each step: nothing after a death, and after a truncation, that of
    the state at which the episode was cut."""
    episodes: list[Finished]


def as_tensors(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    """Return copies, so that sums never depend on how an array happens to be aligned."""
    return [torch.from_numpy(np.array(each, order="C")).to(device, copy=True) for each in arrays]


class Collector:
    """A network playing a batch of environments, with each one's LSTM state and return so far."""

    def __init__(self, network: Network, vec_env: Batch, novelty: Novelty | None = None) -> None:
        self.network, self.vec_env, self.novelty = network, vec_env, novelty
        self.lstm_state = network.blank_memory(vec_env.count)
        self.returns, self.lengths = np.zeros(vec_env.count), np.zeros(vec_env.count, np.int64)
        self.env_seconds = 0.0

    @torch.no_grad()
    def roll_out(self, steps: int, rng: np.random.Generator) -> RolloutBuffer:
        """Return a rollout of `steps` steps in each environment."""
        vec_env, size = self.vec_env, (steps, self.vec_env.count)
        arrays = [np.empty((steps, *each.shape), each.dtype) for each in vec_env.arrays]
        masks = np.empty((steps, *vec_env.mask.shape), np.bool_)
        lstm_states = self.lstm_state.new_empty(steps, *self.lstm_state.shape)
        rewards, at_ends = np.empty(size, np.float32), np.zeros(size, np.float32)
        ended, idle = np.empty(size, np.bool_), np.empty(size, np.bool_)
        taken, episodes = [], []
        for step in range(steps):
            for kept, now in zip(arrays, vec_env.arrays, strict=True):
                kept[step] = now
            masks[step], lstm_states[step] = vec_env.mask, self.lstm_state
            *tensors, outcome = self._step(rng)
            taken.append(tensors)
            rewards[step], idle[step] = outcome.rewards, outcome.idle
            ended[step] = outcome.terminated | outcome.truncated | outcome.idle
            if self.novelty:
                rewards[step] += self.novelty.bonus(vec_env.arrays[0], ended[step])
            if ended[step].any():
                if len(cut := outcome.truncated.nonzero()[0]):
                    lasts = zip(
                        *(outcome.endings[world].arrays for world in cut.tolist()), strict=True
                    )
                    at_ends[step, cut] = self._values(
                        [*map(np.stack, lasts)], self.lstm_state[:, cut]
                    )
                episodes += self._close_episodes(outcome, ended[step].nonzero()[0])
        outputs, actions, scaled = map(torch.cat, zip(*taken, strict=True))
        values = self.network.unscaled(scaled).cpu().numpy().reshape(size)
        following = np.vstack((values[1:], self._values(vec_env.arrays, self.lstm_state)))
        allowed = torch.from_numpy(masks).flatten(0, 1).to(outputs.device)
        return RolloutBuffer(
            arrays,
            masks,
            lstm_states,
            actions,
            self.network.distribution.score(outputs, allowed, actions)[0],
            values,
            rewards,
            ended,
            idle,
            np.where(ended, at_ends, following),
            episodes,
        )

    def _step(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor, VecStep]:
        """Sample and take one action in each environment.

        Return the actor's outputs, the actions, the values and the environments' outcome.
        """
        vec_env, distribution = self.vec_env, self.network.distribution
        mask, *arrays = as_tensors([vec_env.mask, *vec_env.arrays], self.lstm_state.device)
        outputs, values, self.lstm_state = self.network.step(arrays, self.lstm_state)
        actions = distribution.sample(outputs, mask, rng)
        given, began = distribution.for_env(actions).cpu().numpy(), time.perf_counter()
        outcome = vec_env.step(given)
        self.env_seconds += time.perf_counter() - began
        self.returns += outcome.rewards
        self.lengths += 1
        return outputs, actions, values, outcome

    def _close_episodes(self, outcome: VecStep, worlds: Array) -> list[Finished]:
        """Return the episodes that ended, and clear the state of these environments."""
        closed = [
            Finished(float(self.returns[world]), int(self.lengths[world]), ending.info)
            for world, ending in outcome.endings.items()
        ]
        self.returns[worlds] = self.lengths[worlds] = 0
        self.lstm_state[:, worlds] = 0
        return closed

    def _values(self, arrays: Sequence[Array], lstm_state: Tensor) -> Array:
        """Return the critic's values, in the units of reward."""
        scaled = self.network.step(as_tensors(arrays, lstm_state.device), lstm_state)[1]
        return self.network.unscaled(scaled).cpu().numpy()
