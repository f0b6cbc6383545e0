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
from rollyard.rollout.rpc import portable
from rollyard.rollout.session import Played
from rollyard.runs.bundle import Parcel
from rollyard.runs.local import in_lanes
from rollyard.runs.worker import Job, Worker


@dataclass(frozen=True)
class Order:
    """A job as it travels. With a parcel, its environment has no class until it is unpacked.

    A class that no file holds has no parcel, and goes by value.
    """

    job: Job
    parcel: Parcel | None
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @staticmethod
    def of(job: Job) -> "Order":
        if not job.env.address:
            return Order(job, None)
        hollow = replace(job.env, cls=Env, address="", options={})  # type: ignore[type-abstract]
        return Order(replace(job, env=hollow), Parcel.of(job.env))

    def unpack(self, folder: Path) -> Job:
        if self.parcel is None:
            return self.job
        sent, made = self.job.env, EnvSpec.of(*self.parcel.unpack(folder))
        if source_hash(made.cls) != sent.source_hash:
            raise UsageError(f"a node has another version of {sent.name}. Install the same on all.")
        spec = replace(sent, cls=made.cls, address=made.address, options=made.options)
        return replace(self.job, env=spec)


class _Shift:
    """Ray keeps a process for task after task, so an order's policy and event loop stay open."""

    current: "_Shift | None" = None

    def __init__(self, order: Order) -> None:
        self.id, self.loop = order.id, asyncio.new_event_loop()
        self._folder = tempfile.TemporaryDirectory(prefix="rollyard-")
        self.job = order.unpack(folder := Path(self._folder.name))
        if (folder / "env").is_dir():
            os.chdir(folder / "env")
        self.worker = Worker(self.job)
        self.loop.run_until_complete(self.worker.open())

    def close(self) -> None:
        self.loop.run_until_complete(self.worker.close())
        self.loop.run_until_complete(self.job.policy.close())
        self.loop.close()
        os.chdir(tempfile.gettempdir())
        self._folder.cleanup()


def play(
    order_id: str, orders: list[Any], blanks: list[Result], lanes: int
) -> tuple[list[Played], float]:
    """Gives the episodes, and the seconds that they took.

    `orders` holds a reference to the order, which is fetched only when it is new to this process.
    """
    if (shift := _Shift.current) is None or shift.id != order_id:
        _Shift.current = None
        if shift:
            shift.close()
        gc.set_threshold(20_000)
        shift = _Shift.current = _Shift(ray.get(orders[0]))
    done: list[Played] = []

    async def keep(played: Played) -> None:
        done.append(played)

    began = time.perf_counter()
    try:
        shift.loop.run_until_complete(in_lanes(shift.worker.play, iter(blanks), lanes, keep))
    except BaseExceptionGroup as errors:
        # The driver keeps what was played, and then meets the fault in its episode.
        if not any(each.fatal for each in done):
            raise first_of(errors) from None
    for each in done:
        each.fatal = each.fatal and portable(each.fatal)
    return done, time.perf_counter() - began
