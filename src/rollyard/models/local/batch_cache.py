"""The key-value cache of a batch of left-padded rows. Importing this loads torch."""

from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from rollyard.models.local.prefix_cache import States

_SPARE_COLUMNS = 128


def states_in(cache: Any, model: Any) -> States | None:
    """Return the first row of a model's own cache, or None if a prefix of it cannot be reused.

    A recurrent layer keeps no state for each token, and some rotary embeddings change with the
    length of the whole sequence.
    """
    plain = type(cache) is DynamicCache and all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) and layer.keys is not None
        for layer in cache.layers
    )
    ropes = " ".join(str(getattr(module, "rope_type", "")) for module in model.modules())
    if not plain or "dynamic" in ropes or "longrope" in ropes:
        return None
    return [each[0] for layer in cache.layers for each in (layer.keys, layer.values)]


class BatchCache:
    """A cache that is written in place. The one of transformers is copied for each new token."""

    def __init__(self, like: States, rows: int, columns: int) -> None:
        self._tensors = [_allocated(each, rows, columns) for each in like]

    def states(self, row: int, start: int, end: int) -> States:
        """Return a view of some columns of a row."""
        return [each[row, :, start:end] for each in self._tensors]

    def fill(self, row: int, start: int, end: int, states: States) -> None:
        """Fill a row up to `end`: with padding before `start`, and then with these states."""
        for each in self._tensors if start else ():
            each[row, :, : min(start, end)] = 0  # The mask would not hide a NaN.
        for each, known in zip(self._tensors, states if start < end else (), strict=False):
            each[row, :, start:end] = known[:, : end - start]

    def copy(self, source: int, target: int, end: int) -> None:
        """Copy one row over another."""
        self.fill(target, 0, end, self.states(source, 0, end))

    def view(self, rows: int, start: int, end: int) -> Any:
        """Return a transformers cache of the first rows, for a pass from `start` to `end`."""
        for at, old in enumerate(self._tensors):
            if old.shape[2] < end:
                self._tensors[at] = _allocated(old[0], len(old), end)
                self._tensors[at][:rows, :, :start] = old[:rows, :, :start]
        cache: Any = DynamicCache()
        parts = [each[:rows, :, :end] for each in self._tensors]
        cache.layers = [_Layer(parts[at], parts[at + 1], start) for at in range(0, len(parts), 2)]
        return cache


class _Layer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values for one pass, which fills their last columns."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, filled: int) -> None:
        super().__init__()
        self.keys, self.values, self._filled, self.is_initialized = keys, values, filled, True

    def get_seq_length(self) -> int:
        return self._filled

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *others: Any, **named: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys[:, :, self._filled :], self.values[:, :, self._filled :] = keys, values
        self._filled += keys.shape[2]
        return self.keys, self.values


def _allocated(like: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    return like.new_empty((rows, like.shape[0], columns + _SPARE_COLUMNS, like.shape[2]))
