"""The one episode loop. A `Session` is an episode under way, and `drive` has a policy play it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from rollyard.core.ask import Ask
from rollyard.core.errors import ContextOverflow, FatalFault, Fault, RollyardError, as_fault
from rollyard.core.keys import scrub
from rollyard.core.model import Exchange
from rollyard.core.policy import Briefing, Decision, Policy, Seat
from rollyard.core.record import Episode, Failure, Result, Run, Status
from rollyard.core.seeds import policy_seed
from rollyard.core.step import Observation, Step
from rollyard.core.text import encodable
from rollyard.runs.cast import text_of
from rollyard.runs.pace import wait_in_line
from rollyard.runs.stage import Stage
from rollyard.runs.trace import Bequeathed, Inherited, Reference, TraceWriter, read_trace

_SLICE = 0.002
"""The seconds for which an episode that never waits may keep the event loop to itself."""


@dataclass(slots=True)
class Played:
    """An episode ready for the store. `fatal` is set if what failed it would fail every other.

    A server sets `joins`, the run to add it to, and the store then settles its id.
    """

    result: Result
    trace: bytes
    pictures: dict[str, str] = field(default_factory=dict)
    fatal: RollyardError | None = None
    joins: Run | None = None

    def episode(self) -> Episode:
        """A picture that is only in the store reads as an empty address."""
        return read_trace(self.result, self.trace, lambda digest: self.pictures.get(digest, ""))


@dataclass(frozen=True, slots=True)
class Bookmark:
    """A moment of an episode. `state` is None if the environment takes no snapshots."""

    played: Played
    reward: float
    seen: Observation
    state: bytes | None


class Session:
    briefing: Briefing
    seen: Observation
    """The last observation that the environment gave."""

    def __init__(
        self,
        stage: Stage,
        result: Result,
        max_turns: int | None = None,
        max_steps: int | None = None,
    ) -> None:
        self._max_steps = max_steps or math.inf
        self.stage = stage
        self.result = result
        self.legacy: object = None
        """What the episode before left, if the environment carries anything over."""
        self._max_turns = max_turns
        self._asked = 0
        self._trace = TraceWriter()
        self._reward = 0.0
        self._fatal: RollyardError | None = None
        self._began = time.perf_counter()

    @property
    def over(self) -> bool:
        return bool(self.result.ending)

    async def open(self) -> Step:
        opening = await self.stage.open(self.result.seed, self.legacy)
        self.result.task_id = opening.task_id
        self.briefing = opening.briefing
        if self._max_turns:
            self.briefing = replace(self.briefing, max_turns=self._max_turns)
        if opening.inherited is not None:
            self._trace.add(Inherited(opening.inherited))
        self._trace.add(self.briefing)
        self._trace.add(opening.observation)
        self.seen = opening.observation
        return Step(opening.observation, env_steps=0)

    async def bookmark(self) -> Bookmark:
        played = Played(deepcopy(self.result), self._trace.finish(), dict(self._trace.pictures))
        return Bookmark(played, self._reward, deepcopy(self.seen), await self.stage.snapshot())

    async def go_to(self, mark: Bookmark) -> None:
        """Become the episode that was bookmarked. This one must be just opened, on its seed."""
        if mark.state is None:
            for turn in mark.played.episode().turns:
                await self.take(turn.decision, turn.exchanges)
            if self.seen.text != mark.seen.text:
                raise Fault("not_exact", "playing the same calls again led to another state.")
        else:
            await self.stage.restore(mark.state)
        self.result, self._reward, self.seen = deepcopy(mark.played.result), mark.reward, mark.seen
        self._trace = TraceWriter(mark.played.trace, mark.played.pictures)

    async def take(
        self, decision: Decision, recorded: Iterable[Exchange] | None = None
    ) -> list[Step]:
        """Play one turn. Calls that come after the episode's end are not run.

        In a replay, the environment's models are not asked: they answer as was `recorded`.
        """
        answers = None if recorded is None else (e for e in recorded if e.agent != "policy")
        if decision.stop:
            self.end("truncated", "player_stopped")
            return []
        self._trace.add(decision)
        self.result.turns += 1
        steps = []
        for call in decision.calls:
            steps.append(await self._settle(await self.stage.call(call), answers))
            if self.over:
                break
        if not decision.calls and decision.reply is not None:
            steps.append(await self._settle(await self.stage.reply(decision.reply), answers))
        if cause := _why_unusable(decision, steps):
            self.result.unusable[cause] = self.result.unusable.get(cause, 0) + 1
        if self.result.turns >= self.briefing.max_turns:
            self.end("truncated", "max_turns")
        return steps

    def record(self, exchange: Exchange) -> None:
        self._trace.add_exchange(exchange)
        usage = self.result.usage
        usage.prompt_tokens += exchange.tokens("prompt")
        usage.completion_tokens += exchange.tokens("completion")
        usage.retries += exchange.attempts - 1
        usage.latencies.append(round(exchange.latency, 4))

    def end(self, status: Status, ending: str) -> None:
        """The first ending stands."""
        if not self.over:
            self.result.status, self.result.ending = status, ending

    def __enter__(self) -> None:
        """Whatever goes wrong inside `with session` fails this episode, and no other."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, ContextOverflow) and not self.result.turns:
            # The model never played, so there is nothing of its own to score.
            remedy = "The first request does not fit: lower --max-tokens, or use a longer context."
            self._fail(Fault("prompt_too_long", f"{error} {remedy}"))
        elif isinstance(error, ContextOverflow):
            self.end("truncated", "context_overflow")
        elif isinstance(error, Exception):
            self._fail(error)
        elif isinstance(error, asyncio.CancelledError):
            self._fail(Fault("cancelled", "the episode was cancelled, or its caller hung up."))
        return isinstance(error, Exception)

    async def finish(self) -> Played:
        """Score the episode unless it failed, and close its environment."""
        result = self.result
        with self:
            if result.failure is None:
                closing = await self.stage.finish()
                result.final_reward, result.metrics = closing.final_reward, closing.metrics
                if closing.reference is not None:
                    self._trace.add(Reference(closing.reference))
                result.total_reward = self._reward + closing.final_reward
                if not math.isfinite(result.total_reward):
                    raise Fault("bad_reward", "the rewards add up to more than a float can hold.")
        with self:
            await self.stage.close()
        result.seconds = round(time.perf_counter() - self._began, 6)
        return Played(result, self._trace.finish(), self._trace.pictures, self._fatal)

    async def bequeath(self) -> object:
        legacy = await self.stage.bequeath()
        self._trace.add(Bequeathed(legacy))
        return legacy

    async def _settle(self, outcome: Step | Ask, answers: Iterator[Exchange] | None) -> Step:
        while isinstance(outcome, Ask):
            self._asked += 1
            if answers is None:
                seed = policy_seed(self.result.seed, -self._asked)
                exchange = await self.stage.cast.answer(outcome, seed)
            elif (found := next(answers, None)) and found.agent == outcome.role:
                exchange = found
            else:
                raise Fault("unrecorded", f"the record has no answer of the {outcome.role}.")
            self.record(exchange)
            outcome = await self.stage.answer(text_of(exchange))
        return self._count(outcome)

    def _count(self, step: Step) -> Step:
        self._trace.add(step)
        self._reward += step.reward
        self.result.env_steps += step.env_steps
        if not step.refused:
            self.seen = step.observation
        for name in step.achievements:
            if name not in self.result.achievements:
                self.result.achievements.append(name)
                self.result.unlocked_at.append(self.result.turns)
        if step.done:
            self.end("terminated", "done")
        elif step.truncated or self.result.env_steps >= self._max_steps:
            self.end("truncated", "env_limit")
        return step

    def _fail(self, error: Exception) -> None:
        if self.result.failure:
            return
        if isinstance(error, Fault):
            fault = error
        elif isinstance(error, RollyardError):
            fault = FatalFault("bad_input", str(error))
        else:
            fault = as_fault(error, "policy_error", "the policy")
        if isinstance(fault, FatalFault):
            self._fatal = error if isinstance(error, RollyardError) else fault
        self.result.status, self.result.ending = "failed", fault.cause
        self.result.total_reward = None
        self.result.failure = failure_of(fault)


