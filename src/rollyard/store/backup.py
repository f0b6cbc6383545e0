"""Copying a store that is in use to a disk where SQLite cannot work, such as a network's."""

import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from rollyard.core.errors import StoreError
from rollyard.store.database import FILE_NAME, connect, explained
from rollyard.store.store import Store
from rollyard.util.files import replacing


class Backup:
    """A copy of a store in another folder, which is itself a store.

    It holds the last whole copy, whenever the writer is killed.
    """

    def __init__(self, store: Store, folder: Path) -> None:
        self._file, self._folder = store.folder / FILE_NAME, folder
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._copied: int | None = None

    def update(self) -> bool:
        """Copy the store, and return False if there was nothing new to copy."""
        with self._lock, explained(self._file):
            # Kept open, as `data_version` tells only one connection of others' writes.
            db = self._db = self._db or connect(self._file, create=False)
            if not db or not db.execute("SELECT 1 FROM runs LIMIT 1").fetchall():
                return False
            [version] = db.execute("PRAGMA data_version").fetchone()
            if version == self._copied:
                return False
            with tempfile.TemporaryDirectory(dir=self._file.parent) as scratch:
                with closing(sqlite3.connect(whole := Path(scratch, FILE_NAME))) as copy:
                    db.backup(copy)
                self._deliver(whole)
            self._copied = version
            return True

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
            self._db = self._copied = None

    def _deliver(self, whole: Path) -> None:
        try:
            with replacing(self._folder / FILE_NAME) as draft:
                shutil.copyfile(whole, draft)
        except OSError as error:
            raise StoreError(f"{self._folder} cannot be written: {error.strerror}.") from None
