"""Sequences packed as a tree, so that a training pass computes what they share only once."""

from dataclasses import dataclass
from itertools import pairwise

import torch


@dataclass(frozen=True)
class PrefixTree:
    """The distinct prefixes of a padded batch, as the nodes of one sequence.

    A node is a token together with the one that follows it, so that each has a single label.
    """

    tokens: list[int]
    labels: list[int]
    positions: list[int]
    nodes: torch.Tensor
    """For each row and column, the node whose label is that token; or -1 if there is none."""

    @staticmethod
    def of(input_ids: torch.Tensor, attention_mask: torch.Tensor) -> "PrefixTree":
        found: dict[tuple[int, int, int, int], int] = {}
        nodes = torch.full(input_ids.shape, -1)
        for row, ids, mask in zip(nodes, input_ids.cpu(), attention_mask.cpu(), strict=True):
            columns, path = mask.nonzero()[:, 0], [-1]
            tokens = ids[columns].tolist()
            for position, (token, label) in enumerate(pairwise(tokens)):
                path.append(found.setdefault((path[-1], token, label, position), len(found)))
            row[columns] = torch.tensor(path[: len(tokens)], dtype=torch.long)
        tokens, labels, positions = ([key[at] for key in found] for at in (1, 2, 3))
        return PrefixTree(tokens, labels, positions, nodes)

    def inputs(self, device: torch.device) -> dict[str, torch.Tensor]:
        """Return a model's inputs, in which each node attends to itself and its ancestors."""
        mask = torch.zeros((len(self.tokens),) * 2, dtype=torch.bool, device=device)
        for row in self.nodes.to(device):
            path = row[row >= 0]
            mask[path[:, None], path] = path[:, None] >= path
        rows = {
            "input_ids": self.tokens,
            "position_ids": self.positions,
            "shift_labels": self.labels,
        }
        tensors = {name: torch.tensor([row], device=device) for name, row in rows.items()}
        return tensors | {"attention_mask": mask[None, None]}

    def unpacked(self, values: torch.Tensor) -> torch.Tensor:
        """Return a model's output for each node as one for each row and column. Padding gets 0."""
        nodes = self.nodes.to(values.device)
        return values[0, nodes].masked_fill(nodes < 0, 0)