async def drive(
    session: Session,
    policy: Policy,
    past: AsyncIterator[tuple[Decision | None, list[Step]]] | None = None,
) -> None:
    """Play an episode to its end. A fault is kept in the session's result, and is not raised.

    For a fork, `past` opens the session and plays the earlier turns.
    """
    with session:
        earlier, sensed = [], []
        async for each in past or _opening(session):
            earlier.append(each)
            if past and policy.senses:
                sensed.append(deepcopy(await session.stage.sense()))
        heard = [(steps, made) for (_, steps), (made, _) in pairwise(earlier) if made]
        steps, seed = earlier[-1][1], policy_seed(session.result.seed, session.result.repeat)
        script = partial(session.stage.script, seed=seed)
        senses = session.stage.sense, sensed[:-1]
        player = policy.start(Seat(session.briefing, seed, session.record, script, heard, *senses))
        due = 0.0
        while not session.over:
            decision = await player.act(steps)
            if time.perf_counter() > due:
                await wait_in_line()
                due = time.perf_counter() + _SLICE
            steps = await session.take(decision)


async def _opening(session: Session) -> AsyncIterator[tuple[Decision | None, list[Step]]]:
    yield None, [await session.open()]


def _why_unusable(decision: Decision, steps: list[Step]) -> str | None:
    """A call that its tool refused was still understood, and so counts as usable."""
    if not steps:
        return decision.unusable or "no_call"
    for step in steps:
        if step.refused in (None, "tool_refused"):
            return None
    return steps[0].refused


def failure_of(fault: Fault) -> Failure:
    return Failure(
        fault.cause, encodable(scrub(str(fault))), encodable(scrub(str(fault.traceback)))
    )
