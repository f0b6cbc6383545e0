"""The summaries that take a pass over a run: of its first episodes, or of them all."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from rollyard.core.record import Result
from rollyard.runs.compare import by_seed, pairs_of, set_against
from rollyard.stats.by_task import TaskResult, by_task
from rollyard.stats.intervals import nearly
from rollyard.stats.report import summarize
from rollyard.store.report_cache import overview_of
from rollyard.store.store import Store
from rollyard.util.json import JsonObject

FIRST_LOOK = 200
"""The episodes of a run that a page may wait for."""
_WIDEST_GAPS = 10
_MOST_TASKS = 5000


def overview(store: Store, run_id: str, most: int | None = None) -> JsonObject:
    """Return the overview of a run, or of its first `most` episodes."""
    if most is None:
        return overview_of(store.report(run_id))
    first = [*islice(store.results(run_id), most)]

    def results(by_task: bool = False) -> Iterator[Result]:
        return iter(sorted(first, key=lambda result: result.task_id or "") if by_task else first)

    return overview_of(summarize(store.run(run_id), results))


def pairing(store: Store, a: str, b: str, most: int | None = None) -> JsonObject | None:
    """Return the comparison of two runs, or None if they have no scored seed in common."""
    sides = [[*islice(store.results(each), most)] for each in (a, b)]
    found = set_against((store.run(a), store.run(b)), sides)
    return found.to_json() | {"gaps": _widest_gaps(*sides)} if found else None


def _widest_gaps(a: list[Result], b: list[Result]) -> list[JsonObject]:
    """Return the pairs whose mean returns differ most, each with an episode to read on both sides.

    They are the pairs of the figures: a task or a seed, with all its scored episodes.
    """
    pairs = pairs_of(*(by_seed(each for each in side if not each.failure) for side in (a, b)))
    means = ([sum(_return(r) / len(side) for r in side) for side in pair] for pair in pairs)
    gaps = [(m[1] - m[0], m, pair) for m, pair in zip(means, pairs, strict=True) if not nearly(*m)]
    return [
        {
            "name": _name_of(pair),
            "gap": gap,
            "sides": [
                {"id": pick(side, key=_return).id, "return": mean, "episodes": len(side)}
                for side, mean, pick in zip(
                    pair, both, (min, max) if gap > 0 else (max, min), strict=True
                )
            ],
        }
        for gap, both, pair in heapq.nlargest(_WIDEST_GAPS, gaps, key=lambda each: abs(each[0]))
    ]


def _return(result: Result) -> float:
    return result.total_reward or 0.0


def _name_of(pair: tuple[list[Result], list[Result]]) -> str:
    first, seeds = pair[0][0], {each.seed for each in pair[0]}
    named = [str(first.seed)] * (len(seeds) == 1) + [first.task_id or ""]
    return " ".join(named).strip()


def task_table(store: Store, *run_ids: str, most: int | None = None) -> JsonObject:
    """Return how each task went in each run. Those on which the episodes disagree come first."""
    table: defaultdict[str, list[TaskResult | None]] = defaultdict(lambda: [None] * len(run_ids))
    counts = []
    for column, run_id in enumerate(run_ids):
        results = sorted(islice(store.results(run_id), most), key=lambda each: each.task_id or "")
        counts.append(kinds := Counter[str]())
        for each in by_task(store.run(run_id), results):
            table[each.task][column] = each
            kinds[each.kind] += 1

    def rank(task: str) -> tuple[bool, float]:
        scored = [each for each in table[task] if each and each.scored]
        passed, tries = sum(each.passed for each in scored), sum(each.scored for each in scored)
        return passed in (0, tries), passed / max(tries, 1)

    kept = heapq.nsmallest(_MOST_TASKS, table, key=rank)
    rows = [
        {"task": task, "cells": [each and asdict(each) for each in table[task]]} for task in kept
    ]
    return {"rows": rows, "listed": len(rows), "total": len(table), "kinds": counts}


class SummaryWorker:
    """Computes summaries in a low-priority process, so that pages and runs come first."""

    def __init__(self, folder: Path) -> None:
        self._store = Store(folder)
        if hasattr(os, "nice"):
            os.nice(10)

    async def work_out(self, work: Callable[..., Any], *run_ids: str) -> Any:
        return work(self._store, *run_ids)
