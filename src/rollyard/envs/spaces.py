"""Gymnasium's spaces as an agent meets them: actions as a tool, and observations as JSON."""

import json
import math
from functools import cache
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from rollyard.core.errors import UsageError
from rollyard.core.pictures import Picture
from rollyard.core.step import Observation, Step
from rollyard.core.tools import Tool
from rollyard.util.space_bounds import bounds_of


def step_tool(space: spaces.Space[Any]) -> Tool:
    """Return the tool that hands an action from the space to an environment's `step` method."""
    return _step_tool(_action_type(space))


def default_action(space: spaces.Space[Any]) -> Any:
    """Return the action nearest to zero, as the tool takes it."""
    number, limits, single = _action_type(space)
    nearest_zero = [number(min(max(0, low), high)) for low, high in limits]
    return nearest_zero[0] if single else nearest_zero


def as_action(space: spaces.Space[Any], given: Any) -> Any:
    """Return the tool's argument as a member of the space."""
    if isinstance(space, spaces.Discrete):
        return given
    return np.asarray(given, space.dtype).reshape(space.shape or ())


@cache
def _step_tool(bounds: tuple[type, tuple[tuple[float, float], ...], bool]) -> Tool:
    """Return the `step` tool, with a schema for actions within these bounds."""

    def step(env: Any, action: Any) -> Step:
        """Take one action."""
        return env.step(action)

    number, limits, single = bounds
    each: list[Any] = [
        Annotated[number, Field(ge=_finite(low), le=_finite(high))] for low, high in limits
    ]
    if single:
        kind = each[0]
    elif len(set(limits)) == 1:
        kind = Annotated[list[each[0]], Field(min_length=len(each), max_length=len(each))]  # type: ignore[valid-type]
    else:
        kind = tuple[*each]  # type: ignore[valid-type]
    step.__annotations__["action"] = kind
    return Tool(step)


def _action_type(space: spaces.Space[Any]) -> tuple[type, tuple[tuple[float, float], ...], bool]:
    """Return the kind of number, the limits of each, and whether an action is a single number."""
    if (bounds := bounds_of(space)) is None:
        raise UsageError(
            f"actions from {type(space).__name__} cannot be offered as a tool. "
            "Add a wrapper that takes one array, or write an Env of your own."
        )
    low, high = bounds
    limits = tuple(zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True))
    return type(limits[0][0]), limits, isinstance(space, spaces.Discrete)


def _finite(limit: float) -> float | None:
    return limit if math.isfinite(limit) else None


def observe(seen: object) -> Observation:
    """Return a Gymnasium observation as JSON text, with its RGB arrays as pictures."""
    pictures: list[Picture] = []

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return [plain(each) for each in value]
        if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,):
            pictures.append(value.copy())
            return f"picture {len(pictures)}"
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    value = plain(seen)
    return Observation(json.dumps(value), {"observation": value}, pictures)
