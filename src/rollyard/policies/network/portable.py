"""A checkpoint's network for use outside rollyard, in PyTorch's own operations alone."""

import os
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollyard.core.errors import UsageError
from rollyard.policies.network.checkpoint import WEIGHTS, Checkpoint
from rollyard.policies.network.distributions import MASKED
from rollyard.policies.network.encoders import Choices
from rollyard.policies.network.network import Network
from rollyard.policies.network.weights import network_of


class PortableNetwork(nn.Module):
    """One step of a network, from a batch of Gymnasium's observations to its actions."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        for encoder in network.encoders:
            if isinstance(encoder, Choices):
                encoder.is_compiled = False

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "PortableNetwork":
        found = Checkpoint.find(path)
        with torch.random.fork_rng(devices=[]):
            network = network_of(found.manifest, found.file(WEIGHTS), found.folder)
        return PortableNetwork(network).eval()

    def initial_state(self, count: int = 1) -> Tensor:
        """Return the state with which that many episodes start. Episode `i`'s is `[:, i]`."""
        return self.network.blank_memory(count)

    def forward(
        self, observations: Any, state: Tensor, mask: Any = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the likeliest actions, the actor's outputs, the values and the next state."""
        network = self.network

        def tensor(given: Any) -> Tensor:
            is_one = isinstance(given, Tensor)
            return given if is_one else torch.tensor(np.array(given), device=state.device)

        arrays = [tensor(reduce(getitem, part.path, observations)) for part in network.layout.parts]
        for part, array in zip(network.layout.parts, arrays, strict=True):
            if array.shape != (state.shape[1], *part.shape):
                raise UsageError(
                    f"the state is of {state.shape[1]} episodes, so give a batch of that many "
                    f"observations of {part}, not an array of shape {(*array.shape,)}."
                )
        outputs, values, state = network.step(arrays, state)
        allowed = torch.ones_like(outputs, dtype=torch.bool) if mask is None else tensor(mask) != 0
        actions = network.distribution.for_env(network.distribution.mode(outputs.detach(), allowed))
        return actions, outputs.masked_fill(~allowed, MASKED), network.unscaled(values), state
