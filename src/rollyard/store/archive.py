"""A whole run as one file, to move it between stores.

It is a zip of `run.json`, and of JSON lines for its episodes, pictures and unfinished model calls.
It holds only data, and all of that is checked as it is read.
"""

import base64
import hashlib
import json
import math
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from rollyard.core.errors import UsageError
from rollyard.core.record import Run
from rollyard.core.run_ids import check_run_id
from rollyard.core.seeds import MAX_SEED
from rollyard.models.ledger import read_saved_call
from rollyard.store.rows import RESULT, RUN, add_episodes, put_run, stored_run
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import pictures_in

FORMAT_VERSION = 1
LARGEST_PART = 512 * 2**20
"""The most bytes of one episode or picture, packed or not."""

_RUN, _EPISODES, _PICTURES, _CALLS = "run.json", "episodes.jsonl", "pictures.jsonl", "calls.jsonl"
_DAMAGE = (
    *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError, sqlite3.IntegrityError),
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError),
)
_BATCH = 200


def write(
    db: sqlite3.Connection,
    run_id: str,
    file: Path,
    reading: Callable[[], AbstractContextManager[None]],
) -> int:
    """Write a run, and return its number of episodes. `reading` explains the store's errors."""
    pictures: set[str] = set()

    def rows(query: str, *values: object) -> Iterator[Any]:
        with reading():
            yield from db.execute(query, values)

    def episodes() -> Iterator[object]:
        query = "SELECT result, trace FROM episodes JOIN traces ON episode = number"
        with reading():
            for result, trace in rows(f"{query} WHERE run_id = ? ORDER BY number", run_id):
                pictures.update(pictures_in(trace))
                yield {"result": json.loads(result), "trace": base64.b64encode(trace).decode()}

    def urls() -> Iterator[object]:
        for digest in sorted(pictures):
            found = rows("SELECT url FROM pictures WHERE hash = ?", digest)
            yield from (zlib.decompress(url).decode() for [url] in found)

    def calls() -> Iterator[object]:
        query = "SELECT seed, repeat, position, events FROM pending_calls WHERE run_id = ?"
        if [*rows("SELECT 1 FROM sqlite_master WHERE name = 'pending_calls'")]:
            yield from ([*place, call.decode()] for *place, call in rows(query, run_id))

    db.execute("BEGIN")  # One state of a run that may be under way.
    [[run]] = rows("SELECT run FROM runs WHERE id = ?", run_id)
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        count = _write_lines(archive, _EPISODES, episodes())
        _write_lines(archive, _PICTURES, urls())
        _write_lines(archive, _CALLS, calls())
        about = {"format": FORMAT_VERSION, "episodes": count, "run": json.loads(run)}
        _write_lines(archive, _RUN, [about])
    return count


def _write_lines(archive: ZipFile, name: str, values: Iterable[object]) -> int:
    count = 0
    with archive.open(name, "w", force_zip64=True) as member:
        for value in values:
            member.write(json.dumps(value).encode() + b"\n")
            count += 1
    return count


@contextmanager
def opened(file: Path) -> Iterator[ZipFile]:
    if not file.is_file():
        raise UsageError(f"{file} is not a file. Give one that `export --format archive` wrote.")
    with _checking(file):
        archive = ZipFile(file)
    with archive:
        yield archive


def read_into(db: sqlite3.Connection, archive: ZipFile, run_id: str | None) -> Run:
    """Add an archive's run within the caller's transaction, and return it."""
    with _checking(archive.filename):
        [about] = _lines(archive, _RUN)
        if about["format"] > FORMAT_VERSION:
            raise UsageError(f"{archive.filename} is of a later rollyard. Upgrade rollyard.")
        run = RUN.validate_json(json.dumps(about["run"]))
        check_run_id((run := replace(run, id=run_id or run.id, imported=True)).id)
        if not datetime.fromisoformat(run.created_at).tzinfo:
            raise ValueError("its date has no time zone")
        if not all(isinstance(each.get("policy"), str) for each in run.settings.roles.values()):
            raise ValueError("a role has no policy")
        if stored_run(db, run.id):
            raise UsageError(f"there is already a run '{run.id}'. Give this one a --run-id.")
        put_run(db, run)
        for url in _lines(archive, _PICTURES):
            row = hashlib.sha256(url.encode()).hexdigest(), zlib.compress(url.encode(), 1)
            db.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?)", row)
        batch: list[StoredEpisode] = []
        for line in _lines(archive, _EPISODES):
            batch.append(_episode(db, line, run.id))
            if len(batch) >= _BATCH or len(batch[-1].trace) > LARGEST_PART / _BATCH:
                add_episodes(db, batch)
                batch.clear()
        add_episodes(db, batch)
        [count] = db.execute("SELECT count(*) FROM episodes WHERE run_id = ?", (run.id,)).fetchone()
        if count != about["episodes"]:
            raise ValueError(f"it has {count:,} of its {about['episodes']:,} episodes")
        for seed, repeat, position, call in _lines(archive, _CALLS):
            read_saved_call(call)
            place = run.id, int(seed), int(repeat), int(position)
            db.execute("REPLACE INTO pending_calls VALUES (?, ?, ?, ?, ?)", (*place, call.encode()))
    return run


def _episode(db: sqlite3.Connection, line: Any, run_id: str) -> StoredEpisode:
    result = replace(RESULT.validate_json(json.dumps(line["result"])), run_id=run_id)
    trace = base64.b64decode(line["trace"], validate=True)
    if len(zlib.decompressobj().decompress(trace, LARGEST_PART)) >= LARGEST_PART:
        raise ValueError(f"an episode has over {LARGEST_PART >> 20} MiB")
    if not (0 <= result.seed <= MAX_SEED and result.repeat >= 0):
        raise ValueError(f"an episode has the seed {result.seed}")
    is_scored = result.total_reward is not None and math.isfinite(result.total_reward)
    if is_scored == (result.status == "failed") or is_scored == bool(result.failure):
        raise ValueError(f"an episode is {result.status}, with the return {result.total_reward}")
    for digest in pictures_in(trace):
        if not db.execute("SELECT 1 FROM pictures WHERE hash = ?", (digest,)).fetchone():
            raise ValueError("a picture is missing")
    (played := StoredEpisode(result, trace)).episode()
    return played


def _lines(archive: ZipFile, name: str) -> Iterator[Any]:
    with archive.open(name) as member:
        while line := member.readline(LARGEST_PART):
            if not line.endswith(b"\n"):
                raise ValueError(
                    f"a line of {name} is cut short, or has over {LARGEST_PART >> 20} MiB"
                )
            yield json.loads(line)


@contextmanager
def _checking(file: object) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].strip("\"'")[:200]
        raise UsageError(
            f"{file} is damaged, or is no run's archive ({reason}). Nothing was imported. Copy it "
            "again, or make it with `rollyard export --format archive`."
        ) from None
