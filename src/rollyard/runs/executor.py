"""Playing a run's episodes on this machine: in lanes on the event loop, and on the other cores."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from rollyard.core.errors import Fault, RollyardError
from rollyard.core.policy import Policy
from rollyard.core.record import Failure, Result
from rollyard.core.spec import EnvSpec
from rollyard.runs.child import Child
from rollyard.runs.isolation import Stages
from rollyard.runs.session import Played, Session, play
from rollyard.runs.trace import TraceWriter

Keep: TypeAlias = Callable[[Played], Awaitable[None]]

WAITING_LANES = 32
"""How many episodes are played at once, by default, if they may spend their time waiting."""
_HEAD_START = 0.2
"""A run that is over within these seconds starts no worker."""


@dataclass(frozen=True)
class Job:
    """What every episode of a run has in common."""

    env: EnvSpec
    policy: Policy
    max_turns: int | None = None
    tool_timeout: float | None = None


class Worker:
    """Plays a job's episodes in the process that holds it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stages = Stages(job.env, job.tool_timeout)

    async def open(self) -> None:
        await self._job.policy.open()

    async def play(self, blank: Result) -> Played:
        return await play(Session(self._stages.new(), blank, self._job.max_turns), self._job.policy)

    async def close(self) -> None:
        await self._stages.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_parallel(job: Job) -> int:
    if not job.policy.cheap or job.env.cls.isolation == "thread":
        return max(WAITING_LANES, 2 * cores())
    # Two each, so that a worker has its next episode at hand when it finishes one.
    return 2 * cores()


async def execute(job: Job, todo: Iterator[Result], parallel: int, keep: Keep) -> None:
    """Fill in each blank result, `parallel` at a time. The job's policy must be open.

    This process plays too, and at once. Workers join as they come up, so they never cost time.
    """
    spread = job.policy.cheap and job.env.address and job.env.cls.isolation != "process"
    processes = min(cores(), parallel) if spread else 1
    shares = [len(range(first, parallel, processes)) for first in range(processes)]
    here = Worker(job)
    recruits = [_Recruit(job) for _ in shares[1:]]
    try:
        async with asyncio.TaskGroup() as group:
            others = [
                group.create_task(recruit.work(todo, share, keep))
                for recruit, share in zip(recruits, shares[1:], strict=True)
            ]
            await _lanes(here.play, todo, shares[0], keep)
            for recruit, task in zip(recruits, others, strict=True):
                if not recruit.working:
                    task.cancel()
    finally:
        await asyncio.gather(here.close(), *(recruit.dismiss() for recruit in recruits))


async def _lanes(
    play: Callable[[Result], Awaitable[Played]], todo: Iterator[Result], count: int, keep: Keep
) -> None:
    async def lane() -> None:
        for blank in todo:
            played = await play(blank)
            await keep(played)
            if played.fatal:
                raise played.fatal

    async with asyncio.TaskGroup() as group:
        for _ in range(count):
            group.create_task(lane())


class _Recruit:
    """A worker in a process of its own, which is replaced if it dies."""

    def __init__(self, job: Job) -> None:
        self.working = False
        self._job = job
        self._child: Child | None = None
        self._starting = asyncio.Lock()

    async def work(self, todo: Iterator[Result], lanes: int, keep: Keep) -> None:
        await asyncio.sleep(_HEAD_START)
        # If the job cannot be copied or loaded there, this process still plays all of it.
        with suppress(RollyardError, OSError, TypeError):
            await self._ready()
            self.working = True
        if self.working:
            await _lanes(self._play, todo, lanes, keep)

    async def dismiss(self) -> None:
        if self._child:
            await self._child.kill()

    async def _ready(self) -> Child:
        async with self._starting:
            if self._child is None or not self._child.alive:
                self._child = await Child.start()
                await self._child.create(Worker, self._job)
                await self._child.call("open")
            return self._child

    async def _play(self, blank: Result) -> Played:
        try:
            return await (await self._ready()).call("play", blank)
        except Fault as fault:
            blank.ending = fault.cause
            blank.failure = Failure(fault.cause, fault.message, fault.traceback)
            return Played(blank, TraceWriter().finish())
