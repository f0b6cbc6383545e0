"""The steps of a workspace's unfinished episode, kept so that a resumed run need not redo them."""

from collections import deque

from pydantic import TypeAdapter

from rollyard.core.step import Call, Step
from rollyard.models.ledger import EpisodeCalls

_SAVED = TypeAdapter(tuple[int, Call, Step])


class SavedSteps:
    """One episode's steps, in the run's ledger beside its model calls."""

    def __init__(self, calls: EpisodeCalls) -> None:
        self._calls, self._count = calls, 0
        steps: list[tuple[Call, Step]] = []
        for position, call, step in map(_SAVED.validate_python, calls.steps()):
            steps[position:] = [(call, step)]
        last = steps[-1][1].files if steps else None
        # Processes cannot be restored. To go on without them could cost the agent its reward.
        restorable = last and last.data is not None and not last.processes
        self._steps = deque(steps if restorable else ())

    def give_up(self) -> None:
        """Give no step back, not even the one just taken."""
        self._steps.clear()
        self._count -= 1

    def take(self, call: Call) -> Step | None:
        """Return this call's step from before the run stopped, if all calls so far were alike."""
        was = self._steps[0][0] if self._steps else None
        if was and (was.tool, was.arguments) == (call.tool, call.arguments):
            self._count += 1
            return self._steps.popleft()[1]
        self._steps.clear()
        return None

    def keep(self, call: Call, step: Step) -> None:
        self._calls.keep_step(_SAVED.dump_python((self._count, call, step), mode="json"))
        self._count += 1
