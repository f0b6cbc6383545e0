"""What the commands that make a run share: progress, then the report, then the exit status."""

from typing import NoReturn

import typer

from rollyard.cli.output import results_only
from rollyard.cli.progress import RunProgress
from rollyard.cli.reports import print_report
from rollyard.runs.blocking import run_blocking
from rollyard.runs.evaluate import conduct
from rollyard.runs.executor import Executor
from rollyard.runs.plan import Plan
from rollyard.runs.store import Store


def run_and_report(
    executor: Executor, plan: Plan, store: Store, as_json: bool, verbose: bool = False
) -> NoReturn:
    with results_only(), RunProgress(verbose) as progress:
        running = conduct(executor, plan, store, on_start=progress.start, on_episode=progress.add)
        report = run_blocking(running)
    print_report(report, as_json)
    raise typer.Exit(1 if report.failed else 0)
