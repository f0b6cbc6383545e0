"""The summaries that take a pass over a run: of its first episodes, or of them all."""

import heapq
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rollyard.core.record import Result
from rollyard.runs.compare import set_against
from rollyard.stats.report import summarize
from rollyard.store.report_cache import overview_of
from rollyard.store.store import Store
from rollyard.util.json import JsonObject

FIRST_LOOK = 200
"""The episodes of a run that a page may wait for."""
_WIDEST_GAPS = 10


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
    """Return the pairs of episodes whose returns differ most, which are worth reading."""
    firsts = {(each.seed, each.repeat, each.task_id): each for each in a if not each.failure}
    gaps = (
        ((second.total_reward or 0.0) - (first.total_reward or 0.0), first, second)
        for second in b
        if not second.failure
        and (first := firsts.get((second.seed, second.repeat, second.task_id)))
    )
    return [
        {"gap": gap, "sides": [{"id": each.id, "return": each.total_reward} for each in pair]}
        for gap, *pair in heapq.nlargest(_WIDEST_GAPS, gaps, key=lambda each: abs(each[0]))
        if gap
    ]


class SummaryWorker:
    """Computes summaries in a low-priority process, so that pages and runs come first."""

    def __init__(self, folder: Path) -> None:
        self._store = Store(folder)
        if hasattr(os, "nice"):
            os.nice(10)

    async def work_out(self, work: Callable[..., Any], *run_ids: str) -> Any:
        return work(self._store, *run_ids)
