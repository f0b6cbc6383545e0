"""A network playing a batch of worlds, and the rollouts that come of it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rollyard.batch.records import Array
from rollyard.policies.network.network import MASKED, Network, log_chances
from rollyard.train.rl.vec_env import Arena, Outcome


@dataclass(slots=True)
class Rollout:
    """Arrays are [step, world]. `memories` has what the network remembered before each step."""

    arrays: list[Array]
    masks: Array
    memories: Tensor
    actions: Array
    log_chances: Array
    values: Array
    rewards: Array
    ended: Array
    onward: Array
    """The value of what follows each step: nothing after a death, and after a truncation, that of
    the state at which the episode was cut."""
    episodes: list[tuple[float, int]]
    """The return and length of each that ended."""


class Actor:
    def __init__(self, network: Network, arena: Arena) -> None:
        self.network, self.arena = network, arena
        self.memory = network.blank_memory(arena.count)
        self.returns, self.lengths = np.zeros(arena.count), np.zeros(arena.count, np.int64)
        self.world_seconds = 0.0

    @torch.no_grad()
    def step(self, rng: np.random.Generator) -> tuple[Array, Array, Tensor, Outcome]:
        """Logits, actions, values and what came of them. Call `close_episodes` next."""
        logits, values, self.memory = self.network.step(
            self._tensors(self.arena.arrays), self.memory
        )
        scores = np.where(self.arena.mask, logits.cpu().numpy(), np.float32(MASKED))
        noise = np.log(rng.standard_exponential(scores.shape, np.float32) + np.float32(1e-30))
        actions = (scores - noise).argmax(1)
        began = time.perf_counter()
        outcome = self.arena.step(actions)
        self.world_seconds += time.perf_counter() - began
        self.returns += outcome.rewards
        self.lengths += 1
        return scores, actions, values, outcome

    def close_episodes(self, worlds: Array) -> list[tuple[float, int]]:
        closed = [*zip(self.returns[worlds].tolist(), self.lengths[worlds].tolist(), strict=True)]
        self.returns[worlds] = self.lengths[worlds] = 0
        self.memory[:, worlds] = 0
        return closed

    @torch.no_grad()
    def roll_out(self, steps: int, rng: np.random.Generator) -> Rollout:
        arena, size = self.arena, (steps, self.arena.count)
        arrays = [np.empty((steps, *each.shape), each.dtype) for each in arena.arrays]
        masks = np.empty((*size, arena.layout.actions), np.bool_)
        logits, memories = (
            np.empty(masks.shape, np.float32),
            self.memory.new_empty(steps, *self.memory.shape),
        )
        actions, rewards = np.empty(size, np.int64), np.empty(size, np.float32)
        ended, at_ends = np.empty(size, np.bool_), np.zeros(size, np.float32)
        scaled, episodes = [], []
        for step in range(steps):
            for kept, now in zip(arrays, arena.arrays, strict=True):
                kept[step] = now
            masks[step], memories[step] = arena.mask, self.memory
            logits[step], actions[step], value, outcome = self.step(rng)
            rewards[step], ended[step] = outcome.rewards, outcome.terminated | outcome.truncated
            scaled.append(value)
            if ended[step].any():
                if len(cut := outcome.truncated.nonzero()[0]):
                    at_ends[step, cut] = self._values(
                        arena.last_arrays(outcome, cut), self.memory[:, cut]
                    )
                episodes += self.close_episodes(ended[step].nonzero()[0])
        values = self.network.unscaled(torch.stack(scaled)).cpu().numpy()
        following = np.vstack((values[1:], self._values(arena.arrays, self.memory)))
        chances = log_chances(torch.from_numpy(logits), torch.from_numpy(masks)).numpy()
        chosen = np.take_along_axis(chances, actions[..., None], 2)[..., 0]
        onward = np.where(ended, at_ends, following)
        return Rollout(
            arrays, masks, memories, actions, chosen, values, rewards, ended, onward, episodes
        )

    def _values(self, arrays: Sequence[Array], memory: Tensor) -> Array:
        scaled = self.network.step(self._tensors(arrays), memory)[1]
        return self.network.unscaled(scaled).cpu().numpy()

    def _tensors(self, arrays: Sequence[Array]) -> list[Tensor]:
        # Copied, so that sums never depend on how an environment's array happens to be aligned.
        return [
            torch.tensor(np.ascontiguousarray(each), device=self.memory.device) for each in arrays
        ]
