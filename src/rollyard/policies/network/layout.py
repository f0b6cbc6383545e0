"""An environment's observations as a list of arrays, each of a kind that a network can read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from rollyard.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Part:
    """One array of an observation.

    `path` leads to it in the observation. Pixels have their channels last, and a grid may.
    """

    path: tuple[str | int, ...]
    kind: Literal["numbers", "large_numbers", "choices", "grid", "pixels"]
    shape: tuple[int, ...]
    choices: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    channels_last: bool = field(default=False, compare=False)
    """It is not compared, as a network keeps the axis that it was made with."""

    def __str__(self) -> str:
        told = f"{'×'.join(map(str, self.shape)) or 1} {self.kind.removeprefix('large_')}"
        if self.kind not in ("grid", "pixels"):
            return told
        last = self.kind == "pixels" or self.channels_last
        return f"{told} (channels {'last' if last else 'first'})"


@dataclass(frozen=True, slots=True)
class Layout:
    """The arrays that a network takes, and its number of actions."""

    parts: tuple[Part, ...]
    actions: int

    @staticmethod
    def of(observations: Space[Any], actions: Space[Any]) -> "Layout":
        """Return the layout of Gymnasium spaces, or raise an error if a network cannot use them."""
        if not isinstance(actions, spaces.Discrete) or actions.start:
            raise UsageError(
                f"a network chooses from Discrete actions that start at 0, and not from {actions}. "
                "Wrap the environment so that it takes those."
            )
        return Layout(tuple(_parts(observations, ())), int(actions.n))

    def arrays(self, observation: Any) -> list[NDArray[Any]]:
        """Return the array of each part, for one observation or for a batch."""
        return [np.asarray(reduce(getitem, part.path, observation)) for part in self.parts]

    def fits(self, observation: Any, actions: int) -> bool:
        """Return whether an observation and a number of actions match this layout."""
        try:
            shapes = [array.shape for array in self.arrays(observation)]
        except (LookupError, TypeError):
            return False
        return (shapes, actions) == ([part.shape for part in self.parts], self.actions)

    def __str__(self) -> str:
        return f"{' and '.join(map(str, self.parts))}, with {self.actions} actions"


def _parts(space: Space[Any], path: tuple[str | int, ...]) -> Iterator[Part]:
    """Yield a part for each leaf of a space."""
    match space:
        case spaces.Dict():
            for key, inner in space.items():
                yield from _parts(inner, (*path, key))
        case spaces.Tuple():
            for place, inner in enumerate(space):
                yield from _parts(inner, (*path, place))
        case spaces.Discrete():
            yield Part(path, "choices", (), (int(space.n),), (int(space.start),))
        case spaces.MultiDiscrete():
            counts, starts = (tuple(each.ravel().tolist()) for each in (space.nvec, space.start))
            yield Part(path, "choices", space.shape, counts, starts)
        case spaces.MultiBinary():
            yield Part(path, "numbers", space.shape)
        case spaces.Box(shape=(first, middle, last)):
            is_picture = space.dtype == np.uint8 and space.high.max() == 255 and last <= 4
            # Of a square, the channels are the odd side out. Otherwise they are the shorter end.
            channels_last = middle != last and (first == middle or last < first)
            kind: Any = "pixels" if is_picture else "grid"
            yield Part(path, kind, space.shape, channels_last=channels_last)
        case spaces.Box():
            small = max(abs(space.low).max(), abs(space.high).max()) <= 1
            yield Part(path, "numbers" if small else "large_numbers", space.shape)
        case _:
            raise UsageError(
                f"a network cannot read observations from {type(space).__name__}. "
                "Wrap the environment so that it gives arrays."
            )
