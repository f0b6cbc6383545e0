"""The LSTM over packed sequences.

Rows are in step order, and `sizes` says how many sequences reach each step, longest first. On a
GPU the library does the work. On a CPU its packed form is slow, so there only the products are
the library's: one for each step, and one each for all that need not wait for the step before.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rollyard.batch.compiler import inlined, kernel
from rollyard.batch.records import Array

# Lambert's continued fraction for tanh, cut at its 13th term: x · above(x²) / below(x²).
# It is as exact as a float32, and unlike the C library's tanh it runs on eight values at once.
_ABOVE = np.array([1, 4095, 2552550, 523783260, 41247931725, 1159525191825, 7905853580625], "f")
_BELOW = np.array(
    [91, 120120, 41351310, 5237832600, 252070693875, 3794809718700, 7905853580625], "f"
)
_FLAT, _ONE, _HALF = np.array([9, 1, 0.5], "f")
_INPUT_GATE, _FORGET_GATE, _CELL_GATE, _OUTPUT_GATE = range(4)
_MANY_ROWS = 32
"""For one step of fewer, the library's own cell is quicker."""


def lstm_forward(
    lstm: nn.LSTM, inputs: Tensor, lstm_state: Tensor, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return each row's output, and the detached final state of the longest sequences."""
    # The kernels check no bounds.
    assert (sum(sizes), sizes[0]) == (len(inputs), lstm_state.shape[1])
    assert all(before >= after for before, after in pairwise(sizes))
    weights: Any = lstm.all_weights[0]
    if len(sizes) == 1 and not (inputs.is_cpu and len(inputs) >= _MANY_ROWS):
        state = torch.lstm_cell(inputs, (lstm_state[0], lstm_state[1]), *weights)
        return state[0], torch.stack(state).detach()
    if not inputs.is_cpu:
        return portably(lstm, inputs, lstm_state, sizes)
    return _LstmFunction.apply(inputs, lstm_state, sizes, *weights)  # type: ignore[no-untyped-call]


def portably(
    lstm: nn.LSTM, inputs: Tensor, lstm_state: Tensor, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the same as `lstm_forward`, from PyTorch's own LSTM on any device."""
    packed = PackedSequence(inputs, torch.tensor(sizes))
    outputs, state = lstm(packed, (lstm_state[:1].contiguous(), lstm_state[1:].contiguous()))
    return outputs.data, torch.cat(state)[:, : sizes[-1]].detach()


class _LstmFunction(torch.autograd.Function):
    """The LSTM's forward and backward passes for the CPU.

    `states` has the initial state's rows and then each step's, as outputs and as cells.

    A step's product is taken gate by gate, as threads share four small products out better than
    they split one.
    """

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, lstm_state: Tensor, sizes: Sequence[int], *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight_ih, weight_hh, bias_ih, bias_hh = weights
        count, width = lstm_state.shape[1:]
        gates = (inputs @ weight_ih.T).view(-1, 4, width)
        states = lstm_state.new_empty(2, count + len(inputs), width)
        states[:, :count] = lstm_state
        outputs, transposed = states[0].expand(4, -1, -1), weight_hh.view(4, width, width).mT
        arrays: Any = (
            (bias_ih + bias_hh).view(4, width).numpy(),
            gates.numpy(),
            *states.numpy(),
        )
        for row, before, size in (steps := _steps(sizes)):
            recurrent = torch.bmm(outputs.narrow(1, before, size), transposed)
            _gates_forward(row, before, recurrent.numpy(), *arrays)
        last = states[:, -sizes[-1] :].clone()
        context.save_for_backward(inputs, weight_ih, weight_hh, gates, states)
        context.mark_non_differentiable(last)
        context.steps = steps
        return states[0, count:], last

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight_ih, weight_hh, gates, states = context.saved_tensors
        count, width = states.shape[1] - len(inputs), states.shape[2]
        grad_gates, grad_cells = torch.empty_like(gates), inputs.new_zeros(count, width)
        tensors = gates, states[1], grads[0].contiguous(), grad_cells, grad_gates
        arrays: Any = [each.numpy() for each in tensors]
        by_gate, weight_hh = grad_gates.transpose(0, 1), weight_hh.view(4, width, width)
        later = inputs.new_zeros(4, 0, width)
        for row, before, size in reversed(context.steps):
            _gates_backward(row, before, size, later.numpy(), *arrays)
            if row:
                later = torch.bmm(by_gate.narrow(1, row, size), weight_hh)
        befores = torch.cat([states[0].narrow(0, *step[1:]) for step in context.steps])
        grad_sums = grad_gates.flatten(1)
        grad_bias = grad_sums.sum(0)
        grad_weights = grad_sums.T @ inputs, grad_sums.T @ befores, grad_bias, grad_bias.clone()
        return grad_sums @ weight_ih, None, None, *grad_weights


def _steps(sizes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return for each step its first row, the first of the states that it follows, and its size."""
    rows = [0, *accumulate(sizes[:-1])]
    return [*zip(rows, [0, *(sizes[0] + row for row in rows[:-1])], sizes, strict=True)]


@inlined
def _tanh(x: Any) -> Any:
    """Return tanh(x), in a form that the compiler can vectorize."""
    x = _FLAT if x > _FLAT else -_FLAT if x < -_FLAT else x
    above, below = _ABOVE[0], _BELOW[0]
    for power in range(1, len(_ABOVE)):
        above, below = above * (x * x) + _ABOVE[power], below * (x * x) + _BELOW[power]
    return x * above / below


@inlined
def _sigmoid(x: Any) -> Any:
    return _HALF + _HALF * _tanh(_HALF * x)


@kernel
def _gates_forward(
    row: int, before: int, recurrent: Array, bias: Array, gates: Array, outputs: Array, cells: Array
) -> None:
    """Run one time step: turn pre-activations into gates in place, and write the new states."""
    after, units = len(cells) - len(gates) + row, range(cells.shape[1])
    for each in range(recurrent.shape[1]):
        now = gates[row + each]
        for gate in (_INPUT_GATE, _FORGET_GATE, _OUTPUT_GATE):
            for u in units:
                now[gate, u] = _sigmoid(now[gate, u] + recurrent[gate, each, u] + bias[gate, u])
        for u in units:
            now[_CELL_GATE, u] = _tanh(
                now[_CELL_GATE, u] + recurrent[_CELL_GATE, each, u] + bias[_CELL_GATE, u]
            )
        old, cell, output = cells[before + each], cells[after + each], outputs[after + each]
        for u in units:
            cell[u] = now[_FORGET_GATE, u] * old[u] + now[_INPUT_GATE, u] * now[_CELL_GATE, u]
        for u in units:
            output[u] = now[_OUTPUT_GATE, u] * _tanh(cell[u])


@kernel
def _gates_backward(
    row: int,
    before: int,
    size: int,
    later: Array,
    gates: Array,
    cells: Array,
    grad_outputs: Array,
    grad_cells: Array,
    grad_gates: Array,
) -> None:
    """Run the backward pass of one time step.

    Write the gradients of the gate pre-activations, and propagate the cell-state gradient to the
    previous step. `later` is what each gate of the next step adds to the gradient of this one's
    output.
    """
    after, units = len(cells) - len(gates) + row, range(cells.shape[1])
    for each in range(size):
        now, grad_now, grad_output = (
            gates[row + each],
            grad_gates[row + each],
            grad_outputs[row + each].copy(),
        )
        old, cell, grad_cell = cells[before + each], cells[after + each], grad_cells[each]
        for gate in range(4 if each < later.shape[1] else 0):
            for u in units:
                grad_output[u] += later[gate, each, u]
        for u in units:
            squashed, grad_gated = _tanh(cell[u]), grad_output[u] * now[_OUTPUT_GATE, u]
            grad_now[_OUTPUT_GATE, u] = grad_gated * squashed * (_ONE - now[_OUTPUT_GATE, u])
            grad_cell[u] += grad_gated * (_ONE - squashed * squashed)
        for u in units:
            grad_candidate, candidate = grad_cell[u] * now[_INPUT_GATE, u], now[_CELL_GATE, u]
            grad_now[_INPUT_GATE, u] = grad_candidate * candidate * (_ONE - now[_INPUT_GATE, u])
            grad_now[_CELL_GATE, u] = grad_candidate * (_ONE - candidate * candidate)
        for u in units:
            grad_cell[u] *= now[_FORGET_GATE, u]
            grad_now[_FORGET_GATE, u] = grad_cell[u] * old[u] * (_ONE - now[_FORGET_GATE, u])
