"""Spreading a run's episodes over a Ray cluster. Ray places the tasks and retries them."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import ray

from rollyard.core.errors import CostLimit, Fault, UsageError
from rollyard.core.record import Result
from rollyard.models.ledger import LEDGER, Ledger
from rollyard.rollout.judge import Judge
from rollyard.runs.executor import lost
from rollyard.runs.local import LocalExecutor
from rollyard.runs.plan import MAX_PARALLEL, WAITING_PARALLEL, RunDraft
from rollyard.runs.ray import tasks
from rollyard.runs.ray.connection import (
    FAILURES,
    RETRIES,
    cancel,
    connected,
    explained,
    has_died,
    shared,
)
from rollyard.runs.ray.ledger import Collector
from rollyard.runs.worker import Job, OnResult
from rollyard.store.stored_episode import StoredEpisode

log = logging.getLogger(__name__)

TASK_SECONDS = 0.5
"""Long enough that a task's own cost of a millisecond or two is lost in it."""
_LARGEST_BATCH = 2048
_RECOUNT_SECONDS = 2.0


class RayExecutor(LocalExecutor):
    """The executor that plays episodes on Ray.

    The driver checks the job, scores and stores; the cluster only plays.
    """

    def __init__(
        self, job: Job, judge: Judge | None, trials: bool | None, address: bool | str
    ) -> None:
        super().__init__(job, judge, trials=trials, distribute_by=_distribute)
        self._address, self._connection = address, ExitStack()

    async def open(self) -> RunDraft:
        draft = await super().open()
        if draft.go_on:
            raise UsageError("each episode goes on from the last, so it cannot use --ray.")
        self._connection.enter_context(connected(self._address))
        # A model server sets the pace of a policy that waits for it. Others fill the cluster.
        with explained():
            parallel = MAX_PARALLEL if self._job.cheap else max(WAITING_PARALLEL, _cpus())
        return replace(draft, parallel=parallel, files_each=0)

    async def close(self) -> None:
        with self._connection:
            await super().close()


async def _distribute(job: Job, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
    with explained():
        dispatch = _Dispatch(job, todo, parallel)
        draining = asyncio.create_task(dispatch.calls.drain_often())
        try:
            await dispatch.run(on_result)
        finally:
            draining.cancel()
            stopped = bool(dispatch.pending)
            for future, batch in dispatch.pending.items():
                future.cancel()  # Or asyncio would log its error, with a traceback.
                cancel(batch.task)
            with suppress(TimeoutError, *FAILURES):
                if stopped:
                    await asyncio.wait_for(dispatch.calls.drain(), _RECOUNT_SECONDS)
            await asyncio.gather(draining, return_exceptions=True)


class _Batch(NamedTuple):
    """A Ray task under way, and the episodes that it plays."""

    task: Any
    pending_results: list[Result]
    concurrency: int


class _Dispatch:
    """Keeps each CPU supplied with batches, each sized from the pace of the last."""

    def __init__(self, job: Job, todo: Iterator[Result], parallel: int) -> None:
        self.pending: dict[asyncio.Future[Any], _Batch] = {}
        self._ledger = LEDGER.get() or Ledger()
        self.calls = Collector(self._ledger)
        payload = tasks.JobPayload.of(job)
        self._payload = payload.id, [shared(payload)]
        self._play = ray.remote(num_cpus=1, max_retries=RETRIES)(tasks.play)
        self._todo, self._parallel = todo, parallel
        blocks = job.env.isolation == "thread"
        self._max_concurrency = MAX_PARALLEL if not job.cheap else WAITING_PARALLEL if blocks else 1
        self._suspects: deque[Result] = deque()
        self._size = 1
        self._cpus, self._counted = 1, -math.inf

    async def run(self, on_result: OnResult) -> None:
        while self._submit():
            done, _ = await asyncio.wait(
                self.pending, timeout=_RECOUNT_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            episodes = [played for future in done for played in self._collect(future)]
            if any(played.result.usage_by_role for played in episodes):
                await self.calls.drain()
            self._submit()
            await _hand_over(episodes, on_result)
            for played in episodes:
                if played.fatal and not isinstance(played.fatal, CostLimit):
                    raise played.fatal

    def _submit(self) -> bool:
        """Submit batches until the cluster is full, and return whether any is under way."""
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:
            had, self._cpus, self._counted = self._cpus, _cpus(), time.monotonic()
            if had and not self._cpus:
                log.warning("The Ray cluster has no CPUs. Waiting for a node that has.")
        busy = min(self._cpus or 1, self._parallel)
        concurrency = min(self._parallel // busy, self._max_concurrency)
        # Where the CPUs are the limit, each has its next batch waiting for it. A waiting batch
        # counts towards `parallel`, as a node that joins would start it.
        free = self._parallel - sum(batch.concurrency for batch in self.pending.values())
        while len(self.pending) < 2 * busy and free >= concurrency:
            if self._suspects:
                pending_results = [self._suspects.popleft()]
            elif not (pending_results := [*islice(self._todo, max(self._size, concurrency))]):
                break
            account = self.calls.account([*map(self._ledger.key_of, pending_results)])
            task = self._play.remote(*self._payload, pending_results, concurrency, account)
            self.pending[asyncio.wrap_future(task.future())] = _Batch(
                task, pending_results, concurrency
            )
            free -= concurrency
        return bool(self.pending)

    def _collect(self, future: asyncio.Future[Any]) -> list[StoredEpisode]:
        """Return a finished batch's episodes.

        If its worker died, queue them to be played singly.
        """
        pending_results = self.pending.pop(future).pending_results
        try:
            episodes, seconds = future.result()
        except ray.exceptions.RayError as error:
            if not has_died(error):
                raise
            if len(pending_results) == 1:
                died = (
                    f"the episode's Ray worker died {RETRIES + 1} times ({type(error).__name__})."
                )
                return [lost(pending_results[0], Fault("crash", died))]
            # A death takes the whole batch with it. Played alone, only the culprit fails.
            self._suspects += pending_results
            return []
        fitting = int(len(pending_results) * TASK_SECONDS / max(seconds, 1e-6))
        self._size = max(1, min(fitting, 4 * len(pending_results), _LARGEST_BATCH))
        return episodes


async def _hand_over(episodes: list[StoredEpisode], on_result: OnResult) -> None:
    """Pass the episodes to `on_result` concurrently, as each may wait for a judge."""
    left = iter(episodes)

    async def consume() -> None:
        for played in left:
            await on_result(played)

    await asyncio.gather(*(consume() for _ in range(min(len(episodes), WAITING_PARALLEL))))


def _cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))
