"""A batch's passes through a model. Importing this loads torch.

Its prompts are padded on the left, so that all end in the same column. Rows that have the same
tokens so far are one sequence, which is computed once.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from rollyard.models.local.batch_cache import BatchCache
from rollyard.models.local.prefix_cache import PrefixCache, States, Tokens, shared_length
from rollyard.models.local.row import Row

Forward: TypeAlias = Callable[[torch.Tensor, torch.Tensor, Any], tuple[torch.Tensor, Any]]
"""From new tokens, the mask of all tokens and a cache, to the last logits and the cache."""
Sequel: TypeAlias = tuple[int, list[Row]]
"""A sequence's index, and those of its rows that go on with one and the same token."""

PREFILL_TOKENS = {"cpu": 2_048, "cuda": 16_384}
"""The most tokens in one pass."""
PASS_TOKENS = {"cpu": 48, "cuda": 2_048}
"""The tokens that cost about as much to read again as one more pass does."""


class Batch:
    """Sequences that read their whole prompts, into the model's own kind of cache."""

    def __init__(self, rows: list[Row], forward: Forward, device: str) -> None:
        by_prompt = defaultdict(list)
        for row in rows:
            by_prompt[tuple(row.prompt)].append(row)
        self.sequences: list[list[Row]] = [*by_prompt.values()]
        self._forward, self._device = forward, device
        self._width = max(len(row.prompt) for row in rows)
        self._pass_size = PREFILL_TOKENS.get(device, PREFILL_TOKENS["cpu"])
        self._cache: Any = None
        self._mask = torch.empty(0)

    def prefill(self) -> torch.Tensor:
        """Read the prompts, and return the logits of each sequence's first token."""
        tokens, stride = self._padded(), max(1, self._pass_size // len(self.sequences))
        for start in range(0, self._width, stride):
            end = start + stride
            logits = self._read(tokens[:, start:end], self._mask[:, :end])
        return logits

    def decode(self, sequels: list[Sequel]) -> torch.Tensor:
        """Go on with these sequences alone, and return the logits of their next tokens."""
        sequels = self._arranged(sequels)
        sources, self.sequences = [at for at, _ in sequels], [rows for _, rows in sequels]
        if sources != [*range(len(self._mask))]:
            self._reorder(sources)
        tokens = torch.tensor([rows[0].tokens[-1:] for rows in self.sequences], device=self._device)
        self._mask = torch.cat([self._mask[sources], torch.ones_like(tokens)], dim=1)
        return self._read(tokens, self._mask)

    def remember(self, index: int, row: Row) -> None:
        """Keep what a later request can use of a finished row, of the sequence at that index."""

    def _arranged(self, sequels: list[Sequel]) -> list[Sequel]:
        return sequels

    def _reorder(self, sources: list[int]) -> None:
        self._cache.reorder_cache(torch.tensor(sources, device=self._device))

    def _padded(self) -> torch.Tensor:
        """Return the padded prompts, and set their mask."""
        tokens = torch.zeros((len(self.sequences), self._width), dtype=torch.long)
        mask = torch.zeros_like(tokens)
        for index, (row, *_) in enumerate(self.sequences):
            tokens[index, -len(row.prompt) :] = torch.tensor(row.prompt)
            mask[index, -len(row.prompt) :] = 1
        self._mask = mask.to(self._device)
        return tokens.to(self._device)

    def _read(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        logits, self._cache = self._forward(tokens, mask, self._cache)
        return logits


class _Start(NamedTuple):
    """A sequence's first unknown column, and the states or the row that have those before it."""

    rows: list[Row]
    column: int
    source: States | Row


class SharingBatch(Batch):
    """Sequences that read only what neither an earlier request nor another sequence has read."""

    def __init__(
        self, rows: list[Row], forward: Forward, device: str, prefixes: PrefixCache, like: States
    ) -> None:
        super().__init__(rows, forward, device)
        self._prefixes, self._cache = prefixes, BatchCache(like, len(rows), self._width)

    def prefill(self) -> torch.Tensor:
        """Read the prompts from left to right. Each joins the passes near its first new token."""
        starts = sorted(self._starts(), key=lambda each: each.column)
        self.sequences = [each.rows for each in starts]
        tokens, joined, column = self._padded(), 0, starts[0].column
        while column < self._width:
            spare = PASS_TOKENS.get(self._device, PASS_TOKENS["cpu"])
            while joined < len(starts) and (spare := spare + column - starts[joined].column) >= 0:
                self._join(joined, starts[joined].source, column)
                joined += 1
            ahead = starts[joined].column if joined < len(starts) else self._width
            end = min(ahead, column + max(1, self._pass_size // joined))
            logits = self._read(tokens[:joined, column:end], self._mask[:joined, :end])
            column = end
        return logits

    def remember(self, index: int, row: Row) -> None:
        states = self._cache.states(index, self._padding(row), self._mask.shape[1])
        self._prefixes.add(np.array(row.prompt + row.tokens[:-1]), len(row.prompt), states)

    def _arranged(self, sequels: list[Sequel]) -> list[Sequel]:
        """Return them in the order that moves the fewest, and overwrites none that is needed."""
        staying = {each[0]: each for each in sequels if each[0] < len(sequels)}
        moving = (each for each in sequels if staying.get(each[0]) is not each)
        return [staying.get(at) or next(moving) for at in range(len(sequels))]

    def _reorder(self, sources: list[int]) -> None:
        for target, source in enumerate(sources):
            if source != target:
                self._cache.copy(source, target, self._mask.shape[1])

    def _starts(self) -> list[_Start]:
        """Return where each sequence starts.

        It borrows only from one that is at least as long, as that one reads the tokens sooner.
        """
        starts, longer = [], dict[Row, Tokens]()
        for rows in sorted(self.sequences, key=lambda rows: self._padding(rows[0])):
            tokens = np.array(rows[0].prompt)
            source: States | Row
            known, source = self._prefixes.find(tokens[:-1])  # The last is read for its logits.
            for other, others_tokens in longer.items():
                if (length := shared_length(tokens[:-1], others_tokens)) > known:
                    known, source = length, other
            starts.append(_Start(rows, self._padding(rows[0]) + known, source))
            longer[rows[0]] = tokens
        return starts

    def _join(self, index: int, source: States | Row, column: int) -> None:
        if isinstance(source, Row):
            at = [rows[0] for rows in self.sequences].index(source)
            source = self._cache.states(at, self._padding(source), column)
        self._cache.fill(index, self._padding(self.sequences[index][0]), column, source)

    def _padding(self, row: Row) -> int:
        return self._width - len(row.prompt)

    def _read(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        rows, end = mask.shape
        return self._forward(tokens, mask, self._cache.view(rows, end - tokens.shape[1], end))[0]
