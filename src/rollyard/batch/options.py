"""Checks on the values that reach compiled code, which trusts them."""

from collections.abc import Collection

import numpy as np

from rollyard.core.errors import UsageError, did_you_mean

LAST_SEED = 2**64 - 1
_WHOLE = (int, np.integer)


def whole_number(name: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    """Return the value as an int, or raise `UsageError` unless it is one within the bounds."""
    if isinstance(value, _WHOLE) and type(value) is not bool and least <= int(value) <= most:
        return int(value)
    raise UsageError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def one_of(name: str, value: object, known: Collection[str]) -> str:
    """Return the value, or raise `UsageError` unless it is one of the known names."""
    if isinstance(value, str) and value in known:
        return value
    choices = " or ".join(map(repr, known))
    raise UsageError(f"{name} must be {choices}, not {value!r}.{did_you_mean(str(value), known)}")
