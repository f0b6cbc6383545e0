"""Recurrent PPO: advantages, sequences, and the clipped objective.

The LSTM is run over chunks, each from the memory that the actor really had there. A chunk never
crosses an episode's end, so a minibatch goes through the LSTM in one call, packed without padding.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollyard.batch.records import Array
from rollyard.policies.network.network import Network, logprobs
from rollyard.train.rl.collector import RolloutBuffer
from rollyard.train.rl.recipe import Recipe

_SCALE_PACE = 0.05
"""How quickly the critic's units follow the returns."""


class Losses(NamedTuple):
    policy_loss: float
    value_loss: float
    entropy: float
    kl: float
    clipped: float
    gradient_norm: float


def advantages_of(
    rewards: Array, values: Array, next_values: Array, ended: Array, gamma: float, gae_lambda: float
) -> Array:
    """Generalised advantage estimation. The sum stops at an episode's end, of either kind."""
    raw_advantages = rewards + gamma * next_values - values
    carried = (gamma * gae_lambda * ~ended).astype(raw_advantages.dtype)
    for step in reversed(range(len(rewards) - 1)):
        raw_advantages[step] += carried[step] * raw_advantages[step + 1]
    return raw_advantages


def chunks_of(ended: Array, length: int) -> tuple[Array, Array]:
    """As [step, chunk]: places in the flattened rollout, and which are real and not padding."""
    steps, worlds = ended.shape
    step = np.arange(steps)[:, None]
    begins = np.vstack((np.ones((1, worlds), np.bool_), ended[:-1]))
    since = step - np.maximum.accumulate(step * begins)
    firsts = np.flatnonzero((since % length == 0).T)
    sizes = np.diff(firsts, append=ended.size)
    offsets = np.arange(sizes.max())[:, None]
    world, at = np.divmod(firsts + np.minimum(offsets, sizes - 1), steps)
    return at * worlds + world, offsets < sizes


def packed(places: Array, real: Array) -> tuple[Array, list[int]]:
    """Some chunks' real places, longest chunk first at each step, and how many each step has."""
    order = np.argsort(-real.sum(0), kind="stable")
    return places[:, order][real[:, order]], [size for size in real.sum(1).tolist() if size]


def learn(
    network: Network,
    optimiser: torch.optim.Optimizer,
    rollout: RolloutBuffer,
    recipe: Recipe,
    entropy_weight: float,
    rng: np.random.Generator,
    *,
    first: bool,
) -> Losses:
    def flat(array: Array) -> Tensor:
        return torch.from_numpy(array).flatten(0, 1).to(rollout.memories.device)

    rewards, values, ended = rollout.rewards, rollout.values, rollout.ended
    raw_advantages = advantages_of(
        rewards, values, rollout.next_values, ended, recipe.gamma, recipe.gae_lambda
    )
    targets = _rescaled(network, flat(raw_advantages + values), 1.0 if first else _SCALE_PACE)
    advantages = flat((raw_advantages - raw_advantages.mean()) / (raw_advantages.std() + 1e-8))
    arrays, masks = [*map(flat, rollout.arrays)], flat(rollout.masks)
    actions, before = flat(rollout.actions), flat(rollout.logprobs)
    places, real = chunks_of(ended, recipe.chunk if recipe.lstm else 1)
    batches, figures = min(max(ended.size // recipe.batch, 1), places.shape[1]), []
    for _ in range(recipe.epochs):
        for chosen in np.array_split(rng.permutation(places.shape[1]), batches):
            rows, sizes = packed(places[:, chosen], real[:, chosen])
            at = torch.from_numpy(rows).to(advantages.device)
            step, world = at[: sizes[0]] // ended.shape[1], at[: sizes[0]] % ended.shape[1]
            lstm_state = rollout.memories[step, :, world].transpose(0, 1)
            logits, estimates, _ = network(
                [each.index_select(0, at) for each in arrays], lstm_state, sizes
            )

            chances = logprobs(logits, masks.index_select(0, at))
            logratio = chances.gather(1, actions[at][:, None])[:, 0] - before[at]
            ratio, gain = logratio.exp(), advantages[at]
            bounded = ratio.clamp(1 - recipe.clip, 1 + recipe.clip)
            terms = (
                -torch.min(ratio * gain, bounded * gain),
                (estimates - targets[at]).square() / 2,
                -(chances.exp() * chances).sum(1),
                (ratio - 1 - logratio).detach(),
                (ratio != bounded).float(),
            )
            means = torch.stack(terms).mean(1)
            loss = means[0] + recipe.value_weight * means[1] - entropy_weight * means[2]
            norm = optimizer_step(network, optimiser, loss, recipe.max_norm)
            figures.append(torch.cat((means.detach(), norm[None])))
    return Losses(*torch.stack(figures).mean(0).tolist())


def optimizer_step(
    network: Network, optimiser: torch.optim.Optimizer, loss: Tensor, most: float
) -> Tensor:
    optimiser.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    norm = torch.nn.utils.clip_grad_norm_(network.parameters(), most, foreach=True)
    optimiser.step()
    return norm


def _rescaled(network: Network, returns: Tensor, pace: float) -> Tensor:
    """In the critic's units, so that no environment's size of reward needs other settings."""
    spread = returns.std(correction=0).clamp(min=1e-2)
    network.value_scale.lerp_(torch.stack((returns.mean(), spread)), pace)
    return (returns - network.value_scale[0]) / network.value_scale[1]
