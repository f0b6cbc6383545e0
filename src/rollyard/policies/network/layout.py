"""An environment's observations as a list of arrays, each of a kind that a network can read."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, Literal, get_args

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.util.space_bounds import bounds_of

LARGEST = float(np.finfo(np.float32).max)
"""Stands for an infinite bound, which JSON lacks."""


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
        told += f" in {_dotted(self.path)}" * bool(self.path)
        if self.kind not in ("grid", "pixels"):
            return told
        last = self.kind == "pixels" or self.channels_last
        return f"{told} (channels {'last' if last else 'first'})"


@dataclass(frozen=True, slots=True)
class ActionSpace:
    """An action that is an array, with the least and the greatest value of each entry."""

    kind: Literal["choices", "numbers"]
    shape: tuple[int, ...]
    dtype: Literal["int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @staticmethod
    def of(space: Space[Any]) -> "ActionSpace":
        """Return the description of a Gymnasium space, or raise an error if it is no array's."""
        if (bounds := bounds_of(space)) is None:
            raise UsageError(
                f"a network cannot choose actions from {type(space).__name__}. Wrap the "
                "environment so that it takes Discrete, MultiDiscrete, MultiBinary or Box."
            )
        given: Any = np.dtype(space.dtype).name
        dtype: Any = given if given in get_args(ActionSpace.__annotations__["dtype"]) else "int64"
        low, high = (np.ravel(each).astype(float).clip(-LARGEST, LARGEST) for each in bounds)
        kind: Any = "numbers" if isinstance(space, spaces.Box) else "choices"
        return ActionSpace(kind, space.shape or (), dtype, (*low.tolist(),), (*high.tolist(),))

    @property
    def counts(self) -> list[int]:
        """The number of the actor's outputs for each entry."""
        if self.kind == "numbers":
            return [1] * len(self.low)
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]

    def __str__(self) -> str:
        low, high = (
            ", ".join(f"{each:.3g}" for each in (bounds if len({*bounds}) > 1 else bounds[:1]))
            for bounds in (self.low, self.high)
        )
        return f"actions of {'×'.join(map(str, self.shape)) or 1} {self.kind} from {low} to {high}"


@dataclass(frozen=True, slots=True)
class Layout:
    """The arrays that a network takes, and the number of its actor's outputs.

    There is no `action_space` where each output is one action, numbered from 0.
    """

    parts: tuple[Part, ...]
    actions: int
    action_space: ActionSpace | None = None

    @staticmethod
    def of(observations: Space[Any], actions: Space[Any], omit: Collection[str] = ()) -> "Layout":
        """Return the layout of Gymnasium spaces, or raise an error if a network cannot use them.

        `omit` names entries of the observation to leave out, with dots between nested keys.
        """
        entries = [*_entries(observations, ())]
        for name in {*omit} - {*entries}:
            raise UsageError(
                f"the observation has no entry '{name}' to omit.{did_you_mean(name, entries)} "
                f"Its entries: {', '.join(entries) or 'none, as it is one array'}."
            )
        if not (parts := tuple(_parts(observations, (), omit))):
            raise UsageError("nothing of the observation is left. Omit fewer entries.")
        if isinstance(actions, spaces.Discrete) and not actions.start:
            return Layout(parts, int(actions.n))
        space = ActionSpace.of(actions)
        return Layout(parts, sum(space.counts), space)

    def arrays(self, observation: Any) -> list[NDArray[Any]]:
        """Return the array of each part, for one observation or for a batch."""
        return [np.asarray(reduce(getitem, part.path, observation)) for part in self.parts]

    def mask(self, given: Any, batch: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return which of the actor's outputs are allowed, from an `action_mask` or None."""
        shape = (*batch, self.actions)
        if given is None or (self.action_space and self.action_space.kind == "numbers"):
            return np.ones(shape, np.bool_)
        with suppress(ValueError, TypeError):
            if (mask := np.asarray(given, np.bool_)).shape == shape:
                return mask
            if mask.shape == (self.actions,):  # One for the whole batch.
                return np.broadcast_to(mask, shape)
        raise UsageError(
            f"the action_mask is not one flat array of {self.actions} flags. Give a flag for each "
            "action, or for each choice of each entry in turn."
        )

    def fits(self, observation: Any, actions: int | None) -> bool:
        """Return whether an observation and a number of actions match. None is for arrays."""
        try:
            shapes = [array.shape for array in self.arrays(observation)]
        except (LookupError, TypeError):
            return False
        expected = None if self.action_space else self.actions
        return (shapes, actions) == ([part.shape for part in self.parts], expected)

    def __str__(self) -> str:
        actions = self.action_space or f"{self.actions} actions"
        return f"{' and '.join(map(str, self.parts))}, with {actions}"


def _inside(space: Space[Any]) -> Iterable[tuple[str | int, Space[Any]]]:
    """Return the keys and spaces of a dict or a tuple, and nothing for any other space."""
    if isinstance(space, spaces.Dict):
        return space.items()
    return enumerate(space) if isinstance(space, spaces.Tuple) else ()


def _dotted(path: tuple[str | int, ...]) -> str:
    return ".".join(map(str, path))


def _entries(space: Space[Any], path: tuple[str | int, ...]) -> Iterator[str]:
    """Yield the dotted name of each entry of a space, at any depth."""
    for key, inner in _inside(space):
        yield _dotted((*path, key))
        yield from _entries(inner, (*path, key))


def _parts(space: Space[Any], path: tuple[str | int, ...], omit: Collection[str]) -> Iterator[Part]:
    """Yield a part for each leaf of a space."""
    if _dotted(path) in omit:
        return
    match space:
        case spaces.Dict() | spaces.Tuple():
            for key, inner in _inside(space):
                yield from _parts(inner, (*path, key), omit)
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
            leave = f"Leave it out with --set omit={_dotted(path)}, or wrap" if path else "Wrap"
            raise UsageError(
                f"a network cannot read observations from {type(space).__name__}. "
                f"{leave} the environment so that it gives arrays."
            )
