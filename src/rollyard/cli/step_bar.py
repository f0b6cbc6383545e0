"""A training's progress on stderr: a live bar at a terminal, and a line now and then elsewhere."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from rollyard.cli.output import console, one_line

_LINE_EVERY = 10.0


class StepBar:
    """A progress bar of training steps, as a context manager."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        text = TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            BarColumn(), text, TimeRemainingColumn(), console=self._console, transient=True
        )
        self._task = self._bar.add_task("starting", total=None)
        self._next_line = time.monotonic() + _LINE_EVERY

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        if kind is KeyboardInterrupt:
            self.say("Stopped. The same command goes on from the last checkpoint.")

    def say(self, line: str) -> None:
        self._console.print(one_line(line))

    def advance(self, state: str, steps: int, planned: int | None) -> None:
        self._bar.update(self._task, description=state, completed=steps, total=planned)
        if not self._console.is_terminal and time.monotonic() > self._next_line:
            self._next_line = time.monotonic() + _LINE_EVERY
            self.say(state)
