"""Indexing's progress on stderr: a live bar at a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rollyard.envs.email.mail.writing import Progress

_LINE_EVERY = 5.0


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Yield a callback that shows progress on stderr."""
    if not sys.stderr.isatty():
        yield _lines()
        return
    from rich import console, progress

    columns = progress.BarColumn(), "{task.description}", progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading messages", total=None)

        def show(what: str, done: int, total: int | None) -> None:
            bar.update(task, description=_state(what, done, total), completed=done, total=total)

        yield show


def _lines() -> Progress:
    """Return a callback that prints a line every few seconds."""
    due = 0.0

    def show(what: str, done: int, total: int | None) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + _LINE_EVERY
            print(_state(what, done, total), file=sys.stderr)

    return show


def _state(what: str, done: int, total: int | None) -> str:
    return f"{what}: {done:,}" + (f" of {total:,}" if total else "")
