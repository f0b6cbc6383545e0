"""One encoder for each kind of observation. Each gives `width` numbers, to be added together."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollyard.batch.compiler import kernel
from rollyard.batch.records import Array
from rollyard.policies.network.layout import Part


def encoder_for(part: Part, width: int, patch: int) -> nn.Module:
    """Return the encoder for one part of an observation."""
    if part.kind == "choices":
        return Choices(part, width)
    if part.kind == "pixels" and patch:
        return Patches(part, width, patch)
    return Picture(part, width) if part.kind in ("grid", "pixels") else Numbers(part, width)


class Numbers(nn.Module):
    """A linear encoder for a vector of numbers."""

    def __init__(self, part: Part, width: int) -> None:
        super().__init__()
        self.squashed = part.kind == "large_numbers"
        self.linear = nn.Linear(math.prod(part.shape), width)

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(values.shape[0], -1).float()
        # Near the identity for small values, and a logarithm for large: no statistics to keep.
        return self.linear(values.asinh() if self.squashed else values)


class Picture(nn.Module):
    """A convolutional encoder for pixels or a grid."""

    def __init__(self, part: Part, width: int) -> None:
        super().__init__()
        self.pixels = part.kind == "pixels"
        self.channels_last = self.pixels or part.channels_last
        channels, *sides = (part.shape[2], *part.shape[:2]) if self.channels_last else part.shape
        layers: list[nn.Module] = []
        for features in (16, 32, 32):
            stride = 4 if min(sides) >= 48 else 2 if min(sides) > 5 else 1
            kernel_size, padding = (4, 0) if stride == 4 else (3, 1)
            if stride > 1 or not layers:
                layers += [nn.Conv2d(channels, features, kernel_size, stride, padding), nn.ReLU()]
                sides = [(side + 2 * padding - kernel_size) // stride + 1 for side in sides]
                channels = features
        self.layers = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(channels * math.prod(sides), width)
        )

    def forward(self, values: Tensor) -> Tensor:
        values = values.permute(0, 3, 1, 2) if self.channels_last else values
        return self.layers(values / 255 if self.pixels else values.float())


class Patches(nn.Module):
    """An encoder for pixels that embeds each square patch alike, as a vision transformer does.

    It suits a picture made of tiles. Pixels beyond the last whole patch are left out.
    """

    def __init__(self, part: Part, width: int, patch: int) -> None:
        super().__init__()
        self.patch, self.rows, self.columns = patch, part.shape[0] // patch, part.shape[1] // patch
        self.embed = nn.Sequential(
            *(nn.Linear(patch * patch * part.shape[2], 32), nn.ReLU()),
            *(nn.Linear(32, 16), nn.LayerNorm(16), nn.ReLU()),
        )
        self.linear = nn.Linear(self.rows * self.columns * 16, width)

    def forward(self, values: Tensor) -> Tensor:
        whole = values[:, : self.rows * self.patch, : self.columns * self.patch]
        split = whole.reshape(values.shape[0], self.rows, self.patch, self.columns, -1)
        patches = split.transpose(2, 3).flatten(3).float()
        # Each is standardised, so that a tile looks much the same in any light.
        patches = nn.functional.layer_norm(patches, patches.shape[-1:], eps=1.0)
        return self.linear(self.embed(patches).flatten(1))


class Choices(nn.Module):
    """A linear layer on one-hot codes, as a sum of rows. Each entry's first value has no row."""

    firsts: Tensor
    starts: Tensor
    is_compiled = True
    """Whether to use our own kernels on a CPU, which PyTorch can neither trace nor export."""

    def __init__(self, part: Part, width: int) -> None:
        super().__init__()
        counts = torch.tensor(part.choices) - 1
        self.register_buffer("firsts", counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("starts", torch.tensor(part.starts), persistent=False)
        self.rows = nn.Parameter(torch.randn(int(counts.sum()) + 1, width) / math.sqrt(len(counts)))

    def forward(self, values: Tensor) -> Tensor:
        codes = values.reshape(values.shape[0], -1)
        if codes.is_cpu and self.is_compiled:
            return _RowSum.apply(self.rows, codes.contiguous(), self.firsts, self.starts)  # type: ignore[no-untyped-call]
        return self.portably(codes)

    def portably(self, codes: Tensor) -> Tensor:
        """Return the same sum on any device, several times slower on a CPU.

        The last row is the bias.
        """
        codes = codes.long() - self.starts
        places, weights = (self.firsts + codes - 1).clamp(min=0), (codes > 0).float()
        summed = nn.functional.embedding_bag(
            places, self.rows, per_sample_weights=weights, mode="sum"
        )
        return summed + self.rows[-1]


class _RowSum(torch.autograd.Function):
    """The sum of embedding rows, with compiled forward and backward passes for the CPU."""

    @staticmethod
    def forward(context: Any, rows: Tensor, *coded: Tensor) -> Tensor:
        context.coded, context.shape = [each.numpy() for each in coded], rows.shape
        sums = torch.empty(len(coded[0]), rows.shape[1])
        _gather(rows.detach().numpy(), sums.numpy(), *context.coded)
        return sums

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows = torch.zeros(context.shape)
        _scatter(rows.numpy(), grads[0].contiguous().numpy(), *context.coded)
        return rows, None, None, None


@kernel
def _gather(rows: Array, sums: Array, codes: Array, firsts: Array, starts: Array) -> None:
    """Write each sample's sum of the bias and the rows that its codes select."""
    for sample in range(len(codes)):
        total = sums[sample]
        total[:] = rows[-1]
        for entry in range(codes.shape[1]):
            code = np.int64(codes[sample, entry]) - starts[entry]
            if code > 0:
                # Held inside the table, should an environment stray from its own space.
                row = rows[min(firsts[entry] + code, len(rows)) - 1]
                for column in range(len(total)):
                    total[column] += row[column]


@kernel
def _scatter(rows: Array, grads: Array, codes: Array, firsts: Array, starts: Array) -> None:
    """Add each sample's gradient to the bias and to the rows that its codes select."""
    for sample in range(len(codes)):
        grad = grads[sample]
        for entry in range(-1, codes.shape[1]):
            code = np.int64(codes[sample, entry]) - starts[entry] if entry >= 0 else len(rows)
            if code > 0:
                row = rows[min(firsts[entry] + code, len(rows)) - 1]
                for column in range(len(row)):
                    row[column] += grad[column]
