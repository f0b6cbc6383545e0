"""Counts and orderings of a run's episodes, kept up as they are written.

An episode bears the tag `all`, one for how it ended, and one for each achievement. Any tag's
episodes can then be counted, or paged through in any order, without reading the others.
"""

import json
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

from rollyard.core.record import Result

ALL, FAILED = "all", "failed"

TALLY = (
    "(SELECT json_group_object(name, json_array(episodes, quote(total_reward), written_at)) "
    f"FROM tags WHERE run_id = runs.id AND name IN ('{ALL}', '{FAILED}'))"
)
"""A column of a query on `runs`, for `RunCounts.parse`. `quote` keeps a real's every digit."""

Order: TypeAlias = Literal["seed", "return", "turns"]
_COLUMNS = {"seed": "t.seed", "return": "t.total_reward", "turns": "t.turns"}


@dataclass(frozen=True, slots=True)
class RunCounts:
    """How far a run has come. `written_at` is the Unix time of its latest episode."""

    episodes: int = 0
    failed: int = 0
    mean_return: float | None = None
    written_at: float | None = None

    @staticmethod
    def parse(column: str) -> "RunCounts":
        found = json.loads(column)
        episodes, total, written_at = found.get(ALL, (0, 0, None))
        failed = found.get(FAILED, (0,))[0]
        mean = float(total) / (episodes - failed) if episodes > failed else None
        return RunCounts(episodes, failed, mean, written_at)


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """A page of the episodes that bear a tag. Ordered by return, a failed one is the lowest.

    `after` is the `place` of the last episode of the page before. `low` and `high` bound the
    value that orders them, `high` being left out.
    """

    tag: str = ALL
    order: Order = "seed"
    descending: bool = False
    low: float = -math.inf
    high: float = math.inf
    after: tuple[float, int, int] | None = None
    most: int = 50

    def place(self, result: Result) -> tuple[float, int, int]:
        """Return an episode's sort key, which is the next page's `after`."""
        values = {"seed": result.seed, "return": _ranked(result), "turns": result.turns}
        return values[self.order], result.seed, result.repeat

    def query(self, run_id: str, *, counts: bool = False) -> tuple[Any, ...]:
        """Return the SQL for the page's results, or for a count from there on; and its values."""
        column = _COLUMNS[self.order]
        key = [*dict.fromkeys((column, "t.seed", "t.repeat"))]
        bounds = [(f"{column} >= ?", [self.low]), (f"{column} < ?", [self.high])]
        if self.after:
            # In place of the bound on that side, or SQLite may start from the wrong one.
            placeholders, sign = ", ".join("?" * len(key)), "<" if self.descending else ">"
            beyond = f"({', '.join(key)}) {sign} ({placeholders})"
            bounds[self.descending] = beyond, [*self.after[-len(key) :]]
        direction = " DESC" if self.descending else ""
        where = (
            "WHERE tag = (SELECT number FROM tags WHERE run_id = ?1 AND name = ?2) "
            f"AND {bounds[0][0]} AND {bounds[1][0]}"
        )
        values = run_id, self.tag, *bounds[0][1], *bounds[1][1]
        if counts:
            return f"SELECT count(*) FROM tagged t {where}", *values
        return (
            "SELECT result FROM tagged t CROSS JOIN episodes e "
            f"ON (e.run_id, e.seed, e.repeat) = (?1, t.seed, t.repeat) {where} "
            f"ORDER BY {', '.join(each + direction for each in key)} LIMIT ?",
            *values,
            self.most,
        )


def tags_of(result: Result) -> list[str]:
    if result.failure:
        return [ALL, FAILED, f"failure:{result.failure.cause}"]
    return [ALL, f"ending:{result.ending}", *(f"achievement:{a}" for a in result.achievements)]


@contextmanager
def tagging(db: sqlite3.Connection) -> Iterator[Callable[[Result, bool], None]]:
    """Yield a function that tags a result, and update the tags' totals afterwards.

    Use it within a transaction. The function's second argument says whether the result replaces a
    failed one.
    """
    counts: defaultdict[int, int] = defaultdict(int)
    totals: defaultdict[int, float] = defaultdict(float)

    @cache
    def number_of(run_id: str, name: str) -> int:
        return db.execute(
            "INSERT INTO tags (run_id, name) VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET name = name RETURNING number",
            (run_id, name),
        ).fetchone()[0]

    def tag(result: Result, replaces: bool) -> None:
        if replaces:
            for [number] in db.execute(
                "DELETE FROM tagged WHERE tag IN (SELECT number FROM tags WHERE run_id = ?) "
                "AND seed = ? AND repeat = ? RETURNING tag",
                (result.run_id, result.seed, result.repeat),
            ).fetchall():
                counts[number] -= 1
        numbers = {number_of(result.run_id, name) for name in tags_of(result)}
        row = result.seed, result.repeat, _ranked(result), result.turns
        db.executemany("INSERT INTO tagged VALUES (?, ?, ?, ?, ?)", ((n, *row) for n in numbers))
        for number in numbers:
            counts[number] += 1
            totals[number] += result.total_reward or 0.0

    yield tag
    db.executemany(
        "UPDATE tags SET episodes = episodes + ?, written_at = ?, "
        "total_reward = ifnull(total_reward + ?, 0) WHERE number = ?",
        ((count, time.time(), totals[number], number) for number, count in counts.items()),
    )


def _ranked(result: Result) -> float:
    return -math.inf if result.total_reward is None else result.total_reward
