"""A run's tasks, by how they went."""

from dataclasses import asdict

from rollyard.cli.output import console, number, one_line, print_json, table
from rollyard.core.seeds import Seeds
from rollyard.stats.report import Report

_TITLES = {
    "mixed": "mixed",
    "never": "never passed",
    "always": "always passed",
    "unscored": "never scored",
}


def print_tasks(report: Report, as_json: bool) -> None:
    tasks = report.by_task()
    teaching = [seed for each in tasks if each.signal for seed in each.seeds]
    seeds = str(Seeds.of(teaching)) if teaching else None
    if as_json:
        print_json({"run_id": report.run.id, "tasks": [*map(asdict, tasks)], "signal_seeds": seeds})
        return
    out = console()
    for kind, title in _TITLES.items():
        rows = table("task", ">passed", ">failed", ">mean return", "worst episode")
        for each in (each for each in tasks if each.kind == kind):
            counts = f"{each.passed:,} of {each.scored:,}", f"{each.failed:,}"
            rows.add_row(one_line(each.task), *counts, number(each.mean_return), each.worst_episode)
        if rows.row_count:
            out.print(f"{title}: {rows.row_count:,} of {len(tasks):,}", style="bold")
            out.print(rows)
            out.print()
    if seeds:
        split = f"--split {report.run.settings.split} " if report.run.settings.split else ""
        count = sum(each.signal for each in tasks)
        out.print(
            f"{count:,} had returns that differ, and so give a trainer signal. "
            "`finetune grpo --signal-from RUN` trains on them. To play only those in eval:"
        )
        out.print(f"  {one_line(split)}{' ' * bool(split)}--seeds {seeds}", soft_wrap=True)
    else:
        more = (
            "" if report.run.settings.repeats > 1 else " Play each more than once, with --repeats."
        )
        out.print(f"No task had returns that differ, so none gives a trainer signal.{more}")
