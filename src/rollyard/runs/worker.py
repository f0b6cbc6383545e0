"""A run's job, and the playing of its episodes in one process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from rollyard.core.errors import RollyardError
from rollyard.core.policy import Decision, Policy
from rollyard.core.record import Episode, Result
from rollyard.core.seeds import policy_seed
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Step
from rollyard.policies.scripted import ScriptedPolicy
from rollyard.rollout.env_pool import Stages
from rollyard.rollout.replay import retrace, version_change
from rollyard.rollout.rpc import CLOSE_SECONDS
from rollyard.rollout.session import Played, Session, drive
from rollyard.util import heartbeat

Keep: TypeAlias = Callable[[Played], Awaitable[None]]


@dataclass(frozen=True)
class Job:
    """What every episode of a run has in common."""

    env: EnvSpec
    policy: Policy
    max_turns: int | None = None
    tool_timeout: float | None = None
    past: Episode | None = None
    """For a fork, the turns that each episode begins with."""
    past_version: str | None = None
    """The version of the environment that played them."""
    carries: bool = False
    legacy: object = None
    """If episodes carry over: what the last one of a run that is being resumed left."""


Spread: TypeAlias = Callable[[Job, Iterator[Result], int, Keep], Awaitable[None]]
"""Plays a job's episodes, so many at a time, wherever it finds room."""


class Worker:
    """Plays a job's episodes in the process that holds it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stages = Stages(job.tool_timeout)
        self._legacy = job.legacy

    async def open(self) -> None:
        await self._job.policy.open()

    async def play(self, blank: Result) -> Played:
        heartbeat.EPISODE.set((blank.seed, blank.repeat))
        session = Session(self._stages.new(self._job.env), blank, self._job.max_turns)
        session.legacy = self._legacy
        try:
            past = _lead_in(session, self._job.past, self._job) if self._job.past else None
            await drive(session, self._job.policy, past)
            if self._job.carries and not session.result.failure:
                with session:
                    self._legacy = await session.bequeath()
            return await session.finish()
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await session.stage.interrupt()
                    with suppress(RollyardError):
                        await session.stage.close()
            raise

    async def close(self) -> None:
        await self._stages.close()


async def _lead_in(
    session: Session, past: Episode, job: Job
) -> AsyncIterator[tuple[Decision | None, list[Step]]]:
    """A fork's earlier turns. A scripted player keeps its memory of them if they were its own."""
    policy = job.policy
    following, coming = isinstance(policy, ScriptedPolicy), iter(past.turns)
    seed = policy_seed(session.result.seed, session.result.repeat)
    async for played in retrace(session, past, cause=version_change(job.past_version, job.env)):
        yield played
        if following and (turn := next(coming, None)):
            own = await session.stage.script(policy.name, seed)
            following = ([*own.calls], own.reply) == ([*turn.decision.calls], turn.decision.reply)
            if not following:
                await session.stage.restart_script()
