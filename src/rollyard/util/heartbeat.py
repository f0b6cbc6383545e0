"""Memory in which a worker shows its supervisor that it still runs, and which calls are under way.

A call that holds the GIL stops every thread of its process, and with them each time limit. So
only another process can notice it. Where there is no supervisor, all of this does nothing.
"""

import asyncio
import mmap
import struct
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_BEAT_SECONDS = 0.1
_SLOTS = 8192
_HEADER = struct.Struct("QQ112s")
"""A count that rises while the worker runs, whether it has come to its end, and its run's id."""
_SLOT = struct.Struct("QdqQ96s")
"""The fields of a `RunningCall`. The thread is 0 between calls."""

EPISODE: ContextVar[tuple[int, int]] = ContextVar("episode", default=(-1, 0))
"""The seed and repeat that the present task plays."""


@dataclass(frozen=True, slots=True)
class RunningCall:
    """A call into an environment that is under way in the worker."""

    thread_id: int
    seconds: float
    """Its time limit."""
    seed: int
    repeat: int
    name: str


class Board:
    """The shared memory. It is made before the fork, and only the worker writes to it."""

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, _HEADER.size + _SLOTS * _SLOT.size)
        self.words = memoryview(self.memory).cast("Q")
        self.free = [*range(len(self.memory) - _SLOT.size, _HEADER.size - 1, -_SLOT.size)]

    @property
    def beats(self) -> int:
        return self.words[0]

    @property
    def ended(self) -> bool:
        return bool(self.words[1])

    @property
    def run_id(self) -> str | None:
        return _text(_HEADER.unpack_from(self.memory)[2]) or None

    def calls(self) -> list[RunningCall]:
        slots = _SLOT.iter_unpack(self.memory[_HEADER.size :])
        return [RunningCall(t, limit, s, r, _text(name)) for t, limit, s, r, name in slots if t]


class Slot:
    """One environment's place on the board."""

    def __init__(self, board: Board, seconds: float) -> None:
        self._board, self._offset = board, board.free.pop()
        self._about = seconds, *EPISODE.get()
        self._busy = False

    def call(self, name: str, work: Callable[[], Any]) -> Any:
        """Run the work on this thread, and show that it does."""
        board, self._busy = self._board, True
        _SLOT.pack_into(board.memory, self._offset, _thread.id, *self._about, name.encode())
        try:
            return work()
        finally:
            board.words[self._offset // 8] = self._busy = False
            board.words[0] += 1

    def release(self) -> None:
        if not self._busy:
            self._board.free.append(self._offset)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.id = threading.get_native_id()


_thread = _Thread()
_board: Board | None = None
_abandoned = False


def attach(board: Board | None) -> None:
    """Write to that board from now on. A fork calls it, and so its thread has a new id."""
    global _board, _thread
    _board, _thread = board, _Thread()


def slot(seconds: float | None) -> Slot | None:
    """Return a free slot for an environment, or None if its calls are not supervised."""
    return Slot(_board, seconds) if _board and _board.free and seconds else None


def beat(loop: asyncio.AbstractEventLoop) -> None:
    """Raise the count for as long as that loop runs freely."""
    if _board:
        _board.words[0] += 1
        loop.call_later(_BEAT_SECONDS, beat, loop)


def name_run(run_id: str) -> None:
    """Tell the supervisor the run's id, so that it can resume the run."""
    if _board:
        _HEADER.pack_into(_board.memory, 0, _board.beats, False, run_id.encode())


def note_end() -> None:
    """Show that the worker exits of its own accord, and not at the word of some C code."""
    if _board:
        _board.words[1] = True


def note_abandoned_call() -> None:
    global _abandoned
    _abandoned = True


def has_abandoned_calls() -> bool:
    """Return whether a call was given up on. Threads that it started may then never end."""
    return _abandoned


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="ignore")
