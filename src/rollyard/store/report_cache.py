"""A run's report as JSON, kept in the store so that the viewer need not work it out again."""

from contextlib import suppress
from dataclasses import asdict

from rollyard.core.errors import StoreError, UsageError
from rollyard.core.record import Run
from rollyard.core.version import __version__
from rollyard.stats.report import Report
from rollyard.store.index import RunCounts
from rollyard.store.store import Store
from rollyard.util.json import JsonObject

_LAYOUT = 4
"""Raise it when an overview gains a field, or a metric is worked out otherwise."""


def overview_of(report: Report) -> JsonObject:
    """Return a report as the viewer shows it."""
    histogram = report.histogram and asdict(report.histogram)
    return report.to_json() | {
        "histogram": histogram,
        "tables": [*map(asdict, report.run.evaluation)],
    }


def revision_of(run: Run, counts: RunCounts | Report) -> str:
    """Return a cache key that changes whenever the overview may have."""
    state = counts.episodes, counts.failed, run.wall_seconds, len(run.evaluation), run.planned
    return " ".join(map(str, (__version__, _LAYOUT, *state)))


def keep_overview(store: Store, report: Report) -> None:
    # It only saves time, so a store that is full or read-only must not cost the user a report.
    with suppress(StoreError, UsageError):
        store.keep_overview(report.run.id, revision_of(report.run, report), overview_of(report))
