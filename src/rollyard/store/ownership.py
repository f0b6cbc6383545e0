"""One process at a time plays a run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rollyard.core.errors import UsageError
from rollyard.store.database import FILE_NAME, explained

_GRACE_SECONDS = 0.5
"""A process that has just been killed may take a moment to go."""


@contextmanager
def owning(folder: Path, run_id: str) -> Iterator[None]:
    """Hold a run for the length of the block, or raise `UsageError` if another holds it.

    The system lets go of the lock when its process dies, however that happens.
    """
    file = folder / f"{run_id}.lock"
    lock = FileLock(file, _GRACE_SECONDS, thread_local=False)
    with explained(folder / FILE_NAME):
        try:
            lock.acquire()
        except Timeout:
            raise UsageError(
                f"run '{run_id}' is being played by another process. Wait for it to end, stop it, "
                "or choose a new --run-id."
            ) from None
    try:
        yield
    finally:
        # While it is held: whoever gets the lock next sees that its file is gone, and makes one.
        with suppress(OSError):
            file.unlink()
        lock.release()


def is_owned(folder: Path, run_id: str) -> bool:
    """Return whether a process is playing the run. Asking makes no file, and holds nothing."""
    try:
        with (folder / f"{run_id}.lock").open("rb") as file:
            if sys.platform == "win32":
                return True
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
