"""A network's actor for one episode, in compiled loops.

On one observation, nearly all of PyTorch's time goes to dispatching its operations.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollyard.batch.compiler import kernel
from rollyard.batch.records import Array
from rollyard.policies.network.encoders import Numbers
from rollyard.policies.network.network import Network


class SingleStep:
    """What `Network.step` gives the actor for a batch of one, to within rounding."""

    def __init__(self, network: Network) -> None:
        self._encoders = [
            (each, _packed(each.linear) if isinstance(each, Numbers) else None)
            for each in network.encoders
        ]
        self._norm = np.stack((network.norm.weight.detach(), network.norm.bias.detach()))
        self._eps = network.norm.eps
        self._layers = [*map(_packed, network.layers)]
        weights: Any = network.lstm.all_weights if network.lstm else ()
        self._gates = [_rows(torch.cat((a, b), 1), c + d) for a, b, c, d in weights]
        self._actor = [_packed(each) for each in network.actor.modules() if type(each) is nn.Linear]
        self._size = network.shape.lstm

    def blank_memory(self) -> Array:
        """Return the LSTM's state at an episode's start, as [layer, output or cell, unit]."""
        return np.zeros((len(self._gates), 2, self._size), np.float32)

    def __call__(self, arrays: Sequence[Array], lstm_state: Array) -> Array:
        """Return the actor's outputs, and advance `lstm_state`."""
        first, *rest = (
            _encoded(*own, each) for own, each in zip(self._encoders, arrays, strict=True)
        )
        features = _normed(sum(rest, first), self._norm, self._eps)
        for layer in self._layers:
            features += np.maximum(_linear(features, layer), 0)
        inputs = features
        for gates, state in zip(self._gates, lstm_state, strict=True):
            _advance(_linear(np.concatenate((inputs, state[0])), gates), state)
            inputs = state[0]
        outputs = np.concatenate((features, inputs)) if self._gates else features
        for hidden in self._actor[:-1]:
            outputs = np.maximum(_linear(outputs, hidden), 0)
        return _linear(outputs, self._actor[-1])


def _encoded(encoder: nn.Module, rows: Array | None, values: Array) -> Array:
    if rows is None:
        return encoder(torch.tensor(values[None]))[0].detach().numpy()
    values = values.astype(np.float32).ravel()
    return _linear(np.arcsinh(values) if encoder.squashed else values, rows)


def _packed(linear: Any) -> Array:
    return _rows(linear.weight, linear.bias)


def _rows(weight: Tensor, bias: Tensor) -> Array:
    """Return a layer as a row for each input, and then the bias."""
    return torch.cat((weight.T, bias[None])).detach().contiguous().numpy()


@kernel
def _linear(inputs: Array, rows: Array) -> Array:
    total = rows[-1].copy()
    for place in range(len(inputs)):
        value, row = inputs[place], rows[place]
        if value != 0:
            for column in range(len(total)):
                total[column] += value * row[column]
    return total


@kernel
def _normed(values: Array, norm: Array, eps: float) -> Array:
    """Return the values after layer normalisation and a ReLU."""
    mean = square = 0.0
    for value in values:
        mean += value / len(values)
    for value in values:
        square += (value - mean) ** 2 / len(values)
    scale, normed = 1 / math.sqrt(square + eps), values.copy()
    for at in range(len(values)):
        normed[at] = max((values[at] - mean) * scale * norm[0, at] + norm[1, at], 0.0)
    return normed


@kernel
def _advance(gates: Array, state: Array) -> None:
    """Step an LSTM's layer, whose gates are in PyTorch's order: input, forget, cell, output."""
    size = state.shape[1]
    for at in range(size):
        taken = math.tanh(gates[2 * size + at]) / (1 + math.exp(-gates[at]))
        state[1, at] = state[1, at] / (1 + math.exp(-gates[size + at])) + taken
        state[0, at] = math.tanh(state[1, at]) / (1 + math.exp(-gates[3 * size + at]))
