"""Carrying the model calls that Ray's workers complete to the driver's ledger, as they happen."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ray

from rollyard.models.ledger import Entry, EpisodeKey, Ledger, Terms

_DRAIN_SECONDS = 0.2


class _Inbox:
    """An actor that holds the workers' calls until the driver takes them, and sums their cost."""

    def __init__(self, spent: float) -> None:
        self._entries: list[Entry] = []
        self._spent = spent

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)

    def spent(self) -> float:
        return self._spent + sum(entry.cost or 0.0 for entry in self._entries)

    def take(self, spent: float) -> list[Entry]:
        """Hand over the calls. `spent` is the driver's figure without them."""
        self._spent = spent
        self._spent, entries, self._entries = self.spent(), self._entries, []
        return entries


@dataclass(frozen=True)
class Account:
    """What a worker needs of the driver's ledger for one batch."""

    inbox: Any
    terms: Terms
    dropped: dict[str, frozenset[str]]
    in_trials: bool
    saved: Mapping[EpisodeKey, list[bytes]]


@dataclass
class WorkerLedger(Ledger):
    """A ledger that sends each call on, and asks what the whole run has spent."""

    inbox: Any = None
    sent: list[Any] = field(default_factory=list)

    @staticmethod
    def of(account: Account) -> "WorkerLedger":
        ledger = WorkerLedger(account.terms, dropped=account.dropped, inbox=account.inbox)
        ledger.has_calls, ledger.in_trials = {*account.saved}, account.in_trials
        ledger.load = lambda episode: account.saved.get(episode, ())
        return ledger

    def add(self, entry: Entry) -> None:
        super().add(entry)
        self.unsaved.clear()
        self.sent[:] = [self.inbox.add.remote(entry)]

    async def check(self) -> None:
        self.spent = await asyncio.wrap_future(self.inbox.spent.remote().future())
        await super().check()

    def wait_until_sent(self) -> None:
        """Wait for the last call to arrive, and so for all, as they go in order."""
        ray.get(self.sent)


class Collector:
    """The driver's side: it moves the workers' calls into its ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # It starts again if its node dies, and the next `take` tells it what has been spent.
        self._inbox = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Inbox).remote(
            ledger.spent
        )
        self._taking = asyncio.Lock()

    def account(self, episodes: list[EpisodeKey]) -> Account:
        ledger = self._ledger
        saved = {key: [*ledger.load(key)] for key in episodes if key in ledger.has_calls}
        return Account(self._inbox, ledger.terms, ledger.dropped, ledger.in_trials, saved)

    async def drain(self) -> None:
        await asyncio.shield(self._take())

    async def drain_often(self) -> None:
        while True:
            await asyncio.sleep(_DRAIN_SECONDS)
            await self.drain()

    async def _take(self) -> None:
        async with self._taking:
            taking = self._inbox.take.remote(self._ledger.spent)
            for entry in await asyncio.wrap_future(taking.future()):
                self._ledger.add(entry)
