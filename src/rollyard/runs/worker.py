"""A run's job, and the playing of its episodes in one process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from rollyard.core.errors import RollyardError
from rollyard.core.policy import Decision, Policy
from rollyard.core.record import Episode, EpisodeLimits, Result
from rollyard.core.seeds import policy_seed
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Step
from rollyard.models.ledger import EPISODE, enter_episode
from rollyard.models.pool import ModelPool
from rollyard.policies.scripted import ScriptedPolicy
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.multi_agent_session import new_session
from rollyard.rollout.programs.program import Program
from rollyard.rollout.replay import replay_turns, version_change
from rollyard.rollout.roles import Roles
from rollyard.rollout.rpc import CLOSE_SECONDS
from rollyard.rollout.saved_steps import SavedSteps
from rollyard.rollout.session import Session, run_episode
from rollyard.rollout.workspace_runner import WorkspaceRunner
from rollyard.store.stored_episode import StoredEpisode
from rollyard.util import heartbeat

OnResult: TypeAlias = Callable[[StoredEpisode], Awaitable[None]]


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
    program: Program | None = None
    """What plays, if the policy is only the model behind it."""
    limits: EpisodeLimits | None = None
    instructions: str | None = None
    given_roles: Mapping[str, Policy] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)
    """The roles as the user named them, and as they were given out once the seats were known."""

    @property
    def policies(self) -> list[Policy]:
        """Those of all the seats, each once."""
        return [self.policy, *(each for each in self.roles.policies if each is not self.policy)]

    @property
    def cheap(self) -> bool:
        return all(each.cheap for each in self.policies)


Distribute: TypeAlias = Callable[[Job, Iterator[Result], int, OnResult], Awaitable[None]]
"""Plays a job's episodes, so many at a time, wherever it finds room."""


class Worker:
    """Plays a job's episodes in the process that holds it."""

    def __init__(self, job: Job, models: ModelPool | None = None) -> None:
        self._job = job
        self._env_pool = EnvPool(job.tool_timeout, models or ModelPool(job.roles.asked))
        self._legacy = job.legacy
        self._programs = None
        if job.program:
            # Imported here, as aiohttp's server and MCP's types would slow every other run's start.
            from rollyard.policies.language import LanguagePolicy
            from rollyard.rollout.programs.host import ProgramHost

            assert isinstance(job.policy, LanguagePolicy)
            self._programs = ProgramHost(job.program, job.policy)

    async def open(self) -> None:
        for policy in self._job.policies:
            await policy.open()

    async def play(self, pending: Result) -> StoredEpisode:
        """Play one episode to its end. The rubric and the store are left to the caller."""
        heartbeat.EPISODE.set((pending.seed, pending.repeat))
        enter_episode(pending)
        job = self._job
        runner, seating = self._env_pool.new(job.env), job.roles.seating
        session = new_session(runner, pending, seating, job.max_turns, limits=job.limits)
        session.legacy, session.instructions = self._legacy, job.instructions
        calls = EPISODE.get()
        if calls and not job.policy.cheap and isinstance(session.runner, WorkspaceRunner):
            session.saved_steps = SavedSteps(calls)
        try:
            if self._programs:
                await self._programs.play(session, job.env.name)
            else:
                past = _lead_in(session, job.past, job) if job.past else None
                await run_episode(session, job.policy, past)
            if self._job.carries and not session.result.failure:
                with session:
                    self._legacy = await session.bequeath()
            return await session.finish()
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await session.runner.interrupt()
                    with suppress(RollyardError):
                        await session.runner.close()
            raise

    async def close(self) -> None:
        if self._programs:
            await self._programs.close()
        await self._env_pool.close()


async def _lead_in(
    session: Session, past: Episode, job: Job
) -> AsyncIterator[tuple[Decision | None, list[Step]]]:
    """Replay a fork's earlier turns.

    A scripted player keeps its memory of them if they were its own.
    """
    policy = job.policy
    # In a workspace, a player that was only asked for its move could already change the files.
    is_plain = not (job.roles.seating or isinstance(session.runner, WorkspaceRunner))
    following = is_plain and isinstance(policy, ScriptedPolicy)
    coming = iter(past.turns)
    seed = policy_seed(session.result.seed, session.result.repeat)
    async for played in replay_turns(
        session, past, cause=version_change(job.past_version, job.env)
    ):
        yield played
        if following and (turn := next(coming, None)):
            own = await session.runner.script(policy.name, seed)
            following = ([*own.calls], own.reply) == ([*turn.decision.calls], turn.decision.reply)
            if not following:
                await session.runner.restart_script()
