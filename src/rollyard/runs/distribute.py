"""Spreading a run's episodes over this machine: on the event loop, and on its other cores."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from rollyard.core.errors import Fault, RollyardError
from rollyard.core.record import Result
from rollyard.models.ledger import EPISODE, EpisodeCalls, EpisodeKey, enter_episode
from rollyard.models.pool import ModelPool
from rollyard.rollout.env_pool import isolation_of
from rollyard.rollout.rpc import WorkerProcess
from rollyard.runs.executor import lost, map_concurrent
from rollyard.runs.forwarding import ForwardingWorker, answer_asks
from rollyard.runs.worker import Job, OnResult, Worker
from rollyard.store.stored_episode import StoredEpisode
from rollyard.util.machine import cores

_HEAD_START = 0.2
"""A run that is over within these seconds starts no worker."""
_WATCH_SECONDS = 0.5


async def distribute(job: Job, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
    """Play the episodes on this machine, `parallel` at a time.

    This process starts at once. For a cheap policy, one worker process for each extra core joins
    when it is ready.
    """
    copied = job.cheap and job.env.address and isolation_of(job.env) != "process"
    processes = min(cores(), parallel) if copied else 1
    shares = [len(range(first, parallel, processes)) for first in range(processes)]
    here = Worker(job, models := ModelPool(job.roles.asked))
    workers = [_ProcessWorker(job, models) for _ in shares[1:]]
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


class _ProcessWorker:
    """A worker in a process of its own, which is replaced if it dies or freezes."""

    def __init__(self, job: Job, models: ModelPool) -> None:
        self.working = False
        self._models = models
        self._episodes: dict[EpisodeKey, EpisodeCalls | None] = {}
        self._answering: list[asyncio.Task[None]] = []
        self._playing = 0
        self._spare: _ProcessWorker | None = None
        self._alone = asyncio.Lock()
        self._job = job
        self._child: WorkerProcess | None = None
        self._starting = asyncio.Lock()

    async def work(self, todo: Iterator[Result], concurrency: int, on_result: OnResult) -> None:
        await asyncio.sleep(_HEAD_START)
        # If the job cannot be copied or loaded there, this process still plays all of it.
        with suppress(RollyardError, OSError, TypeError):
            await self._ready()
            self.working = True
        if self.working:
            watching = asyncio.create_task(self._watch())
            try:
                await map_concurrent(self._play, todo, concurrency, on_result)
            finally:
                watching.cancel()

    async def stop(self) -> None:
        for task in self._answering:
            task.cancel()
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
        """Return the child process, starting one if there is none alive."""
        async with self._starting:
            if self._child is None or not self._child.alive:
                self._child = await WorkerProcess.start()
                await self._child.create(ForwardingWorker, self._job)
                await self._child.call("open")
                self._playing = 0
                answering = answer_asks(self._child, self._models, self._episodes)
                self._answering.append(asyncio.create_task(answering))
            return self._child

    async def _play(self, pending: Result) -> StoredEpisode:
        """Play an episode. If the child dies, play it again in a process of its own."""
        with suppress(Fault):
            return await self._call(pending)
        # A death takes all the worker's episodes with it. Played alone, only the culprit fails.
        async with self._alone:
            isolated = replace(self._job, env=self._job.env.isolated("process"))
            self._spare = self._spare or _ProcessWorker(isolated, self._models)
            try:
                return await self._spare._call(pending)
            except Fault as fault:
                return lost(pending, fault)

    async def _call(self, pending: Result) -> StoredEpisode:
        child = await self._ready()
        self._playing += 1
        enter_episode(pending)
        self._episodes[pending.seed, pending.repeat] = EPISODE.get()
        played: StoredEpisode = await child.call("play", pending)
        del self._episodes[pending.seed, pending.repeat]
        self._playing -= 1
        return played
