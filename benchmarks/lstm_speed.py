"""Whole PPO updates with our compiled LSTM, against the same with PyTorch's, packed and padded.

python benchmarks/lstm_speed.py
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from unittest.mock import patch

import torch
from torch import Tensor, nn

from rollyard import Store
from rollyard.policies.network import lstm, network
from rollyard.train.rl.learner import Learner
from rollyard.train.rl.recipe_loader import members_of
from rollyard.util.machine import cores

ROUNDS, SECONDS = 3, 3


def padded(
    layer: nn.LSTM, inputs: Tensor, state: Tensor, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return what `lstm_forward` does, through the form for which PyTorch has a fused kernel."""
    if len(sizes) == 1:
        cell = torch.lstm_cell(inputs, (state[0], state[1]), *layer.all_weights[0])
        return cell[0], torch.stack(cell).detach()
    real = torch.arange(sizes[0]) < torch.tensor(sizes)[:, None]
    steps = inputs.new_zeros(*real.shape, inputs.shape[1]).index_put((real,), inputs)
    outputs, last = layer(steps, (state[:1].contiguous(), state[1:].contiguous()))
    return outputs[real], torch.cat(last)[:, : sizes[-1]].detach()


def rate(learner: Learner, forward: Callable[..., tuple[Tensor, Tensor]]) -> float:
    with patch.object(network, "lstm_forward", forward):
        began, before = time.perf_counter(), learner.steps
        while time.perf_counter() - began < SECONDS:
            learner.update(0)
        return (learner.steps - before) / (time.perf_counter() - began)


def main() -> None:
    torch.set_num_threads(cores())
    ways = {"ours": lstm.lstm_forward, "packed": lstm.portably, "padded": padded}
    with tempfile.TemporaryDirectory() as folder:
        for recipe in ("pure_reward_full", "terrarium", "crafter"):
            learner = Learner(members_of(recipe, {})[0], torch.device("cpu"), Store(folder))
            learner.enter(0)
            learner.update(0)  # Loads the kernels.
            # They take turns, so that a slow spell of the machine falls on all of them.
            rounds = [[rate(learner, way) for way in ways.values()] for _ in range(ROUNDS)]
            rates = dict(zip(ways, map(statistics.median, zip(*rounds, strict=True)), strict=True))
            told = ", ".join(f"{name} {each:,.0f}" for name, each in rates.items())
            gain = rates["ours"] / max(rates["packed"], rates["padded"])
            print(f"{recipe}: {told} steps/s; {gain:.2f}× the better of PyTorch's")


if __name__ == "__main__":
    main()
