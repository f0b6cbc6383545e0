"""Two runs side by side."""

from rich.table import Table

from rollyard.cli.output import console, dollars, number, one_line, table
from rollyard.runs.compare import Comparison, Contrast


def print_comparison(found: Comparison) -> None:
    out = console()
    for letter, run, failed, alone in zip(
        "ab", (found.a, found.b), found.failed, found.unpaired, strict=True
    ):
        counts = {"failed": failed, "unpaired": alone}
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
    if any(found.usage):
        out.print()
        out.print(_usage(found))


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
