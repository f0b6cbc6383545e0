"""The record of an episode's files, turn by turn, from which they can be restored."""

import base64
from collections.abc import Callable, Iterable

from rollyard.core.errors import Fault
from rollyard.core.step import FileChanges
from rollyard.sandbox.workspace.diff import LARGEST_FILE, diff_of
from rollyard.sandbox.workspace.files import Changes, Entry, TooLarge, applied, packed, unpacked
from rollyard.sandbox.workspace.workspace import MIB, Workspace

MOST_BYTES = 32 * MIB
"""How much of an episode's file changes is kept, over all its turns."""
RESET_DIFFERS = "reset_differs"

_NOT_KEPT = f"pass {MOST_BYTES // MIB} MiB, or hold a file that is unreadable or too deep"


class FileHistory:
    """A workspace, with the changes that have been recorded or given back.

    Changes that are given back are only gathered, and take effect when the workspace is next used.
    """

    def __init__(self, start: Callable[[], Workspace]) -> None:
        self._start = start
        self._workspace: Workspace | None = None
        self._changed: Changes = {}
        """How the files differ from those that the workspace started with."""
        self._unrecorded: Changes = {}
        """What `reset` did. It goes with the first turn, as it may differ each time."""
        self._left_out: set[str] = set()
        self._state = ""
        self._room = MOST_BYTES
        self._stale = self._closed = False

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            self._workspace = self._start()
            if self._closed:  # Meanwhile, by another thread.
                self._workspace.close()
        if self._stale:
            self._stale = False
            self._workspace.put_back(applied(self._workspace.initial, self._changed))
        return self._workspace

    def note_reset(self, state: str) -> None:
        """Take in what `reset` did. `state` is a hash of what it left on the instance."""
        changes = self._take() or {}
        self._unrecorded, self._changed, self._state = dict(changes), dict(changes), state

    def leave_out(self, paths: Iterable[str]) -> None:
        """Keep these files out of the record, and so from whoever goes on from it."""
        self._left_out.update(path.lstrip("/") for path in paths)

    def record(self) -> FileChanges:
        """Return what has changed since the last turn."""
        if (changes := self._take()) is None:
            return FileChanges(f"[The changes {_NOT_KEPT}, and are no longer kept.]", None)
        diff = diff_of(changes, self._before)
        self._changed |= changes
        changes, self._unrecorded = self._unrecorded | changes, {}
        data = base64.b64encode(packed(changes)).decode() if changes else ""
        return FileChanges(diff, data, self.workspace.has_processes(), self._state)

    def check(self, recorded: FileChanges) -> None:
        """Raise `Fault` unless a stored turn's changes can be given back."""
        if recorded.data is None:
            raise Fault("files_not_kept", f"its file changes {_NOT_KEPT}.")
        if recorded.state != self._state:
            raise Fault(
                RESET_DIFFERS,
                "reset has left other values on the environment than it did then, so the stored "
                "files do not fit. Take its randomness from the seed.",
            )

    def give_back(self, recorded: FileChanges) -> None:
        """Take a stored turn's changes in place of running its command."""
        try:
            changes = unpacked(base64.b64decode(recorded.data)) if recorded.data else {}
        except ValueError:
            raise Fault("files_not_kept", "its stored file changes are damaged.") from None
        if self._unrecorded:
            self._changed, self._unrecorded, self._room, self._stale = {}, {}, MOST_BYTES, True
        self._changed |= changes
        self._room -= _size(changes)
        self._stale |= bool(changes)

    def restore(self, snapshot: bytes) -> None:
        """Go back to a snapshot, whose episode's record already holds those files."""
        self._changed = dict.fromkeys(self.workspace.initial) | unpacked(snapshot)
        self._unrecorded, self._stale = {}, True

    def discard(self) -> None:
        """Have whatever was done to the files since the last turn undone."""
        self._stale = True

    def close(self) -> None:
        self._closed = True
        if self._workspace:
            self._workspace.close()

    def _take(self) -> Changes | None:
        try:
            changes = self.workspace.take_changes(self._room) if self._room >= 0 else None
        except TooLarge:
            changes = None
        self._room = -1 if changes is None else self._room - _size(changes)
        return changes and {k: v for k, v in changes.items() if k not in self._left_out}

    def _before(self, path: str) -> Entry | None:
        workspace = self.workspace
        known = self._changed[path] if path in self._changed else workspace.initial.get(path)
        return known or workspace.rootfs.entry(path, LARGEST_FILE)


def _size(changes: Changes) -> int:
    return sum(len(path) + len(entry.data) for path, entry in changes.items() if entry)
