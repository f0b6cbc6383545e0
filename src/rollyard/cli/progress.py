"""A run's progress on stderr: a live bar at a terminal, and a line now and then elsewhere."""

import asyncio
import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from rollyard.cli.output import console, dollars, number, one_line
from rollyard.core.record import Result, Run
from rollyard.models.ledger import Ledger
from rollyard.models.limiter import waiting_for
from rollyard.store.index import RunCounts

_LINE_EVERY = 5.0
_TICK = 0.5


class RunProgress:
    """Shows a run's progress, and on an interruption says how to resume it."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._console = console(stderr=True)
        self._bar = Progress(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=5,
        )
        self._run: Run | None = None
        self._scored = self._failed = self._trials = 0
        self._total = 0.0
        self._next_line, self._printed = 0.0, ""
        self._waiting: list[str] = []

    def __enter__(self) -> Self:
        return self

    def start(self, run: Run, before: RunCounts, ledger: Ledger) -> None:
        self._run, self._scored = run, before.episodes - before.failed
        self._ledger = ledger
        self._total = (before.mean_return or 0.0) * self._scored
        done = ""
        if before.episodes:
            done = f"; {self._scored:,} done before, {before.failed:,} to retry"
        size = "1 episode" if run.planned == 1 else f"{run.planned:,} episodes"
        self._console.print(f"Run {run.id}: {size}{done}", soft_wrap=True)
        self._task = self._bar.add_task(self._state(), total=run.planned, completed=self._scored)
        self._next_line = time.monotonic() + _LINE_EVERY
        if self._console.is_terminal:
            self._bar.start()
        self._tick()

    def add(self, result: Result) -> None:
        if self._verbose:
            outcome = (
                result.failure.message
                if result.failure
                else f"return {number(result.total_reward)}"
            )
            line = (
                f"{result.id}: {result.status} ({result.ending}), {result.turns} turns, {outcome}"
            )
            self._console.print(one_line(line), soft_wrap=True)
        if result.total_reward is None:
            self._failed += 1
        else:
            self._scored += 1
            self._total += result.total_reward
        if self._console.is_terminal:
            self._bar.update(self._task, advance=1, description=self._state())
        else:
            self._print_if_due()

    def add_trials(self, count: int) -> None:
        """Count further episodes of the environment's own evaluation."""
        self._trials += count
        self._show()

    def _tick(self) -> None:
        """Show the cost and any wait, which change while no episode ends."""
        self._waiting = waiting_for()
        self._show()
        asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _show(self) -> None:
        if self._console.is_terminal:
            self._bar.update(self._task, description=self._state())
        else:
            self._print_if_due()

    def _print_if_due(self) -> None:
        if time.monotonic() > self._next_line and (state := self._state()) != self._printed:
            self._next_line, self._printed = time.monotonic() + _LINE_EVERY, state
            self._console.print(state, soft_wrap=True)

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        self._waiting = []
        if kind and self._run:
            self._console.print(
                f"Stopped at {self._state()}. To go on, run the same command with "
                f"--run-id {self._run.id}",
                soft_wrap=True,
            )

    def _state(self) -> str:
        assert self._run
        parts = [f"{self._scored + self._failed:,}/{self._run.planned:,} episodes"]
        if self._scored:
            parts.append(f"mean return {number(self._total / self._scored)}")
        if self._failed:
            parts.append(f"{self._failed:,} failed")
        if self._trials:
            parts.append(f"{self._trials:,} trials")
        if self._ledger.spent:
            parts.append("at least " * bool(self._ledger.unpriced) + dollars(self._ledger.spent))
        elif self._ledger.unpriced:
            parts.append("cost unknown")
        return "; ".join([", ".join(parts), *self._waiting])
