"""One kernel on several threads, which take its work a share at a time.

These are Python's threads. Numba's own pool, depending on what is installed, aborts the process
when it is used from two threads or after a fork.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from rollyard.batch.compiler import rule
from rollyard.batch.records import Array
from rollyard.util.machine import cores

_NEXT, _END, _FINISHED = range(3)
_COLUMNS = 16  # Keeps each thread's counters in cache lines of their own.
_SPIN_ITERATIONS = 200_000


class WorkSharing:
    """Threads that share `count` items of work, and steal from each other when they run out.

    Each starts on the same part every time, which its core still has in cache, and then helps with
    the others'. The calling thread starts at once, and one that wakes too late is not waited for.
    """

    def __init__(self, count: int, threads: int) -> None:
        bounds = np.arange(threads + 1) * count // threads
        self._count = count
        self._parts = np.zeros((threads, _COLUMNS), np.int64)
        self._parts[:, _NEXT], self._parts[:, _END] = bounds[:-1], bounds[1:]

    def run(self, work: Callable[..., None], *arguments: Any) -> None:
        """Call `work(parts, thread, *arguments)` on each thread. It must `claim` and `finish`."""
        parts = self._parts.copy()
        if len(parts) == 1:
            work(parts, 0, *arguments)
            return
        pool = _pool(os.getpid())
        others = [pool.submit(work, parts, thread, *arguments) for thread in range(1, len(parts))]
        work(parts, 0, *arguments)
        if parts[0, _FINISHED] < self._count:
            for other in others:
                if not other.cancel():
                    other.result()


@rule
def claim(parts: Array, thread: int, most: int) -> tuple[int, int]:
    """Return the range of items that are now this thread's. It is empty once none are left."""
    for offset in range(len(parts)):
        part = parts[(thread + offset) % len(parts)]
        if _read_atomically(part[_NEXT:]) < part[_END]:
            first = _add_atomically(part[_NEXT:], most)
            if first < part[_END]:
                return first, min(first + most, part[_END])
    return 0, 0


@rule
def finish(parts: Array, thread: int, mine: int) -> None:
    """Report this thread's work. The caller then spins a little, as a sleep would cost more."""
    _add_atomically(parts[0, _FINISHED:], mine)
    for _ in range(_SPIN_ITERATIONS if thread == 0 else 0):
        if _read_atomically(parts[0, _FINISHED:]) == parts[-1, _END]:
            return


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """Return this process's thread pool, as a fork keeps none of its parent's threads."""
    return ThreadPoolExecutor(max(1, cores() - 1), "rollyard-batch")


def _add(_context: Any, counters: Any, _amount: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = context.make_array(counters)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", first, arguments[1], "seq_cst")

    return types.int64(counters, types.int64), build


def _read(_context: Any, counters: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = context.make_array(counters)(context, builder, arguments[0]).data
        return builder.load_atomic(first, "acquire", 8)

    return types.int64(counters), build


_add_atomically: Any = intrinsic(_add)
_read_atomically: Any = intrinsic(_read)
