"""Deleting and renaming a run. Each works within its caller's transaction."""

import sqlite3
from dataclasses import replace

from rollyard.core.errors import UsageError
from rollyard.core.record import Run
from rollyard.store.rows import RUN, put_run, stored_run
from rollyard.store.trace import pictures_in

_OF_RUN = "episode IN (SELECT number FROM episodes WHERE run_id = ?)"


def remove(db: sqlite3.Connection, run_id: str) -> None:
    """Delete all of a run, and the pictures that no other run has."""
    unused: set[str] = set()
    if db.execute("SELECT 1 FROM pictures LIMIT 1").fetchone():
        for [trace] in db.execute(f"SELECT trace FROM traces WHERE {_OF_RUN}", (run_id,)):
            unused |= pictures_in(trace)
    db.execute(f"DELETE FROM traces WHERE {_OF_RUN}", (run_id,))
    db.execute(
        "DELETE FROM tagged WHERE tag IN (SELECT number FROM tags WHERE run_id = ?)", (run_id,)
    )
    for table in ("episodes", "tags", "pending_calls", "overviews"):
        db.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))
    db.execute("DELETE FROM runs WHERE id = ?", (run_id,))
    for [trace] in db.execute("SELECT trace FROM traces") if unused else ():
        unused -= pictures_in(trace)
    db.executemany("DELETE FROM pictures WHERE hash = ?", ((each,) for each in unused))


def shrink(db: sqlite3.Connection) -> None:
    """Give the file's free pages back to the disk. Call it outside a transaction."""
    db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def rename(db: sqlite3.Connection, old: str, new: str) -> None:
    if stored_run(db, new):
        raise UsageError(f"there is already a run '{new}'. Choose another name, or rm that one.")
    db.execute("UPDATE runs SET id = ?2, run = json_set(run, '$.id', ?2) WHERE id = ?1", (old, new))
    db.execute(
        "UPDATE episodes SET run_id = ?2, result = json_set(result, '$.run_id', ?2) "
        "WHERE run_id = ?1",
        (old, new),
    )
    for table in ("tags", "pending_calls"):
        db.execute(f"UPDATE {table} SET run_id = ?2 WHERE run_id = ?1", (old, new))
    for [text] in db.execute("SELECT run FROM runs WHERE instr(run, ?)", (old,)).fetchall():
        if (changed := _following(run := RUN.validate_json(text), old, new)) != run:
            put_run(db, changed)
            db.execute("DELETE FROM overviews WHERE run_id = ?", (run.id,))
    db.execute("DELETE FROM overviews WHERE run_id = ?", (old,))


def _following(run: Run, old: str, new: str) -> Run:
    """Return the run with the new name for the one that it forks, scores or replays."""
    settings = run.settings
    if (fork := settings.fork) and fork.episode_id.startswith(f"{old}/"):
        renamed = replace(fork, episode_id=new + fork.episode_id.removeprefix(old))
        settings = replace(settings, fork=renamed)
    if settings.scoring and settings.scoring.get("of") == old:
        settings = replace(settings, scoring=settings.scoring | {"of": new})
    if settings.policy.startswith(f"replay:{old}/"):
        settings = replace(settings, policy=settings.policy.replace(f":{old}/", f":{new}/", 1))
    return replace(run, settings=settings)
