"""The contract between a compiled world and the code that batches it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space

from rollyard.batch.compiler import rule
from rollyard.batch.records import Array


@rule
def _stay_cold(_world: Any) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Engine:
    """A game, with its options set. Seeds, time limits, autoreset and threads are done for it.

    `reset`, `step`, `observe` and `describe` are rules (see `compiler.rule`) at the top level of a
    module. Each handles one world, an element of an array of `world`, and is given `settings`.
    """

    version: str
    """Names the game, and any options that a snapshot depends on."""
    world: np.dtype[np.void]
    settings: tuple[Any, ...]
    """A named tuple of the numbers and arrays that all worlds share, and none writes to."""
    max_steps: int

    reset: Callable[[Any, Any, int], None]
    """(world, settings, seed). Nothing of the world's last episode may show in the new one."""
    step: Callable[[Any, Any, int], tuple[float, bool]]
    """(world, settings, action) -> reward, terminated."""
    actions: int
    action_mask: Array | None = None
    """Which actions the options allow. It is shown in `info`, and the rules must hold to it.

    A mask that changes from step to step is a field of `info` instead.
    """

    observe: Callable[[Any, Any, Any], None]
    """(world, settings, out) fills an array, or for a `Dict` space a record with its keys."""
    observation_space: Space[Any]

    describe: Callable[[Any, Any, Any], None]
    """(world, settings, out) fills a record of `info`."""
    info: np.dtype[np.void]
    labels: Mapping[str, Sequence[str]]
    """The fields of `info` that are shown as a dictionary, and the names of their entries."""
    categories: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    """The fields of `info` that are shown as a name. One whose name is None is left out."""

    render: Callable[[np.void], Array]
    """An RGB frame of a world."""
    is_sound: Callable[[np.void], bool]
    """Whether a world from a snapshot is safe for the rules to run on."""
    grain: int
    """How many worlds are stepped and observed in about ten microseconds."""
    warm: Callable[[Any], None] = _stay_cold
    """A rule that may `prefetch` what a world's next step will read, while another is stepped.

    It must change nothing and trust nothing, as another thread may be stepping that world.
    """
