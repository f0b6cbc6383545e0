"""Printing. Text from users, models and environments is never read as markup or as escapes."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console
from rich.table import Table

from rollyard.core.record import Estimate

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # A pipe has no width, and an id that is wrapped or cut cannot be copied.
    width = None if stream.isatty() else 10_000
    return _Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


class _Console(Console):
    """A console that, for a pipe, strips trailing spaces and replaces what cannot be encoded."""

    def print(self, *objects: object, **options: object) -> None:
        if self.is_terminal:
            super().print(*objects, **options)  # type: ignore[arg-type]
            return
        with self.capture() as capture:
            super().print(*objects, **options)  # type: ignore[arg-type]
        text = re.sub(r"(?m)(?<! ) +$", "", capture.get())
        self.file.write(text.encode(self.encoding, "replace").decode(self.encoding))


def printable(text: str) -> str:
    """Return the text with its control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def print_json(value: object) -> None:
    print(json.dumps(value))


def table(*columns: str) -> Table:
    """Return an empty table with these columns.

    A column whose name starts with `>` is set to the right. With no names, no header.
    """
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=any(columns))
    for name in columns:
        justify = "right" if name.startswith(">") else "left"
        made.add_column(name.removeprefix(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    return made


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.2f}" if 0.1 <= abs(value) < 1e12 or value == 0 else f"{value:.3g}"


def with_interval(estimate: Estimate) -> str:
    if estimate.ci95 is None:
        return f"{number(estimate.value)}  (too few seeds for an interval)"
    low, high = estimate.ci95
    return f"{number(estimate.value)}  (95% interval {number(low)} to {number(high)})"


@contextmanager
def results_only() -> Iterator[None]:
    """Send what an environment prints to stderr, even from C, so that stdout stays parseable."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def dollars(cost: float | None) -> str:
    """Return a cost to the cent, or to three digits if it is small; or `unknown`."""
    if cost is None:
        return "unknown"
    if cost >= 1 or not cost:
        return f"${cost:,.2f}"
    return f"${cost:.{2 - math.floor(math.log10(cost))}f}"
