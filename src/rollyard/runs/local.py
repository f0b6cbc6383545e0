"""Playing a run's episodes on this machine: in lanes on the event loop, and on the other cores."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from rollyard.core.env import Env
from rollyard.core.errors import Fault, RollyardError, UsageError, needing
from rollyard.core.record import Episode, ForkPoint, Result
from rollyard.rollout.env_info import inspect_env
from rollyard.rollout.env_pool import isolation_of
from rollyard.rollout.judge import Judge
from rollyard.rollout.rpc import WorkerProcess
from rollyard.rollout.scoring import Scorer, no_use_for_judge
from rollyard.rollout.session import StoredEpisode, failure_of
from rollyard.runs.plan import WAITING_LANES, RunDraft, check_counts
from rollyard.runs.trials import LocalTrials, has_evaluation
from rollyard.runs.worker import Distribute, Job, OnResult, Worker
from rollyard.store.trace import TraceWriter
from rollyard.util.machine import cores

_HEAD_START = 0.2
"""A run that is over within these seconds starts no worker."""
_WATCH_SECONDS = 0.5
_CHILD_FILES = 3


class Executor(Protocol):
    """Where a run's episodes are played."""

    async def open(self) -> RunDraft:
        """Check all that can be checked before the first episode."""

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        """Fill in each blank result, `parallel` at a time."""

    async def close(self) -> None: ...


class LocalExecutor:
    """This process plays too, and at once. Workers join as they come up, so cost no time."""

    def __init__(
        self,
        job: Job,
        judge: Judge | None = None,
        *,
        scored: bool = True,
        trials: bool | None = None,
        distribute_by: Distribute | None = None,
    ) -> None:
        """`scored` is whether the environment's rubric and evaluation apply. The evaluation may
        play further `trials`; by default, only if the policy is cheap."""
        self._job, self._distribute = job, distribute_by or distribute
        self._scorer = Scorer.of(job.env.cls, judge) if scored else None
        self._evaluated = scored and not job.past and has_evaluation(job.env.cls)
        self._trials = job.policy.cheap if trials is None else trials
        if judge and not (self._scorer and self._scorer.judge):
            raise no_use_for_judge(job.env)

    async def open(self) -> RunDraft:
        job = self._job
        check_counts(max_turns=job.max_turns)
        if job.tool_timeout is not None and not 0 < job.tool_timeout < 1e9:
            raise UsageError(f"tool_timeout is {job.tool_timeout}. Give seconds, above 0.")
        found = await inspect_env(job.env, job.tool_timeout)
        inherits = job.env.cls.inherit is not Env.inherit and not job.past
        self._job = replace(job, env=found.spec, carries=inherits and found.spec.build().carries)
        await job.policy.open()
        run = found.run(job.policy.name, job.policy.settings(), job.max_turns)
        scorer = self._scorer
        scoring = scorer.settings() if scorer else None
        settings = replace(run.settings, scoring=scoring, fork=_fork_point(job.past))
        # Two a core, so that a worker has its next episode at hand when it finishes one.
        waits = (
            not job.policy.cheap
            or isolation_of(job.env) == "thread"
            or bool(scorer and scorer.judge)
        )
        parallel = max(WAITING_LANES * waits, 2 * cores())
        tasks = len(found.tasks) if found.tasks else None
        run, count = replace(run, settings=settings), tasks or job.env.cls.default_count
        trials = (
            partial(LocalTrials, self._job, self._distribute, self._trials)
            if self._evaluated
            else None
        )
        go_on = self._go_on if self._job.carries else None
        files = (not job.policy.cheap) + _CHILD_FILES * (isolation_of(job.env) == "process")
        return RunDraft(
            run, count, parallel, job.env.cls, scorer, trials=trials, go_on=go_on, files_each=files
        )

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        await self._distribute(self._job, todo, 1 if self._job.carries else parallel, on_result)

    async def close(self) -> None:
        await self._job.policy.close()

    def _go_on(self, last: Episode) -> None:
        self._job = replace(self._job, legacy=last.bequeathed)


