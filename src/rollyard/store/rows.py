"""Writing runs and episodes as rows. Each function works within its caller's transaction."""

import hashlib
import sqlite3
import zlib
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from rollyard.core.record import Result, Run
from rollyard.store import index, pending_calls
from rollyard.store.pending_calls import CallBatch
from rollyard.store.stored_episode import StoredEpisode

RUN = TypeAdapter(Run)
RESULT = TypeAdapter(Result)


def put_run(db: sqlite3.Connection, run: Run) -> None:
    db.execute(
        "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET run = excluded.run",
        (run.id, run.created_at, RUN.dump_json(run).decode()),
    )


def stored_run(db: sqlite3.Connection, run_id: str) -> Run | None:
    row = db.execute("SELECT run FROM runs WHERE id = ?", (run_id,)).fetchone()
    return RUN.validate_json(row[0]) if row else None


def add_episodes(
    db: sqlite3.Connection, batch: Sequence[StoredEpisode], calls: CallBatch | None = None
) -> None:
    """Add episodes, and their run's latest model calls. One may replace only one that failed."""
    with index.tagging(db) as tag:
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
                    RESULT.dump_json(result, exclude_defaults=True).decode(),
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


def _join(db: sqlite3.Connection, run: Run, result: Result) -> None:
    """Make a served episode the next repeat of its seed, in a run that has its settings."""
    twin = f"{run.id}-{hashlib.sha256(repr(run.settings).encode()).hexdigest()[:8]}"
    for run_id in (run.id, twin):
        result.run_id = run_id
        if (stored := stored_run(db, run_id)) is None:
            put_run(db, replace(run, id=run_id))
        if stored is None or stored.settings == run.settings:
            break
    query = "SELECT ifnull(max(repeat) + 1, 0) FROM episodes WHERE run_id = ? AND seed = ?"
    [result.repeat] = db.execute(query, (result.run_id, result.seed)).fetchone()
