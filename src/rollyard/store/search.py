"""Finding text in transcripts, through an index that is kept in a file beside the store.

The index has the trigrams of each episode's words, and so only rules episodes out; each that is
left is then read. It is a cache: a search brings it up to date, and it may be deleted at any time.
Where it cannot be had, as beside a read-only store, every episode is read.
"""

import json
import re
import sqlite3
import string
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rollyard.core.model import Exchange
from rollyard.core.record import Episode
from rollyard.models.view import Message, View
from rollyard.store.database import connect, explained, transaction
from rollyard.store.index import TALLY
from rollyard.store.rows import RESULT
from rollyard.store.stored_episode import StoredEpisode
from rollyard.util.words import folded

_TABLES = (
    "CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, revision TEXT)",
    "CREATE TABLE IF NOT EXISTS episodes (entry INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT, "
    "seed INTEGER, repeat INTEGER, stamp TEXT, UNIQUE (run_id, seed, repeat))",
    "CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5"
    "(text, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1')",
)
_STAMP = "status || json_extract(result, '$.attempt', '$.seconds')"
_OF_EPISODE = (
    "episodes JOIN traces ON episode = number WHERE run_id = ? AND seed = ? AND repeat = ?"
)
_WORD = re.compile(r"\w{3,}")
_FILES = re.compile(rb'data":"[A-Za-z0-9+/=]{200,}"')
"""A workspace's packed files, which hold every trigram."""
_MARKS = string.punctuation.encode().translate(None, b"_\\")
_MARKS_TO_SPACES = bytes.maketrans(_MARKS, b" " * len(_MARKS))
_ESCAPED = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+")
"""Characters in JSON that is itself in a string, as a tool call's arguments are."""
_BATCH, _MOST_TRIGRAMS, _AROUND = 250, 32, 60
_Place = tuple[str, int, int]


class Hit(NamedTuple):
    """The first place at which an episode has the text. Turn 0 is the opening."""

    episode_id: str
    turn: int
    excerpt: str


class SearchIndex:
    """The index of the store in that file."""

    def __init__(self, store_file: Path) -> None:
        self._store_file, self._file = store_file, store_file.with_name("search.sqlite")

    def update(self, run_id: str | None, seconds: float) -> int:
        """Index what is new, for about that long at most. Return how many episodes are left."""
        deadline, left = time.monotonic() + seconds, 0
        with self._opened() as (store, index), suppress(sqlite3.DatabaseError):
            if not (store and index):
                return 0
            known = dict(index.execute("SELECT id, revision FROM runs"))
            query = f"SELECT id, created_at || {TALLY} FROM runs WHERE ?1 IS NULL OR id = ?1"
            for name, revision in store.execute(
                f"{query} ORDER BY rowid DESC", (run_id,)
            ).fetchall():
                if known.get(name) != revision:
                    left += _update_run(store, index, name, revision, deadline)
            return left
        self._delete()  # It is full, locked or damaged, and would miss episodes.
        return 0

    def candidates(self, text: str, run_id: str | None) -> Iterator[StoredEpisode]:
        """Yield the episodes that may hold the text."""
        words = _WORD.findall(folded(text))
        trigrams = dict.fromkeys(w[at : at + 3] for w in words for at in range(len(w) - 2))
        with self._opened(create=False) as (store, index):
            if not store:
                return
            query = "SELECT run_id, seed, repeat FROM episodes WHERE ?1 IS NULL OR run_id = ?1"
            places: Iterable[_Place] = store.execute(query, (run_id,))
            if index and trigrams:
                places = self._matching(index, [*trigrams][-_MOST_TRIGRAMS:], run_id, places)
            for place in places:
                for result, trace in store.execute(
                    f"SELECT result, trace FROM {_OF_EPISODE}", place
                ):
                    yield StoredEpisode(RESULT.validate_json(result), trace)

    def _matching(
        self,
        index: sqlite3.Connection,
        trigrams: list[str],
        run_id: str | None,
        every: Iterable[_Place],
    ) -> Iterator[_Place]:
        """Yield the episodes with all the trigrams; or `every` other, if the index is damaged."""
        seen = set()
        try:
            for place in index.execute(
                "SELECT run_id, seed, repeat FROM words CROSS JOIN episodes "
                "ON entry = words.rowid WHERE words MATCH ?2 AND (?1 IS NULL OR run_id = ?1)",
                (run_id, " ".join(f'"{each}"' for each in trigrams)),
            ):
                seen.add(place)
                yield place
        except sqlite3.DatabaseError:
            self._delete()
            yield from (place for place in every if place not in seen)

    def rename(self, run_id: str, new_id: str) -> None:
        with self._opened(create=False) as (_, index):
            if not index:
                return
            try:
                for table, column in (("episodes", "run_id"), ("runs", "id")):
                    query = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                    index.execute(query, (new_id, run_id))
            except sqlite3.DatabaseError:
                self._delete()

    def forget(self, run_id: str) -> None:
        """Drop the index if it has that run, as it cannot give back one run's disk."""
        with self._opened(create=False) as (_, index), suppress(sqlite3.DatabaseError):
            query = "SELECT 1 FROM episodes WHERE run_id = ?"
            if not (index and index.execute(query, (run_id,)).fetchone()):
                return
        self._delete()

    def _delete(self) -> None:
        for ending in ("", "-wal", "-shm"):
            with suppress(OSError):
                Path(f"{self._file}{ending}").unlink()

    @contextmanager
    def _opened(
        self, *, create: bool = True
    ) -> Iterator[tuple[sqlite3.Connection | None, sqlite3.Connection | None]]:
        """Yield the store and the index. Either is None if it is not to be had."""
        with explained(self._store_file):
            store = connect(self._store_file, create=False)
            is_writable = store and self._store_file.stat().st_mode & 0o222
            index = self._connect() if is_writable and (create or self._file.exists()) else None
            try:
                yield store, index
            finally:
                for each in filter(None, (store, index)):
                    each.close()

    def _connect(self) -> sqlite3.Connection | None:
        try:
            index = sqlite3.connect(self._file, 60, isolation_level=None, check_same_thread=False)
        except sqlite3.Error:
            return None
        try:
            index.execute("PRAGMA journal_mode = WAL")
            for table in _TABLES:
                index.execute(table)
        except sqlite3.Error:
            index.close()
            self._delete()
            return None
        return index


