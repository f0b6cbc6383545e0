"""What the commands that make runs share: progress, then the report, then the exit status."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

import typer

from rollyard.cli.compare_output import print_runs_table
from rollyard.cli.output import console, dollars, number, one_line, results_only
from rollyard.cli.progress import RunProgress
from rollyard.cli.report_output import print_report, print_reports_json
from rollyard.core.errors import Fault, RollyardError, UsageError
from rollyard.core.record import Run
from rollyard.core.run_ids import new_run_id
from rollyard.models.ledger import Ledger
from rollyard.rollout.env_runner import hung
from rollyard.runs.config import EvalConfig
from rollyard.runs.evaluate import run_eval
from rollyard.runs.executor import Executor
from rollyard.runs.plan import Plan
from rollyard.runs.several import as_group
from rollyard.stats.intervals import reaches
from rollyard.stats.report import Report
from rollyard.store.index import RunCounts
from rollyard.store.store import Store
from rollyard.util import heartbeat, supervisor
from rollyard.util.aio import run_blocking

_MOST_PROCESSES = 64
_LOST_TURNS = "It was stuck in C code, so its turns are lost; --isolation process keeps them."


def run_and_report(
    executor: Executor,
    plan: Plan,
    store: Store,
    as_json: bool,
    verbose: bool = False,
    fail_under: float | None = None,
) -> NoReturn:
    """Play a run with a progress bar, print its report, and exit with 1 unless all is well."""
    if restart := supervisor.restart:
        plan = replace(plan, run_id=restart.run_id or plan.run_id)
    report = _play(executor, plan, store, verbose)
    print_report(report, as_json)
    raise typer.Exit(_status(report, report.run.id, fail_under))


def run_several(
    configs: Sequence[EvalConfig],
    ask_for_key: Callable[[], str] | None,
    as_json: bool,
    verbose: bool,
) -> NoReturn:
    """Play runs one after another, and print one table. One that stops does not stop the others."""
    restarted = supervisor.restart and (supervisor.restart.run_id or "").partition(".")[0]
    group = configs[0].run_options["run_id"] or restarted or new_run_id("runs")
    with results_only():
        runs = [(c, c.plan(), c.executor(ask_for_key)) for c in as_group(configs, group)]
    reports, status = [], 0
    for config, plan, executor in runs:
        try:
            reports.append(report := _play(executor, plan, Store(config.store), verbose))
            status = max(status, _status(report, group, config.fail_under))
        except RollyardError as error:
            _say(f"error: {plan.run_id}: {one_line(str(error))}")
            status = max(status, 2 if isinstance(error, UsageError) else 1)
    if reports:
        print_reports_json(reports) if as_json else print_runs_table(reports)
    raise typer.Exit(status)


def _play(executor: Executor, plan: Plan, store: Store, verbose: bool) -> Report:
    given_up = {}
    if restart := supervisor.restart:
        plan = replace(plan, parallel=plan.parallel and min(plan.parallel, _MOST_PROCESSES))
        if (stuck := restart.stuck) and restart.run_id in (None, plan.run_id):
            given_up[stuck.seed, stuck.repeat] = Fault(
                "timeout", f"{hung(stuck.name, stuck.seconds)} {_LOST_TURNS}"
            )

    def start(run: Run, before: RunCounts, ledger: Ledger) -> None:
        heartbeat.name_run(run.id)
        progress.start(run, before, ledger)

    with results_only(), RunProgress(verbose) as progress:
        running = run_eval(
            executor,
            plan,
            store,
            on_start=start,
            on_episode=progress.add,
            on_trials=progress.add_trials,
            given_up=given_up,
        )
        return run_blocking(running)


def _status(report: Report, run_id: str, fail_under: float | None) -> int:
    """Return the exit status for a run, and say why unless its report does."""
    if report.stopped:
        _say(
            f"Stopped at the --max-cost, with {dollars(report.run.spent)} spent. To go on, raise "
            f"it, and run the same command with --run-id {run_id}"
        )
    mean = report.mean_return
    if is_under := fail_under is not None and not (mean is not None and reaches(mean, fail_under)):
        _say(f"The mean return of {report.run.id}, {number(mean)}, is under {fail_under:g}.")
    return int(bool(report.failed or report.stopped or is_under))


def _say(text: str) -> None:
    console(stderr=True).print(text, soft_wrap=True)
