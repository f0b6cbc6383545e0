"""Runs and their episodes, on disk."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from rollyard.core.agent_view import view_of
from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.record import Episode, Result, Run
from rollyard.stats.report import Report, summarize
from rollyard.store import index, pending_calls
from rollyard.store.database import FILE_NAME, connect, explained, transaction
from rollyard.store.index import RunCounts, Selection
from rollyard.store.pending_calls import CallBatch
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import read_trace
from rollyard.util.json import JsonObject
from rollyard.util.store_folder import store_folder

_RUN = TypeAdapter(Run)
_RESULT = TypeAdapter(Result)
_EPISODE_ID = re.compile(r"([^/]+)/([0-9]{1,19})(?:/([0-9]{1,9}))?")


class Store:
    """Runs and episodes in the folder given, or else in `ROLLYARD_STORE`, or else in `.rollyard`.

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
        """Return all the runs, newest first."""
        return [run for run, _ in self.tallies()]

    def tallies(
        self, skip: int = 0, most: int = -1, containing: str = ""
    ) -> list[tuple[Run, RunCounts]]:
        """Return the runs whose id, environment or policy holds that text, with their counts.

        The newest comes first.
        """
        query = (
            f"SELECT run, {index.TALLY} FROM runs WHERE ?1 = '' OR instr(lower(id || ' ' || "
            "json_extract(run, '$.settings.env') || ' ' || json_extract(run, '$.settings.policy')"
            "), lower(?1)) ORDER BY created_at DESC, rowid DESC LIMIT ?2 OFFSET ?3"
        )

        def parse(run: str, tally: str) -> tuple[Run, RunCounts]:
            return _RUN.validate_json(run), RunCounts.parse(tally)

        return [*self._read(parse, query, containing, most, skip)]

    def run(self, run_id: str) -> Run:
        for run in self._read(_RUN.validate_json, "SELECT run FROM runs WHERE id = ?", run_id):
            return run
        hint = did_you_mean(run_id, self._read(str, "SELECT id FROM runs"))
        raise UsageError(f"no run '{run_id}' in {self.folder}.{hint} `rollyard runs` shows them.")

    def results(
        self, run_id: str, *, by_task: bool = False, agent: str | None = None
    ) -> Iterator[Result]:
        """Return a run's results, by seed and repeat. They are read as they are needed.

        Here and below, `agent` asks for the view of one of several agents.
        """
        self.run(run_id)
        first = "json_extract(result, '$.task_id'), " if by_task else ""
        query = f"SELECT result FROM episodes WHERE run_id = ? ORDER BY {first}seed, repeat"
        results = self._read(_RESULT.validate_json, query, run_id)
        return (each.of(agent) for each in results) if agent else results

    def report(self, run_id: str, *, agent: str | None = None) -> Report:
        return summarize(self.run(run_id).of(agent), partial(self.results, run_id, agent=agent))

    def episode(self, episode_id: str, *, agent: str | None = None) -> Episode:
        """Return a whole episode, by an id of the form `RUN/SEED` or `RUN/SEED/REPEAT`."""
        played = self.played(episode_id)
        with explained(self._file):
            episode = read_trace(played.result, played.trace, cache(self._picture))
        return view_of(episode, agent) if agent else episode

    def played(self, episode_id: str) -> StoredEpisode:
        """Return an episode as it is stored, without its pictures."""
        if not (match := _EPISODE_ID.fullmatch(episode_id)):
            raise UsageError(f"'{episode_id}' is not an episode's id. Write it as RUN/SEED.")
        for played in self._read(
            lambda result, trace: StoredEpisode(_RESULT.validate_json(result), trace),
            "SELECT result, trace FROM episodes JOIN traces ON episode = number "
            "WHERE run_id = ? AND seed = ? AND repeat = ?",
            *match.groups("0"),
        ):
            return played
        run = self.run(match[1])
        raise UsageError(f"no episode {episode_id}. `rollyard show {run.id}` lists that run's.")

    def latest(self, run_id: str) -> Episode | None:
        """Return the run's most recently added scored episode, or None."""
        query = (
            "SELECT result FROM episodes WHERE run_id = ? AND status != 'failed' "
            "ORDER BY number DESC LIMIT 1"
        )
        found = [*self._read(_RESULT.validate_json, query, run_id)]
        return self.episode(found[0].id) if found else None

    def tally(self, run_id: str) -> RunCounts:
        """Return a run's counts of episodes, and its mean return."""
        query = f"SELECT {index.TALLY} FROM runs WHERE id = ?"
        return next(iter([*self._read(RunCounts.parse, query, run_id)]), RunCounts())

    def tags(self, run_id: str) -> dict[str, int]:
        """Return how many of a run's episodes bear each tag."""
        query = "SELECT name, episodes FROM tags WHERE run_id = ? AND episodes ORDER BY name"
        return dict(self._read(lambda *row: row, query, run_id))

    def select(self, run_id: str, selection: Selection) -> list[Result]:
        """Return one page of a run's results."""
        return [*self._read(_RESULT.validate_json, *selection.query(run_id))]

    def overview(self, run_id: str) -> tuple[str, JsonObject] | None:
        """Return the revision and the contents of a run's cached overview, or None."""
        query = "SELECT revision, overview FROM overviews WHERE run_id = ?"
        found = self._read(lambda revision, text: (revision, json.loads(text)), query, run_id)
        return next(iter([*found]), None)

    def keep_overview(self, run_id: str, revision: str, overview: JsonObject) -> None:
        with self._writing() as db:
            row = run_id, revision, json.dumps(overview)
            db.execute("INSERT OR REPLACE INTO overviews VALUES (?, ?, ?)", row)

    def trainings(self) -> dict[int, Path]:
        """Return the folders of the trainings that the viewer shows, by number, newest first."""
        query = "SELECT number, folder FROM trainings ORDER BY number DESC"
        return dict(self._read(lambda number, folder: (number, Path(folder)), query))

    def add_training(self, folder: Path) -> None:
        with self._writing() as db:
            db.execute("INSERT OR IGNORE INTO trainings VALUES (NULL, ?)", (str(folder),))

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

    def add(
        self,
        batch: Sequence[StoredEpisode],
        *,
        sync: bool = True,
        wait: bool = True,
        calls: CallBatch | None = None,
    ) -> None:
        """Write all of these or none. An episode may replace only one that failed.

        Without `sync` they outlast this process, but not yet a power cut. Without `wait`, another
        writer's lock is a `StoreError` at once. `calls` are their run's latest model calls.
        """
        with self._writing(sync, wait) as db, index.tagging(db) as tag:
            if calls:
                pending_calls.add_calls(db, calls, (played.result for played in batch))
            for played in batch:
                result = played.result
                if calls and (result.usage_by_role or calls.has_steps):
                    pending_calls.settle(db, result)
                if played.target_run:
                    _join(db, played.target_run, result)
                row = db.execute(
                    "INSERT INTO episodes VALUES (NULL, ?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (run_id, seed, repeat) DO UPDATE SET status = excluded.status, "
                    "total_reward = excluded.total_reward, result = excluded.result "
                    "WHERE status = 'failed' OR ? RETURNING number",
                    (
                        *(result.run_id, result.seed, result.repeat),
                        *(result.status, result.total_reward),
                        _RESULT.dump_json(result, exclude_defaults=True).decode(),
                        played.amends,
                    ),
                ).fetchone()
                if row is None:
                    continue
                stale = db.execute("DELETE FROM traces WHERE episode = ?", row).rowcount
                db.execute("INSERT INTO traces VALUES (?, ?)", (row[0], played.trace))
                if not (played.amends and stale):
                    tag(result, bool(stale))
                for digest, url in played.pictures.items():
                    packed = zlib.compress(url.encode(), 1)
                    db.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?)", (digest, packed))

    def pending_episodes(self, run_id: str) -> set[tuple[int, int]]:
        """Return the seed and repeat of each episode that has model calls, but no score."""
        return {*self._read(lambda *episode: episode, pending_calls.EPISODES, run_id)}

    def calls_of(self, run_id: str, episode: tuple[int, int]) -> list[bytes]:
        return [*self._read(bytes, pending_calls.CALLS, run_id, *episode)]

    def amend_results(self, run_id: str, change: Callable[[Result], bool]) -> None:
        """Store again each of a run's results that `change` alters, which it shows by True."""
        with self._writing() as db:
            query = "SELECT number, result FROM episodes WHERE run_id = ?"
            for number, text in db.execute(query, (run_id,)):
                if change(result := _RESULT.validate_json(text)):
                    text = _RESULT.dump_json(result, exclude_defaults=True).decode()
                    db.execute("UPDATE episodes SET result = ? WHERE number = ?", (text, number))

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
    def _writing(self, sync: bool = True, wait: bool = True) -> Iterator[sqlite3.Connection]:
        with self._lock, explained(self._file):
            self._writer = self._writer or connect(self._file, create=True)
            assert self._writer
            with transaction(self._writer, sync=sync, wait=wait):
                yield self._writer


def _join(db: sqlite3.Connection, run: Run, result: Result) -> None:
    """Make a served episode the next repeat of its seed, in a run that has its settings."""
    twin = f"{run.id}-{hashlib.sha256(repr(run.settings).encode()).hexdigest()[:8]}"
    for run_id in (run.id, twin):
        result.run_id = run_id
        row = db.execute("SELECT run FROM runs WHERE id = ?", (result.run_id,)).fetchone()
        if row is None:
            named = _RUN.dump_json(replace(run, id=result.run_id)).decode()
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (result.run_id, run.created_at, named))
        if row is None or _RUN.validate_json(row[0]).settings == run.settings:
            break
    query = "SELECT ifnull(max(repeat) + 1, 0) FROM episodes WHERE run_id = ? AND seed = ?"
    [result.repeat] = db.execute(query, (result.run_id, result.seed)).fetchone()