def _update_run(
    store: sqlite3.Connection,
    index: sqlite3.Connection,
    run_id: str,
    revision: str,
    deadline: float,
) -> int:
    """Index a run's new episodes until the deadline, and return how many are left."""
    query = "SELECT seed, repeat, {} FROM episodes WHERE run_id = ?"
    known = {*index.execute(query.format("stamp"), (run_id,))}
    new = [row for row in store.execute(query.format(_STAMP), (run_id,)) if row not in known]
    for first in range(0, len(new), _BATCH):
        if time.monotonic() > deadline:
            return len(new) - first
        with transaction(index, sync=False):
            for seed, repeat, stamp in new[first : first + _BATCH]:
                place = run_id, seed, repeat
                for [trace, failure] in store.execute(
                    f"SELECT trace, json_extract(result, '$.failure.message') FROM {_OF_EPISODE}",
                    place,
                ):
                    added = index.execute(
                        "REPLACE INTO episodes VALUES (NULL, ?, ?, ?, ?)", (*place, stamp)
                    )
                    row = added.lastrowid, _words_in(trace, failure)
                    index.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", row)
    index.execute("REPLACE INTO runs VALUES (?, ?)", (run_id, revision))
    return 0


def _words_in(trace: bytes, failure: str | None) -> str:
    """Return each word of a trace once. JSON's escapes only add letters before a word."""
    # Most fields recur in every turn, and dropping those first halves the work.
    fields = b" ".join({*zlib.decompress(trace).split(b',"')})
    pieces = _FILES.sub(b"", fields).translate(_MARKS_TO_SPACES).split()
    text = b" ".join({*pieces}).decode(errors="replace")
    if "\\u" in text:
        text += " " + _ESCAPED.sub(_unescaped, text)
    return " ".join({*_WORD.findall(folded(f"{text} {failure or ''}"))})


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"\\+u", "", escapes[0])).decode("utf-16-be", errors="replace")


def hit_in(episode: Episode, text: str) -> Hit | None:
    wanted = folded(text)
    for turn, said in _transcript(episode):
        if (at := (plain := folded(said)).find(wanted)) >= 0:
            spaced = " ".join(said.split())
            shown = spaced if len(spaced) == len(plain) else plain
            return Hit(
                episode.result.id, turn, shown[max(at - _AROUND, 0) : at + len(wanted) + _AROUND]
            )
    return None


def _transcript(episode: Episode) -> Iterator[tuple[int, str]]:
    """Yield all that was said in an episode, by turn. Its instructions are no part of that."""
    openings = [episode.opening, *(each.opening for each in episode.starts.values())]
    is_programs = episode.program_log is not None
    yield from ((0, each.text) for each in openings if each)
    yield from ((0, text) for text in _spoken(episode.opening_exchanges, is_programs))
    for number, turn in enumerate(episode.turns, 1):
        texts = [*_spoken(turn.exchanges, is_programs), turn.decision.reply or ""]
        for call in turn.decision.calls:
            texts += [call.tool, *map(_as_text, call.arguments.values())]
        for step in turn.steps:
            texts += [each.text for each in (step.observation, *(step.told or {}).values())]
            texts += [step.files.diff] if step.files else []
        yield from ((number, text) for text in texts)
    last, failure = len(episode.turns), episode.result.failure
    yield from ((each.turn or last, each.reason) for each in episode.verdicts)
    texts = [*_spoken(episode.last_exchanges, is_programs), episode.program_log or ""]
    texts += [failure.message] if failure else []
    texts += [episode.last_files.diff] if episode.last_files else []
    yield from ((last, text) for text in texts)


def _spoken(exchanges: list[Exchange], is_programs: bool) -> Iterator[str]:
    """Yield what the models said; and what a program told its own, as no step holds that."""
    for exchange in exchanges:
        view = View(exchange)
        messages: list[Message] = view.new_messages if is_programs else []
        for message in (*messages, *filter(None, [view.reply])):
            yield from (message.reasoning, message.text, str(message.as_chat.get("refusal") or ""))
            for call in message.tool_calls:
                given = [call.written] if call.arguments is None else call.arguments.values()
                yield from (call.name, *map(_as_text, given))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
