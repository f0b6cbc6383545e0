"""What a Ray worker does for a run: it plays a batch of episodes, and gives them back."""

import asyncio
import gc
import os
import secrets
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray

from rollyard.core.env import Env
from rollyard.core.errors import UsageError, first_of
from rollyard.core.record import Result
from rollyard.core.source import source_hash
from rollyard.core.spec import EnvSpec
from rollyard.models.ledger import LEDGER
from rollyard.rollout.rpc import picklable_error
from rollyard.runs.bundle import EnvBundle
from rollyard.runs.executor import map_concurrent
from rollyard.runs.ray.ledger import Account, WorkerLedger
from rollyard.runs.worker import Job, Worker
from rollyard.store.stored_episode import StoredEpisode


@dataclass(frozen=True)
class JobPayload:
    """A job in the form that is sent to Ray's workers.

    With a bundle, its environment has no class until it is unpacked. A class that no file holds has
    no bundle, and is pickled by value.
    """

    job: Job
    bundle: EnvBundle | None
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @staticmethod
    def of(job: Job) -> "JobPayload":
        if not job.env.address:
            return JobPayload(job, None)
        hollow = replace(job.env, cls=Env, address="", options={})  # type: ignore[type-abstract]
        return JobPayload(replace(job, env=hollow), EnvBundle.of(job.env))

    def unpack(self, folder: Path) -> Job:
        if self.bundle is None:
            return self.job
        sent, made = self.job.env, EnvSpec.of(*self.bundle.unpack(folder))
        if source_hash(made.cls) != sent.source_hash:
            raise UsageError(f"a node has another version of {sent.name}. Install the same on all.")
        spec = replace(sent, cls=made.cls, address=made.address, options=made.options)
        return replace(self.job, env=spec)


class _WorkerState:
    """A job's policy and event loop, kept open while Ray reuses the process for its tasks."""

    current: "_WorkerState | None" = None

    def __init__(self, payload: JobPayload) -> None:
        self.id, self.loop = payload.id, asyncio.new_event_loop()
        self._folder = tempfile.TemporaryDirectory(prefix="rollyard-")
        self.job = payload.unpack(folder := Path(self._folder.name))
        if (folder / "env").is_dir():
            os.chdir(folder / "env")
        self.worker = Worker(self.job)
        self.loop.run_until_complete(self.worker.open())

    def close(self) -> None:
        self.loop.run_until_complete(self.worker.close())
        for policy in self.job.policies:
            self.loop.run_until_complete(policy.close())
        self.loop.close()
        os.chdir(tempfile.gettempdir())
        self._folder.cleanup()


def play(
    payload_id: str,
    payloads: list[Any],
    pending_results: list[Result],
    concurrency: int,
    account: Account,
) -> tuple[list[StoredEpisode], float]:
    """Play a batch, and return its episodes and the seconds that they took.

    `payloads` holds a reference to the job, which is fetched only when it is new to this process.
    """
    if (state := _WorkerState.current) is None or state.id != payload_id:
        _WorkerState.current = None
        if state:
            state.close()
        gc.set_threshold(20_000)
        LEDGER.set(None)
        state = _WorkerState.current = _WorkerState(ray.get(payloads[0]))
    done: list[StoredEpisode] = []

    async def on_result(played: StoredEpisode) -> None:
        done.append(played)

    LEDGER.set(ledger := WorkerLedger.of(account))
    began = time.perf_counter()
    try:
        state.loop.run_until_complete(
            map_concurrent(state.worker.play, iter(pending_results), concurrency, on_result)
        )
    except BaseExceptionGroup as errors:
        # The driver keeps what was played, and then meets the fault in its episode.
        if not any(each.fatal for each in done):
            raise first_of(errors) from None
    ledger.wait_until_sent()
    for each in done:
        each.fatal = each.fatal and picklable_error(each.fatal)
    return done, time.perf_counter() - began
