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
    if len(sizes) == 1:
        weights: Any = lstm.all_weights[0]
        state = torch.lstm_cell(inputs, (lstm_state[0], lstm_state[1]), *weights)
        return state[0], torch.stack(state).detach()
    # Padded, as on a CPU PyTorch has a fused kernel for that form, and none for the packed one.
    real = (torch.arange(sizes[0]) < torch.tensor(sizes)[:, None]).to(inputs.device)
    steps = inputs.new_zeros(*real.shape, inputs.shape[1]).index_put((real,), inputs)
    outputs, state = lstm(steps, (lstm_state[:1].contiguous(), lstm_state[1:].contiguous()))
    return outputs[real], torch.cat(state)[:, : sizes[-1]].detach()
