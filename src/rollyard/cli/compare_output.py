"""Two runs side by side."""

from rollyard.cli.output import console, number, one_line, table
from rollyard.runs.compare import Comparison, Contrast


def print_comparison(found: Comparison) -> None:
    out = console()
    for letter, run, failed, alone in zip(
        "ab", (found.a, found.b), found.failed, found.unpaired, strict=True
    ):
        counts = {"failed": failed, "unpaired": alone}
        notes = [f"{count:,} {what}" for what, count in counts.items() if count]
        about = ", ".join((f"{run.settings.env} played by {run.settings.policy}", *notes))
        out.print(one_line(f"{letter}: {run.id}, {about}"), soft_wrap=True)
    for change in found.changes:
        out.print(f"   {one_line(change)}", style="dim", soft_wrap=True)
    rows = table("", ">a", ">b", ">b - a", ">95% interval", "")
    contrasts = [("return", found.returns), ("return at worst", found.worst_case)]
    for name, contrast in (*contrasts, *found.metrics.items(), *found.achievements.items()):
        if contrast:
            rows.add_row(
                one_line(name), *_cells(contrast), style="bold" if contrast.clear else None
            )
    out.print()
    out.print(rows)
    out.print(f"\n{found.returns.pairs:,} pairs. * marks an interval that leaves out zero.")


def _cells(contrast: Contrast) -> list[str]:
    gap = contrast.difference
    interval = " to ".join(map(number, gap.ci95 or ())) or "too few pairs"
    star = "*" if contrast.clear else ""
    return [*map(number, (contrast.a, contrast.b, gap.value)), interval, star]
