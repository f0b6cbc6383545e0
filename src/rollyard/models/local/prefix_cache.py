"""The keys and values of earlier requests, kept for later ones that begin the same way."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Tokens: TypeAlias = NDArray[np.int64]
States: TypeAlias = list[torch.Tensor]
"""The keys and then the values of each layer, each of heads × tokens × features."""


@dataclass(eq=False, slots=True)
class _Entry:
    tokens: Tokens
    prompt_length: int
    states: States


class PrefixCache:
    """A bounded cache of answered requests, which drops the least recently used first.

    It goes by tokens alone, so it needs no notice of an episode's end or of an edited history.
    """

    def __init__(self, max_tokens: int, max_entries: int) -> None:
        self.max_tokens, self.max_entries = max_tokens, max_entries
        self._entries: list[_Entry] = []

    @property
    def size(self) -> int:
        """The number of tokens that it holds."""
        return sum(len(each.tokens) for each in self._entries)

    def find(self, tokens: Tokens) -> tuple[int, States]:
        """Return how many of the first tokens are known, and states that begin with theirs."""
        length, entry = self._nearest(tokens)
        return length, entry.states if entry else []

    def add(self, tokens: Tokens, prompt_length: int, states: States) -> None:
        """Keep a copy of the states of a prompt and its reply, in place of the turn before."""
        length, nearest = self._nearest(tokens)
        if length == len(tokens) or len(tokens) > self.max_tokens:
            return
        if nearest and nearest.prompt_length <= min(length, prompt_length - 1):
            self._entries.remove(nearest)
        room = self.max_tokens - len(tokens)
        while self._entries and (self.size > room or len(self._entries) >= self.max_entries):
            del self._entries[0]
        self._entries.append(_Entry(tokens, prompt_length, [each.clone() for each in states]))

    def shrink(self) -> None:
        """Drop everything, and from now on hold half of what it held."""
        self.max_tokens, self._entries = self.size // 2, []

    def _nearest(self, tokens: Tokens) -> tuple[int, _Entry | None]:
        """Return the longest shared prefix's length and entry, and mark that as used."""
        lengths = [shared_length(tokens, each.tokens) for each in self._entries]
        if not any(lengths):
            return 0, None
        at = max(reversed(range(len(lengths))), key=lengths.__getitem__)
        self._entries.append(self._entries.pop(at))
        return lengths[at], self._entries[-1]


def shared_length(a: Tokens, b: Tokens) -> int:
    """Return the length of the longest prefix of both."""
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    return int(differs.argmax()) if differs.any() else length
