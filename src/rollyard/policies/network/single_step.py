"""A network's actor for one episode, in compiled loops.

On one observation, nearly all of PyTorch's time goes to dispatching its operations.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollyard.batch.compiler import inlined, kernel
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
        weights: Any = network.lstm.all_weights if network.lstm else ()
        gates = [_rows(torch.cat((a, b), 1), c + d) for a, b, c, d in weights]
        *hidden, last = (_packed(m) for m in network.actor.modules() if type(m) is nn.Linear)
        norm = np.stack((network.norm.weight.detach(), network.norm.bias.detach()))
        stacks = [*map(_packed, network.layers)], gates[:1], gates[1:], hidden
        self._weights: Any = norm, network.norm.eps, *map(_stacked, stacks), last
        self._memory = len(gates), 2, network.shape.lstm

    def blank_memory(self) -> Array:
        """Return the LSTM's state at an episode's start, as [layer, output or cell, unit]."""
        return np.zeros(self._memory, np.float32)

    def __call__(self, arrays: Sequence[Array], lstm_state: Array) -> Array:
        """Return the actor's outputs, and advance `lstm_state`."""
        total = _encoded(*self._encoders[0], arrays[0])
        for at in range(1, len(arrays)):
            total += _encoded(*self._encoders[at], arrays[at])
        return _outputs(total, lstm_state, *self._weights)


def _encoded(encoder: nn.Module, rows: Array | None, values: Array) -> Array:
    if rows is None:
        return encoder(torch.tensor(values[None]))[0].detach().numpy()
    values = np.array(values, np.float32).ravel()
    return _linear(np.arcsinh(values) if encoder.squashed else values, rows)


def _packed(linear: Any) -> Array:
    return _rows(linear.weight, linear.bias)


def _rows(weight: Tensor, bias: Tensor) -> Array:
    """Return a layer as a row for each input, and then the bias."""
    return torch.cat((weight.T, bias[None])).detach().contiguous().numpy()


def _stacked(layers: list[Array]) -> Array:
    """Return layers of one shape as one array, as compiled code takes no empty tuple."""
    return np.stack(layers) if layers else np.zeros((0, 0, 0), np.float32)


@kernel
def _outputs(
    encoded: Array,
    lstm_state: Array,
    norm: Array,
    eps: float,
    layers: Array,
    first_gates: Array,
    later_gates: Array,
    hidden: Array,
    last: Array,
) -> Array:
    """Return the actor's outputs from the sum of the encoders', and advance `lstm_state`."""
    width, size = len(encoded), lstm_state.shape[2]
    features = _normed(encoded, norm, eps)
    for layer in range(len(layers)):
        added = _linear(features, layers[layer])
        for at in range(width):
            features[at] += max(added[at], 0)
    inputs = features
    for layer in range(len(lstm_state)):
        gates = later_gates[layer - 1] if layer else first_gates[0]
        _advance(_linear(_joined(inputs, lstm_state[layer, 0]), gates), lstm_state[layer])
        inputs = lstm_state[layer, 0]
    outputs = _joined(features, inputs[:size])
    for layer in range(len(hidden)):
        outputs = _linear(outputs, hidden[layer])
        for at in range(len(outputs)):
            outputs[at] = max(outputs[at], 0)
    return _linear(outputs, last)


@kernel
def _joined(first: Array, second: Array) -> Array:
    """Return what `np.concatenate` does, which takes seconds to compile."""
    both = np.empty(len(first) + len(second), np.float32)
    for at in range(len(both)):
        both[at] = first[at] if at < len(first) else second[at - len(first)]
    return both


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
        taken = _sigmoid(gates[at]) * _tanh(gates[2 * size + at])
        state[1, at] = _sigmoid(gates[size + at]) * state[1, at] + taken
        state[0, at] = _sigmoid(gates[3 * size + at]) * _tanh(state[1, at])


@inlined
def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@inlined
def _tanh(value: float) -> float:
    """Return the hyperbolic tangent, by way of the exponential, which is quicker."""
    return 2 * _sigmoid(np.float32(2) * value) - 1  # type: ignore[arg-type]
