"""Counter-based random numbers, and rows of cells as the bits of a word."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros as _leading
from numba.cpython.unsafe.numbers import trailing_zeros as _trailing

from rollyard.batch.compiler import inlined
from rollyard.batch.records import Array

u64: Any = np.uint64
whole: Any = np.int64
"""Also wraps a constant argument, or Numba would compile the rule again for each."""
leading_zeros: Any = _leading
trailing_zeros: Any = _trailing


@inlined
def mixed(seed: int, purpose: int, a: int, b: int) -> Any:
    """Return a 64-bit hash of these alone, so two episodes that part still meet the same luck."""
    code = u64(seed) + u64(purpose + 1) * u64(0x9E3779B97F4A7C15)
    code += u64(a) * u64(0xD1B54A32D192ED03) + u64(b) * u64(0x8CB92BA72F3D8DD7)
    code = (code ^ code >> u64(30)) * u64(0xBF58476D1CE4E5B9)
    code = (code ^ code >> u64(27)) * u64(0x94D049BB133111EB)
    return code ^ code >> u64(31)


@inlined
def below(code: Any, part: int, count: int) -> int:
    """Return a whole number under `count`, from one of the four quarters of a hash."""
    return int(np.int64(code >> u64(16 * part) & u64(0xFFFF)) * count >> 16)


@inlined
def share(code: Any, part: int) -> float:
    """Return a number from 0 to 1, from one of the four quarters of a hash."""
    return below(code, part, 65536) / 65536


@inlined
def bit(place: int) -> Any:
    return u64(1) << u64(place & 63)


@inlined
def row_from(plane: Array, x: int, y: int) -> Any:
    """Return the 64 cells of a wrapping plane from (x, y) on. The lowest bit is the first."""
    word, shift = x >> 6 & 1, u64(x & 63)
    return plane[y & 127, word] >> shift | plane[y & 127, word ^ 1] << u64(1) << u64(63) - shift


@inlined
def run_of(first: int, last: int) -> Any:
    """Return a word with the bits from `first` to `last` set, as far as it has them."""
    first, last = max(first, 0), min(last, 63)
    return (~u64(0) << u64(first)) & (~u64(0) >> u64(63 - last)) if first <= last else u64(0)


@inlined
def mark(bitmap: Array, x: int, y: int) -> bool:
    """Set a cell's bit, and return whether it was clear before."""
    row, word = y % bitmap.shape[0], (x >> 6) % bitmap.shape[1]  # Safe even in a forged world.
    fresh = bitmap[row, word] & bit(x) == 0
    bitmap[row, word] |= bit(x)
    return fresh
