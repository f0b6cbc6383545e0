"""Runs and their episodes, on disk."""

from __future__ import annotations

import json
import math
import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from rollyard.core.agent_view import view_of
from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.record import Episode, Result, Run
from rollyard.core.run_ids import check_run_id
from rollyard.stats.report import Report, summarize
from rollyard.store import archive, index, pending_calls, removal, rows
from rollyard.store.database import FILE_NAME, connect, explained, transaction
from rollyard.store.index import RunCounts, Selection
from rollyard.store.ownership import owning
from rollyard.store.pending_calls import CallBatch
from rollyard.store.rows import RESULT, RUN
from rollyard.store.search import Hit, SearchIndex, hit_in
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import read_trace
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject
from rollyard.util.store_folder import store_folder
from rollyard.util.words import has_words

_MATCHES = (
    "?1 = '' OR has_words(id || ' ' || json_extract(run, '$.settings.env') || ' ' || "
    "json_extract(run, '$.settings.policy') || ' ' || "
    "ifnull(json_extract(run, '$.settings.program'), ''), ?1)"
)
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
        """Return the runs whose id, environment and policy hold those words, with their counts.

        The newest comes first.
        """
        query = (
            f"SELECT run, {index.TALLY} FROM runs WHERE {_MATCHES} "
            "ORDER BY created_at DESC, rowid DESC LIMIT ?2 OFFSET ?3"
        )

        def parse(run: str, tally: str) -> tuple[Run, RunCounts]:
            return RUN.validate_json(run), RunCounts.parse(tally)

        return [*self._read(parse, query, containing, most, skip)]

    def count_runs(self, containing: str = "") -> int:
        return sum(self._read(int, f"SELECT count(*) FROM runs WHERE {_MATCHES}", containing))

    def run(self, run_id: str) -> Run:
        for run in self._read(RUN.validate_json, "SELECT run FROM runs WHERE id = ?", run_id):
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
        results = self._read(RESULT.validate_json, query, run_id)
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
            lambda result, trace: StoredEpisode(RESULT.validate_json(result), trace),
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
        found = [*self._read(RESULT.validate_json, query, run_id)]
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
        return [*self._read(RESULT.validate_json, *selection.query(run_id))]

    def count(self, run_id: str, selection: Selection) -> int:
        """Return how many results a selection has from its page on."""
        return sum(self._read(int, *selection.query(run_id, counts=True)))

    def search(self, text: str, run_id: str | None = None) -> Iterator[str]:
        """Return the id of each episode whose transcript holds the text, in any letter case."""
        return (hit.episode_id for hit in self.hits(text, run_id))

    def hits(self, text: str, run_id: str | None = None) -> Iterator[Hit]:
        """Return where each of those episodes has the text, as it is found."""
        self.index_for_search(run_id)
        return self.indexed_hits(text, run_id)

    def indexed_hits(self, text: str, run_id: str | None = None) -> Iterator[Hit]:
        """Return the hits among the episodes that the index has so far."""
        if not text.strip():
            raise UsageError("there is nothing to search for. Give some text.")
        found = SearchIndex(self._file).candidates(text, run_id)
        return filter(None, (hit_in(each.episode(), text) for each in found))

    def index_for_search(self, run_id: str | None = None, seconds: float = math.inf) -> int:
        """Bring the search index up to date for at most that long. Return the episodes left."""
        if run_id is not None:
            self.run(run_id)
        return SearchIndex(self._file).update(run_id, seconds)

    def remove(self, run_id: str) -> None:
        """Delete a run, and give its disk back. Runs that were forked from it stay whole."""
        self.run(run_id)
        with owning(self.folder, run_id), self._writing() as db:
            removal.remove(db, run_id)
        SearchIndex(self._file).forget(run_id)
        with self._lock, explained(self._file):
            assert self._writer
            removal.shrink(self._writer)

    def rename(self, run_id: str, new_id: str) -> None:
        """Give a run another id. The runs that were made from it follow."""
        check_run_id(new_id)
        self.run(run_id)
        with owning(self.folder, run_id), self._writing() as db:
            removal.rename(db, run_id, new_id)
        SearchIndex(self._file).rename(run_id, new_id)

    def write_archive(self, run_id: str, file: Path) -> int:
        """Write a whole run to a file, and return its number of episodes."""
        self.run(run_id)
        with explained(self._file):
            db = connect(self._file, create=False)
        assert db
        with closing(db):
            return archive.write(db, run_id, file, partial(explained, self._file))

    def import_run(self, file: str | os.PathLike[str], run_id: str | None = None) -> Run:
        """Add an archive's run, whole or not at all, under its own id or this one. No code runs."""
        with archive.opened(expanded(file)) as source, self._writing() as db:
            return archive.read_into(db, source, run_id)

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
            rows.put_run(db, run := change(rows.stored_run(db, run_id)))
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
        with self._writing(sync, wait) as db:
            rows.add_episodes(db, batch, calls)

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
                if change(result := RESULT.validate_json(text)):
                    text = RESULT.dump_json(result, exclude_defaults=True).decode()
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
                db.create_function("has_words", 2, has_words)
                with closing(db):
                    yield from (parse(*row) for row in db.execute(query, values))

    @contextmanager
    def _writing(self, sync: bool = True, wait: bool = True) -> Iterator[sqlite3.Connection]:
        with self._lock, explained(self._file):
            self._writer = self._writer or connect(self._file, create=True)
            assert self._writer
            with transaction(self._writer, sync=sync, wait=wait):
                yield self._writer
