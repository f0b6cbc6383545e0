"""The store's SQLite file: its format, and what each way of failing means for the user."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from rollyard.core.errors import RollyardError, StoreError, UsageError

FILE_NAME = "store.sqlite"
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"RLYD")

_OLDEST_SQLITE = 3, 35
"""The first with RETURNING, and with an upsert that names no target."""

_TIMEOUT_S = 60.0
"""The seconds to wait for another writer."""

_TABLES = (
    "CREATE TABLE runs (id TEXT PRIMARY KEY, created_at TEXT NOT NULL, run TEXT NOT NULL)",
    "CREATE INDEX runs_by_age ON runs (created_at)",
    """CREATE TABLE episodes (
        number INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL REFERENCES runs (id),
        seed INTEGER NOT NULL,
        repeat INTEGER NOT NULL,
        status TEXT NOT NULL,
        total_reward REAL,
        result TEXT NOT NULL,
        UNIQUE (run_id, seed, repeat)
    )""",
    # Apart from the results, so that statistics never read past them.
    "CREATE TABLE traces (episode INTEGER PRIMARY KEY REFERENCES episodes, trace BLOB NOT NULL)",
    "CREATE TABLE pictures (hash TEXT PRIMARY KEY, url BLOB NOT NULL)",
    "CREATE TABLE trainings (number INTEGER PRIMARY KEY, folder TEXT NOT NULL UNIQUE)",
    # The rest is drawn from the episodes, so that a page of a run costs the same at any size.
    """CREATE TABLE tags (
        number INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL REFERENCES runs (id),
        name TEXT NOT NULL,
        episodes INTEGER NOT NULL DEFAULT 0,
        total_reward REAL NOT NULL DEFAULT 0,
        written_at REAL NOT NULL DEFAULT 0,
        UNIQUE (run_id, name)
    )""",
    """CREATE TABLE tagged (
        tag INTEGER NOT NULL REFERENCES tags,
        seed INTEGER NOT NULL,
        repeat INTEGER NOT NULL,
        total_reward REAL NOT NULL,
        turns INTEGER NOT NULL,
        PRIMARY KEY (tag, seed, repeat)
    ) WITHOUT ROWID""",
    "CREATE INDEX tagged_by_return ON tagged (tag, total_reward)",
    "CREATE INDEX tagged_by_turns ON tagged (tag, turns)",
    """CREATE TABLE overviews (
        run_id TEXT PRIMARY KEY REFERENCES runs (id), revision TEXT NOT NULL, overview TEXT NOT NULL
    )""",
)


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
    """A connection in autocommit mode; or None if there is no store yet, and none is wanted."""
    _check_library()
    if file.parent.is_file():
        raise UsageError(f"the store {file.parent} is a file. Name a folder with --store.")
    if create:
        file.parent.mkdir(parents=True, exist_ok=True)
    elif not file.exists():
        return None
    try:
        return _open(file, create, "NORMAL")
    except sqlite3.OperationalError as error:
        if not create and error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            # In a read-only folder, the files that connections share cannot be made.
            logged = file.with_name(f"{file.name}-wal").exists()
            mode = "mode=ro&vfs=unix-none" if logged else "immutable=1"
            return _open(file, create, "EXCLUSIVE", mode)
        if create or not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            raise
        # A full disk has no room for the index that connections share. One alone needs none.
        return _open(file, create, "EXCLUSIVE")


@contextmanager
def transaction(db: sqlite3.Connection, *, sync: bool = True, wait: bool = True) -> Iterator[None]:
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
    """Otherwise a sound store would be called damaged."""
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


def _open(file: Path, create: bool, locking: str, mode: str = "") -> sqlite3.Connection | None:
    uri = f"{file.absolute().as_uri()}?{mode}"
    db = sqlite3.connect(
        uri, timeout=_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
    )
    ready = False
    try:
        db.execute(f"PRAGMA locking_mode = {locking}")
        db.execute("PRAGMA synchronous = FULL")
        if (ready := _has_format(db, file)) or not create:
            return db if ready else None
        _use_wal(db)
        with transaction(db):
            if not _has_format(db, file):
                for table in _TABLES:
                    db.execute(table)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        ready = True
        return db
    finally:
        if not ready:
            db.close()


def _has_format(db: sqlite3.Connection, file: Path) -> bool:
    """False for an empty database. Anything that is neither that nor a store is refused."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return False
    if application != APPLICATION_ID:
        raise UsageError(f"{file} is another program's database. Choose another --store.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"the store {file} has format {version}, and this rollyard reads up to "
            f"{FORMAT_VERSION}. Upgrade rollyard."
        )
    return True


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
