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

_CLAIMED, _FINISHED = 0, 8  # A cache line apart.
_PATIENCE = 200_000


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share(work: Callable[..., None], count: int, threads: int, *arguments: Any) -> None:
    """Call `work(progress, *arguments)` on each thread, until `count` things are finished.

    The calling thread starts at once. One that wakes too late for a share is not waited for.
    """
    progress = np.zeros(2 * _FINISHED, np.int64)
    others = [_pool(os.getpid()).submit(work, progress, *arguments) for _ in range(threads - 1)]
    work(progress, *arguments)
    if progress[_FINISHED] < count:
        for other in others:
            if not other.cancel():
                other.result()


@rule
def claim(progress: Array, count: int) -> int:
    """The first of `count` things that are now this thread's to do."""
    first: int = _add_atomically(progress[_CLAIMED:], count)
    return first


@rule
def finish(progress: Array, mine: int, count: int) -> None:
    """Report this thread's work, and spin a little for the others', as a sleep would cost more."""
    _add_atomically(progress[_FINISHED:], mine)
    for _ in range(_PATIENCE):
        if _read_atomically(progress[_FINISHED:]) == count:
            return


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One pool a process, as a fork keeps none of its parent's threads."""
    return ThreadPoolExecutor(cores(), "rollyard-batch")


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
