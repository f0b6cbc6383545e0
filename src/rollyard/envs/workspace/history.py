"""The record of an episode's files, turn by turn, from which they can be restored."""

import base64
from collections.abc import Callable

from rollyard.core.errors import Fault
from rollyard.core.step import FileChanges
from rollyard.sandbox.workspace.diff import LARGEST_FILE, diff_of
from rollyard.sandbox.workspace.files import Changes, Entry, TooLarge, applied, packed, unpacked
from rollyard.sandbox.workspace.workspace import MIB, Workspace

MOST_BYTES = 32 * MIB
"""How much of an episode's file changes is kept, over all its turns."""

_NOT_KEPT = FileChanges(
    f"[The changes pass {MOST_BYTES // MIB} MiB, and are no longer kept.]", None
)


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
        self._room = MOST_BYTES
        self._stale = self._closed = False
        self._after_reset: Changes = {}

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            self._workspace = self._start()
            if self._closed:  # Meanwhile, by another thread.
                self._workspace.close()
        if self._stale:
            self._stale = False
            self._workspace.restart_with(applied(self._workspace.initial, self._changed))
        return self._workspace

    def note_reset(self) -> None:
        self._after_reset = changes = self._take() or {}
        self._unrecorded, self._changed = dict(changes), dict(changes)

    def record(self) -> FileChanges:
        """Return what has changed since the last turn."""
        if (changes := self._take()) is None:
            return _NOT_KEPT
        diff = diff_of(changes, self._before)
        self._changed |= changes
        changes, self._unrecorded = self._unrecorded | changes, {}
        data = base64.b64encode(packed(changes)).decode() if changes else ""
        return FileChanges(diff, data, self.workspace.has_processes())

    def give_back(self, recorded: FileChanges) -> None:
        """Take a stored turn's changes in place of running its command."""
        if recorded.data is None:
            raise Fault("files_not_kept", f"its file changes pass {MOST_BYTES // MIB} MiB.")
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
        workspace = self.workspace
        workspace.restore(snapshot)
        self._changed = dict.fromkeys(workspace.initial) | unpacked(snapshot)
        self._unrecorded = {}

    def discard(self) -> None:
        """Have whatever was done to the files since the last turn undone."""
        self._stale = True

    def go_back_to_start(self) -> None:
        """Have the files as `reset` left them, or as they were before it if that is not known."""
        self._changed, self._stale = dict(self._after_reset), True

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
        return changes

    def _before(self, path: str) -> Entry | None:
        workspace = self.workspace
        known = self._changed[path] if path in self._changed else workspace.initial.get(path)
        return known or workspace.in_image(path, LARGEST_FILE)


def _size(changes: Changes) -> int:
    return sum(len(path) + len(entry.data) for path, entry in changes.items() if entry)
