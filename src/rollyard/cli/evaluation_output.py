"""The tables of an environment's own evaluation, for a terminal."""

from collections.abc import Callable

from rich.table import Table as Rows

from rollyard.cli.output import number, one_line, table
from rollyard.core.record import Cell, Estimate, Table

_LEAST_SHARE, _MOST_SHARES = 0.02, 6
"""Other shares are only counted here. `--json` and the viewer have them all."""


def evaluation_table(given: Table) -> Rows:
    headings = (
        (">" if all(_is_number(row[at]) for row in given.rows) else "") + one_line(name)
        for at, name in enumerate(given.columns)
    )
    rows = table(*headings)
    for at, column in enumerate(rows.columns):
        column.no_wrap = not at or column.justify == "right"
    forms = [_percent if name in given.rates else number for name in given.columns]
    for row in given.rows:
        rows.add_row(*(one_line(_text(*each)) for each in zip(row, forms, strict=True)))
    return rows


def _is_number(cell: Cell) -> bool:
    return isinstance(cell, int | float | Estimate) and not isinstance(cell, bool)


def _text(cell: Cell, form: Callable[[float], str]) -> str:
    match cell:
        case bool():
            return "yes" if cell else "no"
        case int():
            return f"{cell:,}"
        case float():
            return form(cell)
        case Estimate(value, ends):
            return form(value) + (f" ({form(ends[0])} to {form(ends[1])})" if ends else "")
        case dict():
            large = [f"{name} {share:.0%}" for name, share in cell.items() if share >= _LEAST_SHARE]
            del large[_MOST_SHARES:]
            rest = [f"{len(cell) - len(large)} more"] if len(cell) > len(large) else []
            return ", ".join(large + rest) or "-"
    return cell or "-"


def _percent(share: float) -> str:
    return f"{share:.1%}".replace(".0%", "%")
