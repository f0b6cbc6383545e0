"""The bounds of a Gymnasium space whose members are arrays or single numbers."""

from typing import Any

import numpy as np
from gymnasium import spaces


def bounds_of(space: spaces.Space[Any]) -> tuple[Any, Any] | None:
    """Return the least and the greatest value of each entry, or None for another kind of space."""
    match space:
        case spaces.Discrete():
            return space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            return space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            return np.zeros(space.shape, int), np.ones(space.shape, int)
        case spaces.Box():
            return space.low, space.high
    return None
