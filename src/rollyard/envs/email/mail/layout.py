"""The mail index as a stored format: one SQLite file, which every later release must open.

Messages are numbered by date, so a span of time is a span of numbers. Each inbox has an FTS5 table
of its own, and a search touches no other's words. As mail to a thousand people would be indexed a
thousand times, only large inboxes have theirs in the file. The rest get one when first searched.
"""

import sqlite3
from contextlib import closing

from rollyard.core.errors import UsageError

APPLICATION_ID = int.from_bytes(b"RYml")
FORMAT = 1
LARGE_INBOX = 1000
_TOKENIZER = "unicode61 remove_diacritics 2"

SCHEMA = """
CREATE TABLE about (digest TEXT NOT NULL, messages INTEGER NOT NULL);
-- Lists of addresses are parted by spaces.
CREATE TABLE messages (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, sent INTEGER NOT NULL, sender TEXT NOT NULL,
    to_ TEXT NOT NULL, cc TEXT NOT NULL, bcc TEXT NOT NULL, subject TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX by_date ON messages (sent);
-- Copies of a message may each have an id of their own, and a question may cite any.
CREATE TABLE ids (id TEXT, number INTEGER, PRIMARY KEY (id, number)) WITHOUT ROWID;
CREATE TABLE deliveries (inbox TEXT, number INTEGER, PRIMARY KEY (inbox, number)) WITHOUT ROWID;
-- Each of these has a table words_<number>.
CREATE TABLE large_inboxes (number INTEGER PRIMARY KEY, inbox TEXT NOT NULL UNIQUE);
"""


def check_library() -> None:
    """Raise an error if this SQLite lacks FTS5, which would otherwise look like a bad index."""
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute(f"CREATE VIRTUAL TABLE words USING fts5(body, tokenize='{_TOKENIZER}')")
    except sqlite3.OperationalError as error:
        raise UsageError(
            f"mail needs SQLite's FTS5, and this Python's SQLite {sqlite3.sqlite_version} says: "
            f"{error}. Use another Python, such as uv's or conda-forge's."
        ) from None


def index_words(db: sqlite3.Connection, schema: str, table: str, inbox: str) -> None:
    """Create and fill the FTS5 table of one inbox."""
    db.execute(
        f"CREATE VIRTUAL TABLE {schema}.{table} USING fts5(subject, body, content=messages,"
        f" content_rowid=number, columnsize=0, tokenize='{_TOKENIZER}')"
    )
    # With room to gather an inbox's words at once, there are no pieces to merge afterwards.
    db.execute(f"INSERT INTO {schema}.{table} ({table}, rank) VALUES ('hashsize', {2**25})")
    db.execute(
        f"INSERT INTO {schema}.{table} (rowid, subject, body) SELECT number, subject, body"
        " FROM deliveries JOIN main.messages USING (number) WHERE inbox = ? ORDER BY number",
        (inbox,),
    )
