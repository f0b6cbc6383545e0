"""What the commands that make a run share: progress, then the report, then the exit status."""

from dataclasses import replace
from typing import NoReturn

import typer

from rollyard.cli.output import console, dollars, results_only
from rollyard.cli.progress import RunProgress
from rollyard.cli.report_output import print_report
from rollyard.core.errors import Fault
from rollyard.core.record import Run
from rollyard.models.ledger import Ledger
from rollyard.rollout.env_runner import hung
from rollyard.runs.evaluate import run_eval
from rollyard.runs.executor import Executor
from rollyard.runs.plan import Plan
from rollyard.store.index import RunCounts
from rollyard.store.store import Store
from rollyard.util import heartbeat, supervisor
from rollyard.util.aio import run_blocking

_MOST_PROCESSES = 64
_LOST_TURNS = "It was stuck in C code, so its turns are lost; --isolation process keeps them."


def run_and_report(
    executor: Executor, plan: Plan, store: Store, as_json: bool, verbose: bool = False
) -> NoReturn:
    """Play a run with a progress bar, print its report, and exit with 1 unless all is scored."""
    given_up = {}
    if restart := supervisor.restart:
        parallel = plan.parallel and min(plan.parallel, _MOST_PROCESSES)
        plan = replace(plan, run_id=restart.run_id or plan.run_id, parallel=parallel)
        if stuck := restart.stuck:
            given_up[stuck.seed, stuck.repeat] = Fault(
                "timeout", f"{hung(stuck.name, stuck.seconds)} {_LOST_TURNS}"
            )

    def start(run: Run, before: RunCounts, ledger: Ledger) -> None:
        heartbeat.name_run(run.id)
        progress.start(run, before, ledger)

    with results_only(), RunProgress(verbose) as progress:
        running = run_eval(
            executor, plan, store, on_start=start, on_episode=progress.add, given_up=given_up
        )
        report = run_blocking(running)
    print_report(report, as_json)
    if report.stopped:
        console(stderr=True).print(
            f"Stopped at the --max-cost, with {dollars(report.run.spent)} spent. To go on, raise "
            f"it, and run the same command with --run-id {report.run.id}",
            soft_wrap=True,
        )
    raise typer.Exit(1 if report.failed or report.stopped else 0)
