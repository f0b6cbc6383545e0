"""Recurrent PPO: advantages, sequences, and the clipped objective.

The LSTM is run over chunks, each from the state that the policy really had there. A chunk never
crosses an episode's end, so a minibatch goes through the LSTM in one call.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollyard.batch.records import Array
from rollyard.policies.network.distributions import logprobs
from rollyard.policies.network.network import Network
from rollyard.train.rl.collector import RolloutBuffer
from rollyard.train.rl.recipe import Recipe

_SCALE_RATE = 0.05
"""How quickly the critic's units follow the returns."""
_RAREST = 1e-4
"""An action that is allowed in a smaller share of the steps gets no more of `rare_action_bonus`."""


class Losses(NamedTuple):
    """The losses and diagnostics of an update, as means over its minibatches."""

    policy_loss: float
    value_loss: float
    entropy: float
    kl: float
    clipped: float
    gradient_norm: float


def advantages_of(
    rewards: Array, values: Array, next_values: Array, ended: Array, gamma: float, gae_lambda: float
) -> Array:
    """Return generalised advantage estimates. The sum stops at an episode's end, of either kind."""
    raw_advantages = rewards + gamma * next_values - values
    carried = (gamma * gae_lambda * ~ended).astype(raw_advantages.dtype)
    for step in reversed(range(len(rewards) - 1)):
        raw_advantages[step] += carried[step] * raw_advantages[step + 1]
    return raw_advantages


def chunks_of(ended: Array, length: int) -> tuple[Array, Array]:
    """Return each chunk's indices into the flattened rollout, and which are not padding.

    Both arrays are [step, chunk].
    """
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
    """Return chunks' indices as a packed sequence, longest first, and the size of each step."""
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
    """Run PPO's epochs of minibatch updates on one rollout, and return the mean losses."""

    def flat(array: Array) -> Tensor:
        return torch.from_numpy(array).flatten(0, 1).to(rollout.lstm_states.device)

    rewards, values, ended = rollout.rewards, rollout.values, rollout.ended
    raw_advantages = advantages_of(
        rewards, values, rollout.next_values, ended, recipe.gamma, recipe.gae_lambda
    )
    returns, played = flat(raw_advantages + values), ~rollout.idle
    if not played.any():
        return Losses(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    _follow_scale(network, returns[flat(played)], 1.0 if first else _SCALE_RATE)
    targets = (returns - network.value_scale[0]) / network.value_scale[1]
    mean, spread = raw_advantages[played].mean(), raw_advantages[played].std()
    advantages = flat((raw_advantages - mean) / (spread + 1e-8))
    arrays, masks = [*map(flat, rollout.arrays)], flat(rollout.masks)
    rarity = masks.float().mean(0).clamp(min=_RAREST).rsqrt()
    places, real = chunks_of(ended, recipe.chunk if recipe.lstm else 1)
    places, real = (each[:, played.flat[places[0]]] for each in (places, real))
    batches, metrics = min(max(ended.size // recipe.batch, 1), places.shape[1]), []
    for _ in range(recipe.epochs):
        for chosen in np.array_split(rng.permutation(places.shape[1]), batches):
            rows, sizes = packed(places[:, chosen], real[:, chosen])
            at = torch.from_numpy(rows).to(advantages.device)
            step, world = at[: sizes[0]] // ended.shape[1], at[: sizes[0]] % ended.shape[1]
            lstm_state = rollout.lstm_states[step, :, world].transpose(0, 1)
            outputs, estimates, _ = network(
                [each.index_select(0, at) for each in arrays], lstm_state, sizes
            )

            allowed = masks.index_select(0, at)
            logprob, entropy = network.distribution.score(outputs, allowed, rollout.actions[at])
            logratio = logprob - rollout.logprobs[at]
            ratio, advantage = logratio.exp(), advantages[at]
            clipped_ratio = ratio.clamp(1 - recipe.clip, 1 + recipe.clip)
            terms = (
                -torch.min(ratio * advantage, clipped_ratio * advantage),
                (estimates - targets[at]).square() / 2,
                entropy,
                (ratio - 1 - logratio).detach(),
                (ratio != clipped_ratio).float(),
            )
            means = torch.stack(terms).mean(1)
            loss = means[0] + recipe.value_weight * means[1] - entropy_weight * means[2]
            if recipe.rare_action_bonus:
                each = logprobs(outputs, allowed) * allowed
                loss = loss - recipe.rare_action_bonus * (each.mean(0) * rarity).sum()
            norm = optimizer_step(network, optimiser, loss, recipe.max_norm)
            metrics.append(torch.cat((means.detach(), norm[None])))
    return Losses(*torch.stack(metrics).mean(0).tolist())


def optimizer_step(
    network: Network, optimiser: torch.optim.Optimizer, loss: Tensor, max_grad_norm: float
) -> Tensor:
    """Take one step with the gradient clipped, and return its norm before clipping."""
    optimiser.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    norm = torch.nn.utils.clip_grad_norm_(network.parameters(), max_grad_norm, foreach=True)
    optimiser.step()
    return norm


def _follow_scale(network: Network, returns: Tensor, rate: float) -> None:
    """Update the running mean and deviation of returns, which are the critic's units.

    So no environment's size of reward needs other settings.
    """
    spread = returns.std(correction=0).clamp(min=1e-2)
    network.value_scale.lerp_(torch.stack((returns.mean(), spread)), rate)
