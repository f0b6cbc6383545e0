"""The LSTM over packed sequences.

Rows are in step order, and `sizes` says how many sequences reach each step, longest first.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def lstm_forward(
    lstm: nn.LSTM, inputs: Tensor, lstm_state: Tensor, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return each row's output, and the detached final state of the longest sequences."""
    outputs, cells = lstm_state.chunk(2)
    if len(sizes) == 1:
        weights: Any = lstm.all_weights
        states = []
        for layer, own in enumerate(weights):
            states.append(torch.lstm_cell(inputs, (outputs[layer], cells[layer]), *own))
            inputs = states[-1][0]
        return inputs, torch.stack([each[part] for part in (0, 1) for each in states]).detach()
    # Padded, as on a CPU PyTorch has a fused kernel for that form, and none for the packed one.
    real = (torch.arange(sizes[0]) < torch.tensor(sizes)[:, None]).to(inputs.device)
    steps = inputs.new_zeros(*real.shape, inputs.shape[1]).index_put((real,), inputs)
    outputs, state = lstm(steps, (outputs.contiguous(), cells.contiguous()))
    return outputs[real], torch.cat(state)[:, : sizes[-1]].detach()


@torch.no_grad()
def spread_time_scales(lstm: nn.LSTM, longest: int) -> None:
    """Set the gates' biases so that the cells start by remembering for 2 to `longest` steps.

    This is Tallec and Ollivier's chrono initialisation. PyTorch's own forgets in a few steps.
    """
    weights: Any = lstm.all_weights
    for _, _, bias, other_bias in weights:
        for each in (bias, other_bias):
            each[: 2 * lstm.hidden_size] = 0
        input_gate, forget_gate, _, _ = bias.chunk(4)
        forget_gate.uniform_(1, max(longest - 1, 1)).log_()
        input_gate.copy_(-forget_gate)
