"""The model calls of episodes that have no score yet, kept so that none is paid for twice."""

import json
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from rollyard.core.record import Result, Run
from rollyard.models.ledger import Entry, Ledger

EPISODES = "SELECT DISTINCT seed, repeat FROM pending_calls WHERE run_id = ?"
_OF_EPISODE = "pending_calls WHERE run_id = ?1 AND seed = ?2 AND repeat = ?3"
CALLS = f"SELECT events FROM {_OF_EPISODE} ORDER BY position"

_MISREAD = ("bad_verdict", "reset_error", "tool_error", "hook_error")
"""The failures that may come of an answer which a judge or an environment could not read."""


class CallBatch(NamedTuple):
    """The calls that a run has made since its last write, and its totals with them."""

    run_id: str
    entries: list[Entry]
    spent: float
    dropped: dict[str, list[str]]
    has_steps: bool
    """Whether the run keeps a workspace's steps, also for an episode that calls no model."""

    @staticmethod
    def take(run: Run, ledger: Ledger) -> "CallBatch":
        entries, ledger.unsaved = ledger.unsaved, []
        dropped = {role: sorted(names) for role, names in ledger.dropped.items()}
        return CallBatch(run.id, entries, ledger.spent, dropped, run.keeps_files)


def add_calls(db: sqlite3.Connection, batch: CallBatch, finished: Iterable[Result]) -> None:
    """Keep the calls, apart from those of episodes that are being stored with a score."""
    scored = {(each.seed, each.repeat) for each in finished if not each.failure}
    db.executemany(
        "INSERT INTO pending_calls VALUES "
        f"(?1, ?2, ?3, (SELECT ifnull(max(position) + 1, 0) FROM {_OF_EPISODE}), ?4)",
        ((batch.run_id, *e.episode, e.call) for e in batch.entries if e.episode not in scored),
    )
    db.execute(
        "UPDATE runs SET run = json_set(run, '$.spent', json(?), '$.dropped', json(?)) "
        "WHERE id = ?",
        (json.dumps(batch.spent), json.dumps(batch.dropped), batch.run_id),
    )


def settle(db: sqlite3.Connection, result: Result) -> None:
    """Forget the calls of an episode that has its score, and keep those of one that failed.

    An answer that could not be read is forgotten, or the episode would fail on it each time.
    """
    episode = result.run_id, result.seed, result.repeat
    if result.failure is None:
        db.execute(f"DELETE FROM {_OF_EPISODE}", episode)
    elif result.failure.cause in _MISREAD:
        db.execute(
            f"DELETE FROM {_OF_EPISODE} AND position = (SELECT max(position) FROM {_OF_EPISODE}) "
            "AND json_extract(CAST(events AS TEXT), '$.maker') != 'player'",
            episode,
        )
