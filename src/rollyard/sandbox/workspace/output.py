"""Reading a command's output, of which only the start and the end are kept."""

import os
import select
import threading
import time
from contextlib import suppress

_CHUNK = 2**16


class Output:
    """The reading end of one command's named pipe."""

    def __init__(self, path: str, kept: int) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)  # noqa: PTH108
        os.mkfifo(path)
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.size = 0
        self._half, self._head, self._tail = kept // 2, bytearray(), bytearray()

    def read(self) -> bool:
        """Take in what has come. Return False if every writer has closed the pipe."""
        try:
            chunk = os.read(self.descriptor, _CHUNK)
        except BlockingIOError:
            return True
        self.size += len(chunk)
        room = max(self._half - len(self._head), 0)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]
        return bool(chunk)

    def close(self) -> bytes:
        """Return what was kept. What a background process writes from now on is thrown away."""
        if self.read() and self.read():
            _discard(self.descriptor)
        else:
            os.close(self.descriptor)
        if left_out := self.size - len(self._head) - len(self._tail):
            return bytes(
                self._head + f"\n[{left_out:,} bytes are left out]\n".encode() + self._tail
            )
        return bytes(self._head + self._tail)


_lock = threading.Lock()
_discarded: set[int] = set()


def _discard(descriptor: int) -> None:
    """Keep reading a pipe, as its writer would die if it were closed, and stall if it were full."""
    with _lock:
        if not _discarded:
            threading.Thread(target=_drain, name="rollyard-drain", daemon=True).start()
        _discarded.add(descriptor)


def _drain() -> None:
    while True:
        time.sleep(0.02)  # So a flood costs its own workspace time, and not this process.
        with _lock:
            waiting = select.poll()
            for descriptor in _discarded:
                waiting.register(descriptor, select.POLLIN)
            for descriptor, _ in waiting.poll(0):
                with suppress(BlockingIOError):
                    if not os.read(descriptor, _CHUNK):
                        _discarded.remove(descriptor)
                        os.close(descriptor)
            if not _discarded:
                return
