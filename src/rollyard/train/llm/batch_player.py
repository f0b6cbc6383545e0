"""Playing and storing one batch of a trainer's episodes."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from rollyard.core.errors import UsageError, first_of
from rollyard.core.record import Result, Run
from rollyard.rollout.finalize import finalize
from rollyard.rollout.multi_agent_session import Seating
from rollyard.rollout.programs.program import Program, described
from rollyard.rollout.session import Session, run_episode
from rollyard.store.stored_episode import StoredEpisode
from rollyard.train.llm.env_source import EnvSource, NewSession
from rollyard.train.llm.group_rewards import ATTEMPTS, lost
from rollyard.train.llm.sampled import SampledModel, SampledPolicy
from rollyard.train.llm.sampler import Sampler

if TYPE_CHECKING:
    from rollyard.rollout.programs.host import ProgramHost


class Assignment(NamedTuple):
    """What one episode plays: a seed, and with several agents the seat that is trained."""

    seed: int
    seat: str | None


class BatchPlayer:
    """Plays one batch's episodes at once. `attempts` has all that were played, failed ones too."""

    def __init__(
        self,
        source: EnvSource,
        sampler: Sampler,
        run_id: str,
        max_turns: int | None,
        program: Program | None,
    ) -> None:
        self._source, self._sampler = source, sampler
        self._max_turns, self._program = max_turns, program
        self._programs: ProgramHost | None = None
        self._run = self._described(run_id)
        self.attempts: list[StoredEpisode] = []

    async def play(self, assignments: Sequence[Assignment]) -> list[StoredEpisode]:
        """Return each episode's last attempt."""
        async with AsyncExitStack() as stack:
            new_session = await stack.enter_async_context(self._source.open())
            if self._program:
                from rollyard.rollout.programs.host import ProgramHost

                self._programs = ProgramHost(self._program, SampledPolicy(self._sampler, 0))
                stack.push_async_callback(self._programs.close)
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._sampler.run())
                    slots = [
                        group.create_task(self._in_slot(slot, each, new_session))
                        for slot, each in enumerate(assignments)
                    ]
            except BaseExceptionGroup as errors:
                raise first_of(errors) from None
        return [each.result() for each in slots]

    async def _in_slot(self, slot: int, job: Assignment, new_session: NewSession) -> StoredEpisode:
        """Play an episode, and again while it fails through no fault of the model."""
        with self._sampler.slot():
            for attempt in range(1, ATTEMPTS + 1):
                pending = Result(run_id=self._run.id, seed=job.seed, repeat=slot, attempt=attempt)
                session = new_session(pending, self._seating(slot, job.seat), self._max_turns)
                played = await self._attempt(slot, session)
                if not (played.result.failure and lost(played.episode())):
                    break
        return played

    async def _attempt(self, slot: int, session: Session) -> StoredEpisode:
        """Play and score one episode. Raise an error that every episode would meet."""
        sampler = self._sampler
        try:
            if self._programs:
                name = self._run.settings.env
                await self._programs.play(session, name, SampledModel(sampler, slot))
            else:
                await run_episode(session, SampledPolicy(sampler, slot))
        finally:
            played = await finalize(session, self._source.scorer, self._keep, self._run)
        if played.fatal:
            raise played.fatal
        if played.result.ending == "prompt_too_long" and sampler.overflow:
            remedy = "Lower max_completion_length, or raise --max-length."
            raise UsageError(f"{sampler.overflow} {remedy}")
        return played

    async def _keep(self, played: StoredEpisode) -> None:
        self.attempts.append(played)

    def _seating(self, slot: int, seat: str | None) -> Seating | None:
        """Return who sits where. The model plays each seat that has no opponent."""
        if seat is None:
            return None
        others = (each for each in self._source.seats if each != seat)
        selves = {each: SampledPolicy(self._sampler, slot, trained=False) for each in others}
        return Seating(seat, {**selves, **self._source.opponents})

    def _described(self, run_id: str) -> Run:
        policy, settings = SampledPolicy(self._sampler, 0), self._source.run.settings
        selves = {s: {"policy": policy.name, **policy.settings()} for s in self._source.seats[1:]}
        program, program_hash = described(self._program) if self._program else (None, None)
        settings = replace(
            settings,
            policy=policy.name,
            policy_settings=policy.settings(),
            max_turns=self._max_turns,
            roles=settings.roles | selves,
            program=program,
            program_hash=program_hash,
        )
        return replace(self._source.run, id=run_id, settings=settings)
