"""Opening the store's SQLite file, and what each way of failing means for the user."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from rollyard.core.errors import RollyardError, StoreError, UsageError
from rollyard.store.migrations import FORMAT_VERSION, migrate

FILE_NAME = "store.sqlite"
APPLICATION_ID = int.from_bytes(b"RLYD")

_OLDEST_SQLITE = 3, 35
"""The first with RETURNING, and with an upsert that names no target."""

_TIMEOUT_S = 60.0
"""The seconds to wait for another writer."""

_unmigrated: set[Path] = set()
"""The old stores that this process has failed to migrate, and so only reads."""


@contextmanager
def explained(file: Path) -> Iterator[None]:
    """Turn whatever SQLite, the disk or a damaged row raises into one clear line."""
    try:
        yield
    except RollyardError:
        raise
    except OSError as error:
        raise UsageError(
            f"the store {file.parent} cannot be made: {error.strerror}. Choose another --store."
        ) from None
    except sqlite3.OperationalError as error:
        name = getattr(error, "sqlite_errorname", "")  # Python's own, for bad text, has none.
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise StoreError(
                f"the store {file} cannot be written: {error}. What it holds is safe. "
                "Free some space on its disk."
            ) from None
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise StoreError(f"the store {file} is locked. Close what holds it.") from None
        if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
            raise UsageError(
                f"the store {file} cannot be opened: {error}. Check that you may write to its "
                "folder, or choose another --store."
            ) from None
        raise _damaged(file, error) from None
    except (sqlite3.DatabaseError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise _damaged(file, error) from None


def connect(file: Path, *, create: bool) -> sqlite3.Connection | None:
    """Return a connection in autocommit mode; or None if there is no store, and not `create`."""
    _check_library()
    if file.parent.is_file():
        raise UsageError(f"the store {file.parent} is a file. Name a folder with --store.")
    if create:
        file.parent.mkdir(parents=True, exist_ok=True)
    elif not file.exists():
        return None
    if not create and not file.stat().st_mode & 0o222:  # Root could write to it all the same.
        return _open_read_only(file)
    try:
        return _open(file, create, "NORMAL")
    except sqlite3.OperationalError as error:
        if not create and error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            return _open_read_only(file)
        if create or not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            raise
        # A full disk has no room for the index that connections share. One alone needs none.
        return _open(file, create, "EXCLUSIVE")


@contextmanager
def transaction(db: sqlite3.Connection, *, sync: bool = True, wait: bool = True) -> Iterator[None]:
    """Run the block as one write. `sync` makes it durable, and `wait` waits for other writers."""
    db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
    db.execute(f"PRAGMA busy_timeout = {_TIMEOUT_S * 1000 * wait:.0f}")
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def _check_library() -> None:
    """Raise if Python's SQLite is too old, or a sound store would be called damaged."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE or not _has_json():
        raise UsageError(
            "the store needs SQLite 3.35 or later, with its JSON functions, and this Python has "
            f"{sqlite3.sqlite_version}. Use another Python, such as uv's or conda-forge's."
        )


@cache
def _has_json() -> bool:
    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.OperationalError):
        return bool(db.execute("SELECT json_array()").fetchall())
    return False


def _open_read_only(file: Path) -> sqlite3.Connection | None:
    """Open it without the files that connections share, which could not be made beside it."""
    logged = file.with_name(f"{file.name}-wal").exists()
    return _open(file, False, "EXCLUSIVE", "mode=ro&vfs=unix-none" if logged else "immutable=1")


def _open(file: Path, create: bool, locking: str, mode: str = "") -> sqlite3.Connection | None:
    """Connect, and migrate an old store if that can be done."""
    uri = f"{file.absolute().as_uri()}?{mode}"
    db = sqlite3.connect(
        uri, timeout=_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
    )
    with ExitStack() as unless_ready:
        unless_ready.callback(db.close)
        db.execute(f"PRAGMA locking_mode = {locking}")
        db.execute("PRAGMA synchronous = FULL")
        version = _format_of(db, file)
        if not (version or create):
            return None
        if version < FORMAT_VERSION and create:
            _bring_up_to_date(db, file)
        elif version < FORMAT_VERSION and not mode and file not in _unmigrated:
            try:
                _bring_up_to_date(db, file)
            except sqlite3.OperationalError:  # It is full or locked, and reads as it is.
                _unmigrated.add(file)
        unless_ready.pop_all()
    return db


def _bring_up_to_date(db: sqlite3.Connection, file: Path) -> None:
    _use_wal(db)
    with transaction(db):
        # Asked again, as another process may have been first.
        if (version := _format_of(db, file)) < FORMAT_VERSION:
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            migrate(db, version)


def _format_of(db: sqlite3.Connection, file: Path) -> int:
    """Return the store's format, or 0 for an empty database. Any other database is refused."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return 0
    if application != APPLICATION_ID:
        raise UsageError(f"{file} is another program's database. Choose another --store.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"the store {file} has format {version}, and this rollyard reads up to "
            f"{FORMAT_VERSION}. Upgrade rollyard."
        )
    return max(version, 1)


def _use_wal(db: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock by itself, and several processes may start together.
    deadline = time.monotonic() + _TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _damaged(file: Path, error: Exception) -> UsageError:
    reason = str(error).partition("\n")[0]
    return UsageError(
        f"the store {file} is damaged ({reason}). Restore it from a copy, or move it aside "
        "or choose another --store to start afresh."
    )
