"""A training's folder: one process has it at a time, and it holds nothing else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollyard.core.errors import StoreError, UsageError
from rollyard.store.training_log import LOCK, PLAN, read_plan
from rollyard.util.files import DRAFT
from rollyard.util.json import JsonObject


def plan_in(out: Path) -> JsonObject | None:
    """Return a folder's plan, or None for a new folder. One that holds other files is refused."""
    if (out / PLAN).exists():
        return read_plan(out)
    if any(each.name != LOCK and each.suffix != DRAFT for each in out.iterdir()):
        raise UsageError(f"{out} holds other files. Name a new or an empty folder with --out.")
    return None


@contextmanager
def owning(out: Path) -> Iterator[None]:
    """Create and lock a training's folder, and turn a failed write inside into a `StoreError`."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = (out / LOCK).open("a")
    except OSError as error:
        raise UsageError(f"{out} cannot be made: {error.strerror}. Choose another --out.") from None
    with lock:
        try:
            if sys.platform != "win32":
                import fcntl

                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UsageError(
                f"another training is using {out}. Wait, or choose another --out."
            ) from None
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"{out} cannot be written: {error.strerror}. Its last checkpoint is safe. "
                "Free some space, and run the same command."
            ) from None
