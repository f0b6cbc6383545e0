"""The distribution of a network's actions, for each kind of action space.

Each takes the actor's outputs and a mask of the same shape, a row for each world. Its actions are
in its own form, which `for_env` turns into the environment's.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rollyard.policies.network.layout import LARGEST, ActionSpace, Layout

MASKED = -1e9
"""The logit of an action that is not allowed. Minus infinity would make its entropy NaN."""
_HALF_LOG_TAU = math.log(math.tau) / 2


def distribution_for(layout: Layout) -> "Categorical | Gaussian":
    """Return the distribution for a layout's actions."""
    if (space := layout.action_space) is None:
        return Categorical()
    return Gaussian(space) if space.kind == "numbers" else MultiCategorical(space)


def logprobs(logits: Tensor, mask: Tensor) -> Tensor:
    """Return the log-probability of each choice, with masked ones ruled out."""
    return logits.masked_fill(~mask, MASKED).log_softmax(-1)


class Categorical(nn.Module):
    """One choice, from logits."""

    def sample(self, outputs: Tensor, mask: Tensor, rng: np.random.Generator) -> Tensor:
        """Return a random action, by the Gumbel-max trick."""
        noise = np.log(rng.standard_exponential(outputs.shape, np.float32) + np.float32(1e-30))
        return self.mode(outputs - torch.from_numpy(noise).to(outputs.device), mask)

    def mode(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """Return the likeliest action."""
        return outputs.masked_fill(~mask, MASKED).argmax(-1)

    def score(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each action, and the entropy."""
        each = logprobs(outputs, mask)
        return each.gather(-1, actions[..., None])[..., 0], -(each.exp() * each).sum(-1)

    def for_env(self, actions: Tensor) -> Tensor:
        return actions


class MultiCategorical(Categorical):
    """Several independent choices, whose logits stand one after another."""

    places: Tensor
    real: Tensor
    starts: Tensor

    def __init__(self, space: ActionSpace) -> None:
        super().__init__()
        self.shape, self.dtype = space.shape, getattr(torch, space.dtype)
        counts = torch.tensor(space.counts)[:, None]
        offsets = torch.arange(max(space.counts))
        places = counts.cumsum(0) - counts + offsets.minimum(counts - 1)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("real", offsets < counts, persistent=False)
        self.register_buffer("starts", torch.tensor([*map(int, space.low)]), persistent=False)

    def mode(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return super().mode(*self._by_entry(outputs, mask))

    def score(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        logprob, entropy = super().score(*self._by_entry(outputs, mask), actions)
        return logprob.sum(-1), entropy.sum(-1)

    def for_env(self, actions: Tensor) -> Tensor:
        return (actions + self.starts).to(self.dtype).reshape(-1, *self.shape)

    def _by_entry(self, outputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return both as [world, entry, choice], padded with masked choices."""
        return outputs[:, self.places], mask[:, self.places] & self.real


class Gaussian(nn.Module):
    """Independent normal numbers, whose means are the outputs and whose deviations are learnt.

    An entry with both bounds is in units in which they are -1 and 1. The environment gets it
    clipped, and PPO learns from it as it was drawn.
    """

    low: Tensor
    high: Tensor
    middle: Tensor
    reach: Tensor

    def __init__(self, space: ActionSpace) -> None:
        super().__init__()
        self.shape, self.dtype = space.shape, getattr(torch, space.dtype)
        self.log_std = nn.Parameter(torch.zeros(len(space.low)))
        low, high = torch.tensor((space.low, space.high), dtype=torch.float64)
        is_bounded = torch.maximum(low.abs(), high.abs()) < min(LARGEST, 2**62)
        middle = torch.where(is_bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        reach = torch.where(is_bounded, (high - low) / 2, 1.0)
        for name, each in {"low": low, "high": high, "middle": middle, "reach": reach}.items():
            self.register_buffer(name, each, persistent=False)

    def sample(self, outputs: Tensor, mask: Tensor, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(outputs.shape, np.float32))
        return outputs + noise.to(outputs.device) * self.log_std.exp()

    def mode(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs

    def score(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        standard = (actions - outputs) * (-self.log_std).exp()
        constant = (self.log_std + _HALF_LOG_TAU).sum()
        entropy = constant + len(self.log_std) / 2
        return -standard.square().sum(-1) / 2 - constant, entropy.expand(outputs.shape[0])

    def for_env(self, actions: Tensor) -> Tensor:
        values = (self.middle + self.reach * actions).clamp(self.low, self.high)
        values = values if self.dtype.is_floating_point else values.round()
        return values.to(self.dtype).reshape(-1, *self.shape)
