"""The store's tables, and the steps that bring an older store up to the present format.

A new store is made as format 1 and then migrated, so that the two can never differ.
"""

import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress

from pydantic import TypeAdapter

from rollyard.core.record import Result
from rollyard.models.usage import recount
from rollyard.store.trace import read_trace, recoded

_FORMAT_1 = (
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

# The last two are empty so far, and are here so that what comes to use them needs no new format.
_FORMAT_2 = (
    """CREATE TABLE pending_calls (
        run_id TEXT NOT NULL REFERENCES runs (id),
        seed INTEGER NOT NULL,
        repeat INTEGER NOT NULL,
        position INTEGER NOT NULL,
        events BLOB NOT NULL,
        PRIMARY KEY (run_id, seed, repeat, position)
    )""",
    "CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL)",
    """CREATE TABLE attachments (
        episode INTEGER NOT NULL REFERENCES episodes,
        name TEXT NOT NULL,
        hash TEXT NOT NULL REFERENCES blobs,
        PRIMARY KEY (episode, name)
    ) WITHOUT ROWID""",
)

_RESULT = TypeAdapter(Result)


def _to_format_1(db: sqlite3.Connection) -> None:
    for table in _FORMAT_1:
        db.execute(table)


def _to_format_2(db: sqlite3.Connection) -> None:
    """Store each episode's model calls as a tree, and count them by role."""
    for table in _FORMAT_2:
        db.execute(table)
    signs = " OR ".join(f"instr(result, '{sign}')" for sign in ("latencies", "rubric", "unscored"))
    asked = f"SELECT number FROM episodes WHERE {signs}"
    for [number] in db.execute(asked).fetchall():
        query = "SELECT result, trace FROM episodes, traces WHERE episode = ?1 AND number = ?1"
        for text, trace in db.execute(query, (number,)).fetchall():
            # A damaged episode stays as it is, and must not keep the others from opening.
            with suppress(zlib.error, ValueError, LookupError, TypeError):
                result = _RESULT.validate_json(text)
                trace = recoded(result, trace)
                recount(result, read_trace(result, trace, str).exchanges)
                text = _RESULT.dump_json(result, exclude_defaults=True).decode()
                db.execute("UPDATE traces SET trace = ? WHERE episode = ?", (trace, number))
                db.execute("UPDATE episodes SET result = ? WHERE number = ?", (text, number))
    db.execute("DELETE FROM overviews")


_STEPS: tuple[Callable[[sqlite3.Connection], None], ...] = (_to_format_1, _to_format_2)
FORMAT_VERSION = len(_STEPS)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Bring a store of that format, or an empty database for 0, up to date. It does not commit."""
    for step in _STEPS[version:]:
        step(db)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
