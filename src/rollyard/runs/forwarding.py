"""Having the main process make the model calls of a worker process.

A run then has one limiter for each endpoint, one budget and one record, on any number of cores.
"""

import asyncio
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from rollyard.core.ask import Ask
from rollyard.core.errors import Fault, RollyardError, as_fault
from rollyard.core.model import Exchange
from rollyard.models.ledger import EPISODE, EpisodeCalls, EpisodeKey
from rollyard.models.pool import ModelPool
from rollyard.rollout.rpc import WorkerProcess, picklable_error
from rollyard.runs.worker import Job, Worker
from rollyard.util import heartbeat


class _Question(NamedTuple):
    number: int
    episode: EpisodeKey
    ask: Ask
    seed: int | None


class _ForwardingPool(ModelPool):
    """A pool that has no models, and waits for the main process to answer."""

    def __init__(self) -> None:
        super().__init__()
        self.questions: asyncio.Queue[_Question] = asyncio.Queue()
        self.waiting: dict[int, asyncio.Future[Exchange | RollyardError]] = {}
        self._numbers = count()

    async def answer(self, ask: Ask, seed: int | None) -> Exchange:
        number = next(self._numbers)
        self.waiting[number] = waiter = asyncio.get_running_loop().create_future()
        self.questions.put_nowait(_Question(number, heartbeat.EPISODE.get(), ask, seed))
        if isinstance(outcome := await waiter, RollyardError):
            raise outcome
        return outcome


class ForwardingWorker(Worker):
    """A worker in a child process. Its parent runs `answer_asks`."""

    def __init__(self, job: Job) -> None:
        self._pool = _ForwardingPool()
        super().__init__(job, self._pool)

    async def next_question(self) -> _Question:
        return await self._pool.questions.get()

    async def answered(self, number: int, outcome: Exchange | RollyardError) -> None:
        if not (waiter := self._pool.waiting.pop(number)).done():
            waiter.set_result(outcome)


async def answer_asks(
    child: WorkerProcess, models: ModelPool, episodes: dict[EpisodeKey, EpisodeCalls | None]
) -> None:
    """Answer a `ForwardingWorker`'s questions until it dies. `episodes` are those that it plays."""

    async def answer(question: _Question) -> None:
        EPISODE.set(episodes.get(question.episode))
        outcome: Exchange | RollyardError
        try:
            outcome = await models.answer(question.ask, question.seed)
        except RollyardError as error:
            outcome = picklable_error(error)
        except Exception as error:  # noqa: BLE001  (raised again in its episode)
            outcome = as_fault(error, "crash", f"asking the {question.ask.role}")
        with suppress(Fault):
            await child.call("answered", question.number, outcome)

    async with asyncio.TaskGroup() as group:
        with suppress(Fault):
            while True:
                group.create_task(answer(await child.call("next_question")))
