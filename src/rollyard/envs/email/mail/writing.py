"""Making an index. The same messages give the same one, in whatever order they come."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeAlias

from rollyard.core.errors import UsageError
from rollyard.envs.email.mail import layout
from rollyard.envs.email.mail.index import is_index
from rollyard.envs.email.mail.message import Message
from rollyard.util.files import replacing

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Is told what is under way, how many are done, and how many there are if that is known."""

_EVERY, _OPEN_TABLES = 500, 32
# A draft that fails is thrown away, so it needs no journal.
_SETTINGS = ("page_size = 8192", "journal_mode = OFF", "synchronous = OFF", "cache_size = -48000")
_STAGING = "CREATE TABLE staging.copies (sent, digest, id, bcc, sender, to_, cc, subject, body);"


class Written(NamedTuple):
    """The counts and the hash of a new index."""

    messages: int
    duplicates: int
    inboxes: int
    digest: str


def write_index(messages: Iterable[Message], out: Path, progress: Progress) -> Written:
    """Write an index of the messages to `out`.

    An existing file is replaced only by a whole index, and only if it is an index itself.
    """
    try:
        if out.exists() and not (out.is_file() and (is_index(out) or not out.stat().st_size)):
            raise UsageError(f"{out} exists, and is not a mail index. Name another file.")
        out = out.resolve()
        with (
            replacing(out) as draft,
            TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as folder,
        ):
            draft.unlink(missing_ok=True)  # SQLite would add to one that a killed process left.
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                written = fill(db, messages, str(Path(folder, "staging")), progress)
    except (OSError, sqlite3.OperationalError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(
            f"{out} cannot be written: {reason}. Check the path, and the free space there."
        ) from None
    return written


def fill(
    db: sqlite3.Connection,
    messages: Iterable[Message],
    staging: str = ":memory:",
    progress: Progress = lambda *_: None,
) -> Written:
    """Make an empty database an index. Messages wait in the database `staging` to be sorted."""
    layout.check_library()
    db.execute("ATTACH ? AS staging", (staging,))
    for schema in ("main", "staging"):
        for setting in _SETTINGS:
            db.execute(f"PRAGMA {schema}.{setting}")
    db.executescript(f"{layout.SCHEMA}{_STAGING}BEGIN;")
    # Only appended to, and sorted afterwards: an index kept up as it grew would outgrow the cache.
    insert = "INSERT INTO staging.copies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
    copies = db.executemany(insert, _staged(messages, progress)).rowcount
    db.execute("CREATE INDEX staging.in_order ON copies (sent, digest)")
    count, digest = _merge_copies(db, copies, progress)
    db.execute("INSERT INTO about VALUES (?, ?)", (digest, count))
    db.commit()
    db.execute("DETACH staging")
    _index_large_inboxes(db, progress)
    [inboxes] = db.execute("SELECT count(DISTINCT inbox) FROM deliveries").fetchone()
    # Marked last, so that what a killed run leaves is never taken for an index.
    db.execute(f"PRAGMA user_version = {layout.FORMAT}")
    db.execute(f"PRAGMA application_id = {layout.APPLICATION_ID}")
    return Written(count, copies - count, inboxes, digest)


def _staged(messages: Iterable[Message], progress: Progress) -> Iterator[tuple[object, ...]]:
    """Yield a row for each message, with a hash of its content, by which copies are known.

    Enron's copies have different ids, and only a sender's has `bcc`.
    """
    for count, (name, sent, sender, to, cc, bcc, subject, body) in enumerate(messages, 1):
        content = sender, " ".join(sorted(to)), " ".join(sorted(cc)), subject, body
        digest = hashlib.sha256("\0".join((str(sent), *content)).encode()).digest()[:16]
        yield sent, digest, name, " ".join(bcc), *content
        if not count % _EVERY:
            progress("Reading messages", count, None)


def _merge_copies(db: sqlite3.Connection, copies: int, progress: Progress) -> tuple[int, str]:
    """Store one message for each set of copies. Return their number, and a hash of them all."""
    whole, number, done = hashlib.sha256(), 0, 0
    in_order = db.execute("SELECT * FROM staging.copies ORDER BY sent, digest")
    for number, ((sent, digest), alike) in enumerate(groupby(in_order, itemgetter(0, 1)), 1):
        names, hidden = set(), set()
        for copy in alike:
            _, _, name, blind, sender, to, cc, subject, body = copy
            names.add(name)
            hidden.update(blind.split())
            done += 1
        ids = sorted(names - {""}) or [f"<{digest.hex()[:16]}@no-id>"]
        named = {*to.split(), *cc.split()}
        bcc = sorted(hidden - named)
        db.execute(
            "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (number, ids[0], sent, sender, to, cc, " ".join(bcc), subject, body),
        )
        db.executemany("INSERT INTO ids VALUES (?, ?)", [(each, number) for each in ids])
        inboxes = sorted({sender, *named, *bcc} - {""})
        db.executemany("INSERT INTO deliveries VALUES (?, ?)", [(each, number) for each in inboxes])
        whole.update(digest + " ".join((*ids, *bcc, "\n")).encode())
        if not number % _EVERY:
            progress("Sorting messages", done, copies)
    return number, whole.hexdigest()[:16]


def _index_large_inboxes(db: sqlite3.Connection, progress: Progress) -> None:
    """Build the FTS5 table of each inbox that is too large to index when first searched."""
    db.execute(
        "INSERT INTO large_inboxes (inbox)"
        " SELECT inbox FROM deliveries GROUP BY inbox HAVING count(*) >= ? ORDER BY inbox",
        (layout.LARGE_INBOX,),
    )
    large = db.execute("SELECT number, inbox FROM large_inboxes").fetchall()
    for number, inbox in large:
        layout.index_words(db, "main", f"words_{number}", inbox)
        if not number % _OPEN_TABLES:
            # Each FTS5 table that was written holds a megabyte, until the schema is read anew.
            db.execute("PRAGMA writable_schema = RESET")
        progress("Indexing inboxes", number, len(large))