def executor_for(job: Job, judge: Judge | None, trials: bool | None, ray: bool | str) -> Executor:
    """`ray` is a cluster's address, or whether to use the one that Ray finds or starts."""
    if not ray:
        return LocalExecutor(job, judge, trials=trials)
    with needing("ray", "--ray"):
        from rollyard.runs.ray.executor import RayExecutor
    return RayExecutor(job, judge, trials, ray)


async def distribute(job: Job, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
    copied = job.policy.cheap and job.env.address and isolation_of(job.env) != "process"
    processes = min(cores(), parallel) if copied else 1
    shares = [len(range(first, parallel, processes)) for first in range(processes)]
    here = Worker(job)
    workers = [_ProcessWorker(job) for _ in shares[1:]]
    try:
        async with asyncio.TaskGroup() as group:
            others = [
                group.create_task(worker.work(todo, share, on_result))
                for worker, share in zip(workers, shares[1:], strict=True)
            ]
            await map_concurrent(here.play, todo, shares[0], on_result)
            for worker, task in zip(workers, others, strict=True):
                if not worker.working:
                    task.cancel()
    finally:
        await asyncio.gather(here.close(), *(worker.stop() for worker in workers))


def _fork_point(past: Episode | None) -> ForkPoint | None:
    if past is None:
        return None
    return ForkPoint(past.result.id, len(past.turns), sum(turn.reward for turn in past.turns))


async def map_concurrent(
    play: Callable[[Result], Awaitable[StoredEpisode]],
    todo: Iterator[Result],
    count: int,
    on_result: OnResult,
) -> None:
    async def lane() -> None:
        for pending in todo:
            played = await play(pending)
            await on_result(played)
            if played.fatal:
                raise played.fatal

    async with asyncio.TaskGroup() as group:
        for _ in range(count):
            group.create_task(lane())


class _ProcessWorker:
    """A worker in a process of its own, which is replaced if it dies or freezes."""

    def __init__(self, job: Job) -> None:
        self.working = False
        self._playing = 0
        self._spare: _ProcessWorker | None = None
        self._alone = asyncio.Lock()
        self._job = job
        self._child: WorkerProcess | None = None
        self._starting = asyncio.Lock()

    async def work(self, todo: Iterator[Result], lanes: int, on_result: OnResult) -> None:
        await asyncio.sleep(_HEAD_START)
        # If the job cannot be copied or loaded there, this process still plays all of it.
        with suppress(RollyardError, OSError, TypeError):
            await self._ready()
            self.working = True
        if self.working:
            watching = asyncio.create_task(self._watch())
            try:
                await map_concurrent(self._play, todo, lanes, on_result)
            finally:
                watching.cancel()

    async def stop(self) -> None:
        if self._child:
            await (self._child.stop() if self._playing else self._child.kill())
        if self._spare:
            await self._spare.stop()

    async def _watch(self) -> None:
        """Kill a worker that a call has frozen, as its own time limits are frozen with it."""
        seconds = self._job.tool_timeout or self._job.env.cls.tool_timeout
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            async with self._starting:
                child = self._child
            if child and child.alive and not await child.responds(seconds + _WATCH_SECONDS):
                await child.kill()

    async def _ready(self) -> WorkerProcess:
        async with self._starting:
            if self._child is None or not self._child.alive:
                self._child = await WorkerProcess.start()
                await self._child.create(Worker, self._job)
                await self._child.call("open")
                self._playing = 0
            return self._child

    async def _play(self, pending: Result) -> StoredEpisode:
        with suppress(Fault):
            return await self._call(pending)
        # A death takes all the worker's episodes with it. Played alone, only the culprit fails.
        async with self._alone:
            isolated = replace(self._job, env=self._job.env.isolated("process"))
            self._spare = self._spare or _ProcessWorker(isolated)
            try:
                return await self._spare._call(pending)
            except Fault as fault:
                return lost(pending, fault)

    async def _call(self, pending: Result) -> StoredEpisode:
        child = await self._ready()
        self._playing += 1
        played: StoredEpisode = await child.call("play", pending)
        self._playing -= 1
        return played


def lost(pending: Result, fault: Fault) -> StoredEpisode:
    """An episode of which nothing came back but its failure."""
    pending.ending = fault.cause
    pending.failure = failure_of(fault)
    return StoredEpisode(pending, TraceWriter().finish())
