"""How a network plays an environment: by arrays and numbers, not text and calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollyard.core.step import Call
from rollyard.util.json import JsonObject


class Senses(NamedTuple):
    """The Gymnasium view's observation, which actions are allowed, and the call for each.

    Unless actions are `Discrete` from 0, `calls` is a function from an action to its call.
    """

    observation: Any
    mask: Any | None
    calls: Sequence[Call] | Callable[[Any], Call]


@dataclass(frozen=True, kw_only=True)
class Controls:
    """The tie between tool play and a Gymnasium view that plays the same episodes."""

    batch: Callable[[int], Any]
    """A `VectorEnv` of that many, with these options, that resets on the same step."""
    sense: Callable[[], Senses]
    """Returns the present state of the episode under way."""
    actions_of: Callable[[Call], Sequence[int]]
    """The actions that a call stands for."""
    options: JsonObject = field(default_factory=dict)
    """The options that shape observations and actions. A checkpoint plays with them by default."""
    metrics: Callable[[JsonObject, bool], Mapping[str, float]] = lambda info, terminated: {}
    """The metrics of an episode of the batch, from its last `info`."""
    training_batch: Callable[[int], Any] | None = None
    """A faster `VectorEnv` for PPO alone. It takes one seed in all, and may reset a step late."""
