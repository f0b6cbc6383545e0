"""Runs and their episodes, on disk."""

from __future__ import annotations

import hashlib
import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

from pydantic import TypeAdapter

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.record import Episode, Result, Run
from rollyard.core.store_folder import store_folder
from rollyard.runs.database import FILE_NAME, connect, explained, transaction
from rollyard.runs.report import Report, summarize
from rollyard.runs.session import Played
from rollyard.runs.trace import read_trace

_RUN = TypeAdapter(Run)
_RESULT = TypeAdapter(Result)
_EPISODE_ID = re.compile(r"([^/]+)/([0-9]{1,19})(?:/([0-9]{1,9}))?")


@dataclass(frozen=True, slots=True)
class Tally:
    """How far a run has come."""

    episodes: int
    failed: int
    mean_return: float | None


class Store:
    """The folder given, or else `ROLLYARD_STORE`, or else `.rollyard`.

    Reading creates nothing and holds nothing open. Many threads and processes may write at once.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = store_folder(folder)
        self._file = self.folder / FILE_NAME
        self._writer: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    @staticmethod
    def of(given: Store | str | os.PathLike[str] | None) -> Store:
        return given if isinstance(given, Store) else Store(given)

    def runs(self) -> list[Run]:
        """Newest first."""
        query = "SELECT run FROM runs ORDER BY created_at DESC, rowid DESC"
        return list(self._read(_RUN.validate_json, query))

    def run(self, run_id: str) -> Run:
        for run in self._read(_RUN.validate_json, "SELECT run FROM runs WHERE id = ?", run_id):
            return run
        hint = did_you_mean(run_id, self._read(str, "SELECT id FROM runs"))
        raise UsageError(f"no run '{run_id}' in {self.folder}.{hint} `rollyard runs` shows them.")

    def results(self, run_id: str, *, by_task: bool = False) -> Iterator[Result]:
        """A run's episodes in brief, by seed and repeat, read as they are needed."""
        self.run(run_id)
        first = "json_extract(result, '$.task_id'), " * by_task
        query = f"SELECT result FROM episodes WHERE run_id = ? ORDER BY {first}seed, repeat"
        return self._read(_RESULT.validate_json, query, run_id)

    def report(self, run_id: str) -> Report:
        return summarize(self.run(run_id), partial(self.results, run_id))

    def episode(self, episode_id: str) -> Episode:
        """A whole episode, by an id of the form `RUN/SEED` or `RUN/SEED/REPEAT`."""
        played = self.played(episode_id)
        with explained(self._file):
            return read_trace(played.result, played.trace, cache(self._picture))

    def played(self, episode_id: str) -> Played:
        """An episode as it is stored. Its pictures stay where they are."""
        if not (match := _EPISODE_ID.fullmatch(episode_id)):
            raise UsageError(f"'{episode_id}' is not an episode's id. Write it as RUN/SEED.")
        for played in self._read(
            lambda result, trace: Played(_RESULT.validate_json(result), trace),
            "SELECT result, trace FROM episodes JOIN traces ON episode = number "
            "WHERE run_id = ? AND seed = ? AND repeat = ?",
            *match.groups("0"),
        ):
            return played
        run = self.run(match[1])
        raise UsageError(f"no episode {episode_id}. `rollyard show {run.id}` lists that run's.")

    def tally(self, run_id: str) -> Tally:
        query = (
            "SELECT count(*), count(*) - count(total_reward), avg(total_reward) "
            "FROM episodes WHERE run_id = ?"
        )
        return next(iter([*self._read(Tally, query, run_id)]), Tally(0, 0, None))

    def create(self) -> None:
        """Make the store if there is none, and check that it can be written to."""
        with self._writing():
            pass

    def update_run(self, run_id: str, change: Callable[[Run | None], Run]) -> Run:
        """Add a run or change it, with no other writer in between."""
        with self._writing() as db:
            row = db.execute("SELECT run FROM runs WHERE id = ?", (run_id,)).fetchone()
            run = change(row and _RUN.validate_json(row[0]))
            db.execute(
                "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET run = excluded.run",
                (run.id, run.created_at, _RUN.dump_json(run).decode()),
            )
        return run

    def add(self, batch: Sequence[Played]) -> None:
        """Write all of these or none. An episode may replace only one that failed."""
        with self._writing() as db:
            for played in batch:
                result = played.result
                if played.joins:
                    _join(db, played.joins, result)
                row = db.execute(
                    "INSERT INTO episodes VALUES (NULL, ?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (run_id, seed, repeat) DO UPDATE SET status = excluded.status, "
                    "total_reward = excluded.total_reward, result = excluded.result "
                    "WHERE status = 'failed' RETURNING number",
                    (
                        *(result.run_id, result.seed, result.repeat),
                        *(result.status, result.total_reward),
                        _RESULT.dump_json(result, exclude_defaults=True).decode(),
                    ),
                ).fetchone()
                if row is None:
                    continue
                db.execute("INSERT OR REPLACE INTO traces VALUES (?, ?)", (row[0], played.trace))
                for digest, url in played.pictures.items():
                    packed = zlib.compress(url.encode(), 1)
                    db.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?)", (digest, packed))

    def close(self) -> None:
        """Let go of the connection that writing opened."""
        with self._lock:
            if self._writer:
                self._writer.close()
                self._writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _picture(self, digest: str) -> str:
        [packed] = self._read(bytes, "SELECT url FROM pictures WHERE hash = ?", digest)
        return zlib.decompress(packed).decode()

    def _read(self, parse: Callable[..., Any], query: str, *values: object) -> Iterator[Any]:
        with explained(self._file):
            if db := connect(self._file, create=False):
                with closing(db):
                    yield from (parse(*row) for row in db.execute(query, values))

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, explained(self._file):
            self._writer = self._writer or connect(self._file, create=True)
            assert self._writer
            with transaction(self._writer):
                yield self._writer


def _join(db: sqlite3.Connection, run: Run, result: Result) -> None:
    """Make a served episode the next repeat of its seed, in a run that has its settings."""
    twin = f"{run.id}-{hashlib.sha256(repr(run.settings).encode()).hexdigest()[:8]}"
    for result.run_id in (run.id, twin):
        row = db.execute("SELECT run FROM runs WHERE id = ?", (result.run_id,)).fetchone()
        if row is None:
            named = _RUN.dump_json(replace(run, id=result.run_id)).decode()
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (result.run_id, run.created_at, named))
        if row is None or _RUN.validate_json(row[0]).settings == run.settings:
            break
    query = "SELECT ifnull(max(repeat) + 1, 0) FROM episodes WHERE run_id = ? AND seed = ?"
    [result.repeat] = db.execute(query, (result.run_id, result.seed)).fetchone()
