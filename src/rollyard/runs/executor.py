"""What plays a run's episodes, and the parts that each kind of executor shares."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Protocol

from rollyard.core.errors import CostLimit, Fault
from rollyard.core.record import Result
from rollyard.rollout.session import failure_of
from rollyard.runs.plan import RunDraft
from rollyard.runs.worker import OnResult
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import TraceWriter


class Executor(Protocol):
    """Where a run's episodes are played."""

    @property
    def main_role(self) -> str:
        """The role whose price it is, if a price names none."""

    async def open(self) -> RunDraft:
        """Check all that can be checked before the first episode."""

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        """Play each pending episode, `parallel` at a time, and pass it to `on_result`."""

    async def close(self) -> None: ...


async def map_concurrent(
    play: Callable[[Result], Awaitable[StoredEpisode]],
    todo: Iterator[Result],
    count: int,
    on_result: OnResult,
) -> None:
    """Play the episodes, `count` at a time, and pass each to `on_result`.

    A fatal fault stops them all. At the limit on cost, each first gets its answer, which is paid
    for.
    """

    async def consume() -> None:
        for pending in todo:
            played = await play(pending)
            await on_result(played)
            if isinstance(played.fatal, CostLimit):
                return
            if played.fatal:
                raise played.fatal

    async with asyncio.TaskGroup() as group:
        for _ in range(count):
            group.create_task(consume())


def lost(pending: Result, fault: Fault) -> StoredEpisode:
    """Return a failed episode with an empty trace, for one of which nothing came back."""
    pending.ending = fault.cause
    pending.failure = failure_of(fault)
    return StoredEpisode(pending, TraceWriter().finish())
