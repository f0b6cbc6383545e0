"""Logging a trial's events to its JSONL file, and optionally to TensorBoard."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollyard.core.errors import missing_extra
from rollyard.store.training_log import EVENTS
from rollyard.util.json import JsonObject


class EventLogger:
    """The writer of one trial's events."""

    def __init__(self, folder: Path, size: int, steps: int, tensorboard: bool) -> None:
        """Open the log and cut it to `size` bytes.

        Later events came after the last checkpoint, and will come again.
        """
        self._board: Any = _board(folder, steps) if tensorboard else None
        folder.mkdir(parents=True, exist_ok=True)
        self._file = (folder / EVENTS).open("ab", buffering=0)
        self._file.truncate(min(size, self._file.tell()))

    def add(self, event: JsonObject) -> int:
        """Append an event, and return the file's new size."""
        self._file.write(json.dumps(event).encode() + b"\n")
        for name, value in _scalars(event) if self._board else ():
            self._board.add_scalar(
                f"{event['event']}/{name}", value, event.get("epoch", event["steps"])
            )
        return os.fstat(self._file.fileno()).st_size

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        if self._board:
            self._board.close()


def _board(folder: Path, steps: int) -> Any:
    """Return a TensorBoard writer that discards what was logged after `steps`."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise missing_extra("--tensorboard", "tensorboard") from None
    return SummaryWriter(str(folder / "tensorboard"), purge_step=steps + 1 if steps else None)


def _scalars(event: JsonObject) -> Iterator[tuple[str, float]]:
    """Yield the name and value of each number of an event that TensorBoard should plot."""
    yield from ((name, value) for name, value in event.items() if isinstance(value, float))
    yield from ((name, each["value"]) for name, each in event.get("figures", {}).items())
