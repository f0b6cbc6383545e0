"""Muon: momentum that is orthogonalised before it is applied.

`torch.optim.Muon` works in bfloat16, which most CPUs only emulate, and takes matrices alone.
"""

import math
from typing import Any

import torch
from torch import Tensor

from rollyard.policies.network.network import Network

_MOMENTUM = 0.95
_COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""Keller Jordan's, for the Newton-Schulz iteration."""
_ITERATIONS = 5
_ADAMS_SIZE = 0.2
"""The usual root mean square of Adam's step. Muon's is scaled to it, so one rate serves both."""


class Muon(torch.optim.Adam):
    """Muon for a network's hidden matrices, and Adam for its other weights."""

    def __init__(self, network: Network, eps: float) -> None:
        super().__init__(network.parameters(), eps=eps, fused=True)
        self._matrices = network.hidden_matrices()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for matrix in self._matrices:
            gradient, matrix.grad = matrix.grad, None  # So that Adam passes it over.
            if gradient is None:  # As for the critic, in cloning.
                continue
            if not (state := self.state[matrix]):
                state |= {"step": matrix.new_zeros(()), "momentum": torch.zeros_like(matrix)}
            momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            direction = orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1))
            rate = self.param_groups[0]["lr"] * _ADAMS_SIZE * math.sqrt(max(direction.shape))
            matrix.sub_(direction.reshape(matrix.shape), alpha=rate)
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values brought near to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _COEFFICIENTS
    # A dead unit's momentum decays to subnormal numbers, with which a CPU is many times slower.
    matrix = torch.nn.functional.hardshrink(matrix / (matrix.norm() + 1e-12), 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
