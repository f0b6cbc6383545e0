"""Opening a mail index for reading."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from pathlib import Path
from stat import S_ISREG
from typing import Any

from rollyard.core.errors import UsageError
from rollyard.envs.email.mail import layout
from rollyard.util.file_stamp import file_stamp
from rollyard.util.files import expanded

_SMALL_INBOXES_KEPT = 64
_REMEDY = "Make one with `rollyard index-mail SOURCE --out FILE`."


class MailIndex:
    """An open mail index, which the episodes and threads of a process share."""

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        layout.check_library()
        self.name = name
        self._db, self._lock = db, threading.RLock()
        self._small: dict[str, str] = {}
        self._numbers = count(1)
        [[version]] = self.rows("PRAGMA user_version")
        if version > layout.FORMAT:
            raise UsageError(
                f"{name} is a mail index of format {version}, and this rollyard reads up to"
                f" {layout.FORMAT}. Upgrade rollyard, or index the mail again."
            )
        self.rows("PRAGMA temp_store = MEMORY")
        # An FTS5 table looks for its text in its own schema.
        self.rows("CREATE TEMP VIEW messages AS SELECT * FROM main.messages")
        self.digest: str = self.rows("SELECT max(digest) FROM about")[0][0]
        self._large = dict(self.rows("SELECT inbox, CAST(number AS INT) FROM large_inboxes"))

    def rows(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a query and return all its rows."""
        with self._held():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def words_of(self, inbox: str) -> Iterator[str]:
        """Yield the name of the FTS5 table of an inbox, building it first for a small inbox."""
        with self._held():
            if inbox in self._large:
                yield f"words_{self._large[inbox]}"
                return
            if (table := self._small.pop(inbox, None)) is None:
                if len(self._small) >= _SMALL_INBOXES_KEPT:
                    self._db.execute(f"DROP TABLE {self._small.pop(next(iter(self._small)))}")
                table = f"small_{next(self._numbers)}"
                layout.index_words(self._db, "temp", table, inbox)
            self._small[inbox] = table
            yield table

    @contextmanager
    def _held(self) -> Iterator[None]:
        """Hold the connection's lock, and turn SQLite's errors into a `UsageError`."""
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{self.name} cannot be read: {error}. {_REMEDY}") from None


def is_index(path: Path) -> bool:
    """Return whether a file's header marks it as a mail index."""
    with path.open("rb") as file:
        header = file.read(72)
    is_ours = header[68:] == layout.APPLICATION_ID.to_bytes(4)
    return header.startswith(b"SQLite format 3\0") and is_ours


def open_index(path: Path) -> MailIndex:
    """Return the index at `path`. A process opens a file once, until it changes."""
    path = expanded(path).absolute()
    try:
        return _opened(path, file_stamp(path))
    except FileNotFoundError:
        raise UsageError(f"there is no mail index {path}. {_REMEDY}") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


@lru_cache(maxsize=4)
def _opened(path: Path, stamp: object) -> MailIndex:
    """Open an index read-only. `stamp` serves only as part of the cache key."""
    if not (S_ISREG(path.stat().st_mode) and is_index(path)):
        raise UsageError(f"{path} is not a mail index. {_REMEDY}")
    # An index is replaced whole and never edited, so it needs no locks, nor a writable folder.
    address = f"{path.as_uri()}?mode=ro&immutable=1"
    db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
    return MailIndex(db, str(path))
