"""A private copy of the global random generators, for a library that draws from them."""

import io
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

_lock = threading.RLock()


class GlobalState:
    """The state of `random` and `numpy.random` for one episode, as if both were given its seed.

    Any other thread that draws from them during `active` would disturb it, so an environment that
    has one should be `inline`.
    """

    def __init__(self, seed: int) -> None:
        numpy = np.random.RandomState(seed % 2**32).get_state()
        self._states: tuple[Any, Any] = random.Random(seed).getstate(), numpy

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put this state in place of the process's for the block, and drop what it prints."""
        with _lock, redirect_stdout(io.StringIO()):
            outer = _swap(self._states)
            try:
                yield
            finally:
                self._states = _swap(outer)


def _swap(states: tuple[Any, Any]) -> tuple[Any, Any]:
    before = random.getstate(), np.random.get_state()
    random.setstate(states[0])
    np.random.set_state(states[1])
    return before
