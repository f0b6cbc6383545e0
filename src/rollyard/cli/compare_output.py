"""Runs side by side."""

import json
from collections.abc import Sequence

from rich.table import Table

from rollyard.cli.output import console, dollars, number, one_line, table
from rollyard.runs.compare import Comparison, Contrast
from rollyard.runs.compare_many import Comparisons
from rollyard.runs.plan import differences
from rollyard.stats.report import Report

_IN_THE_TABLE = ("env", "policy", "the policy's model", "the policy's provider")
_OF_THE_ENV = ("env_version", "source_hash", "data_hash", "package")
_LONGEST_VALUE = 60


def print_comparison(found: Comparison, unplayed: Sequence[int] = (0, 0)) -> None:
    out = console()
    for letter, run, failed, alone, left in zip(
        "ab", (found.a, found.b), found.failed, found.unpaired, unplayed, strict=True
    ):
        counts = {"failed": failed, "unpaired": alone, "not yet played": left}
        notes = [f"{count:,} {what}" for what, count in counts.items() if count]
        about = ", ".join((f"{run.settings.env} played by {run.settings.player}", *notes))
        out.print(one_line(f"{letter}: {run.id}, {about}"), soft_wrap=True)
    for change in found.changes:
        out.print(f"   {one_line(change)}", style="dim", soft_wrap=True)
    rows = table("", ">a", ">b", ">b - a", ">95% interval", "")
    contrasts = [("return", found.returns), ("return at worst", found.worst_case)]
    contrasts += [(f"return of {name}", each) for name, each in found.agents.items()]
    contrasts.append(("$ an episode", found.cost))
    for name, contrast in (*contrasts, *found.metrics.items(), *found.achievements.items()):
        if contrast:
            rows.add_row(
                one_line(name), *_cells(contrast), style="bold" if contrast.clear else None
            )
    out.print()
    out.print(rows)
    out.print(f"\n{found.returns.pairs:,} pairs. * marks an interval that leaves out zero.")
    if found.a.settings.env != found.b.settings.env:
        out.print("No verdict: the environments differ.")
    elif not found.ahead and found.worst_case and (found.returns.clear or found.worst_case.clear):
        out.print("No verdict: it depends on how the failed episodes would have ended.")
    if any(found.usage):
        out.print()
        out.print(_usage(found))


def print_comparisons(found: Comparisons) -> None:
    print_runs_table(found.reports, found.against_first)


def print_runs_table(
    reports: Sequence[Report], against_first: Sequence[Comparison | None] = ()
) -> None:
    """Print a row for each run, and then the other settings in which they differ."""
    paired = (">less the first", ">its 95% interval", "") if any(against_first) else ()
    costs = (">cost",) if any(each.roles for each in reports) else ()
    figures = ">episodes", ">failed", ">mean return", ">95% interval"
    rows = table(">", "run", "env", "policy", *figures, *costs, *paired)
    for place, report in enumerate(reports):
        run, left = report.run, report.episodes < report.run.planned
        cells = [str(place + 1), run.id, one_line(run.settings.env), one_line(run.settings.player)]
        cells += [f"{report.episodes:,}" + f" of {run.planned:,}" * left, f"{report.failed:,}"]
        cells += [number(report.mean_return), " to ".join(map(number, report.ci95 or ()))]
        cells += [dollars(report.cost)] if costs else []
        if paired and (found := against_first[place]):
            cells += [*_cells(found.returns)[2:4], "*" if found.ahead else ""]
        rows.add_row(*cells)
    out = console()
    out.print(rows)
    if paired:
        out.print("\n* marks a clear difference, also with each failure as the worst return.")
    differing = differences([each.run for each in reports])
    hidden = (*_IN_THE_TABLE, *(_OF_THE_ENV if "env" in differing else ()))
    settings = table("setting", ">runs", "value")
    for name, values in ((k, v) for k, v in differing.items() if k not in hidden):
        for at, value in enumerate(dict.fromkeys(texts := [*map(_as_text, values)])):
            places = ", ".join(str(n) for n, each in enumerate(texts, 1) if each == value)
            brief = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
            settings.add_row("" if at else one_line(name), places, one_line(brief))
    if settings.row_count:
        out.print()
        out.print(settings)


def _as_text(value: object) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _usage(found: Comparison) -> Table:
    rows = table("", "role", ">calls", ">tokens in", ">cached", ">out", ">reasoning", ">cost")
    for letter, roles in zip("ab", found.usage, strict=True):
        for role, used in roles.items():
            *counts, cost = used.to_json().values()
            cells = ("unknown" if count is None else f"{count:,}" for count in counts)
            rows.add_row(letter, one_line(role), *cells, dollars(cost))
    return rows


def _cells(contrast: Contrast) -> list[str]:
    gap = contrast.difference
    interval = " to ".join(map(number, gap.ci95 or ())) or "too few pairs"
    star = "*" if contrast.clear else ""
    return [*map(number, (contrast.a, contrast.b, gap.value)), interval, star]
