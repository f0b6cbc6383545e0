"""Collecting rollouts: a network playing a batch of environments."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rollyard.batch.records import Array
from rollyard.policies.network.network import MASKED, Network, logprobs
from rollyard.train.rl.vec_env import VecEnv, VecStep


@dataclass(slots=True)
class RolloutBuffer:
    """The steps that one PPO update learns from.

    Arrays are [step, environment]. `lstm_states` has the LSTM's state before each step.
    """

    arrays: list[Array]
    masks: Array
    lstm_states: Tensor
    actions: Array
    logprobs: Array
    values: Array
    rewards: Array
    ended: Array
    next_values: Array
    """The value of what follows each step: nothing after a death, and after a truncation, that of
    the state at which the episode was cut."""
    episodes: list[tuple[float, int]]
    """The return and length of each that ended."""


class Collector:
    """A network playing a batch of environments, with each one's LSTM state and return so far."""

    def __init__(self, network: Network, vec_env: VecEnv) -> None:
        self.network, self.vec_env = network, vec_env
        self.lstm_state = network.blank_memory(vec_env.count)
        self.returns, self.lengths = np.zeros(vec_env.count), np.zeros(vec_env.count, np.int64)
        self.env_seconds = 0.0

    @torch.no_grad()
    def step(self, rng: np.random.Generator) -> tuple[Array, Array, Tensor, VecStep]:
        """Sample and take one action in each environment. Call `close_episodes` next.

        Return the logits, the actions, the values and the environments' outcome.
        """
        logits, values, self.lstm_state = self.network.step(
            self._tensors(self.vec_env.arrays), self.lstm_state
        )
        scores = np.where(self.vec_env.mask, logits.cpu().numpy(), np.float32(MASKED))
        noise = np.log(rng.standard_exponential(scores.shape, np.float32) + np.float32(1e-30))
        actions = (scores - noise).argmax(1)
        began = time.perf_counter()
        outcome = self.vec_env.step(actions)
        self.env_seconds += time.perf_counter() - began
        self.returns += outcome.rewards
        self.lengths += 1
        return scores, actions, values, outcome

    def close_episodes(self, worlds: Array) -> list[tuple[float, int]]:
        """Return the ended episodes' returns and lengths, and clear their state."""
        closed = [*zip(self.returns[worlds].tolist(), self.lengths[worlds].tolist(), strict=True)]
        self.returns[worlds] = self.lengths[worlds] = 0
        self.lstm_state[:, worlds] = 0
        return closed

    @torch.no_grad()
    def roll_out(self, steps: int, rng: np.random.Generator) -> RolloutBuffer:
        """Return a rollout of `steps` steps in each environment."""
        vec_env, size = self.vec_env, (steps, self.vec_env.count)
        arrays = [np.empty((steps, *each.shape), each.dtype) for each in vec_env.arrays]
        masks = np.empty((*size, vec_env.layout.actions), np.bool_)
        logits, lstm_states = (
            np.empty(masks.shape, np.float32),
            self.lstm_state.new_empty(steps, *self.lstm_state.shape),
        )
        actions, rewards = np.empty(size, np.int64), np.empty(size, np.float32)
        ended, at_ends = np.empty(size, np.bool_), np.zeros(size, np.float32)
        scaled, episodes = [], []
        for step in range(steps):
            for kept, now in zip(arrays, vec_env.arrays, strict=True):
                kept[step] = now
            masks[step], lstm_states[step] = vec_env.mask, self.lstm_state
            logits[step], actions[step], value, outcome = self.step(rng)
            rewards[step], ended[step] = outcome.rewards, outcome.terminated | outcome.truncated
            scaled.append(value)
            if ended[step].any():
                if len(cut := outcome.truncated.nonzero()[0]):
                    at_ends[step, cut] = self._values(
                        vec_env.last_arrays(outcome, cut), self.lstm_state[:, cut]
                    )
                episodes += self.close_episodes(ended[step].nonzero()[0])
        values = self.network.unscaled(torch.stack(scaled)).cpu().numpy()
        following = np.vstack((values[1:], self._values(vec_env.arrays, self.lstm_state)))
        all_logprobs = logprobs(torch.from_numpy(logits), torch.from_numpy(masks)).numpy()
        chosen = np.take_along_axis(all_logprobs, actions[..., None], 2)[..., 0]
        next_values = np.where(ended, at_ends, following)
        return RolloutBuffer(
            arrays,
            masks,
            lstm_states,
            actions,
            chosen,
            values,
            rewards,
            ended,
            next_values,
            episodes,
        )

    def _values(self, arrays: Sequence[Array], lstm_state: Tensor) -> Array:
        """Return the critic's values, in the units of reward."""
        scaled = self.network.step(self._tensors(arrays), lstm_state)[1]
        return self.network.unscaled(scaled).cpu().numpy()

    def _tensors(self, arrays: Sequence[Array]) -> list[Tensor]:
        # Copied, so that sums never depend on how an environment's array happens to be aligned.
        return [
            torch.tensor(np.ascontiguousarray(each), device=self.lstm_state.device)
            for each in arrays
        ]
