"""The one episode loop. A `Session` is an episode under way, and `play` drives it with a policy."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from rollyard.core.errors import ContextOverflow, FatalFault, Fault, RollyardError, as_fault
from rollyard.core.keys import scrub
from rollyard.core.model import Exchange
from rollyard.core.policy import Briefing, Decision, Policy, Seat
from rollyard.core.record import Failure, Result, Status
from rollyard.core.seeds import policy_seed
from rollyard.core.step import Step
from rollyard.runs.stage import Stage
from rollyard.runs.trace import TraceWriter

_SLICE = 0.002
"""The seconds for which an episode that never waits may keep the event loop to itself."""
_LAST_RITES = 2.0
"""The seconds that an interrupted episode's environment gets to close."""


@dataclass(slots=True)
class Played:
    """An episode ready for the store. `fatal` is set if what failed it would fail every other."""

    result: Result
    trace: bytes
    pictures: dict[str, str] = field(default_factory=dict)
    fatal: RollyardError | None = None


class Session:
    briefing: Briefing

    def __init__(self, stage: Stage, result: Result, max_turns: int | None = None) -> None:
        self.stage = stage
        self.result = result
        self._max_turns = max_turns
        self._trace = TraceWriter()
        self._reward = 0.0
        self._fatal: RollyardError | None = None
        self._began = time.perf_counter()

    @property
    def over(self) -> bool:
        return bool(self.result.ending)

    async def open(self) -> Step:
        opening = await self.stage.open(self.result.seed)
        self.result.task_id = opening.task_id
        self.briefing = opening.briefing
        if self._max_turns:
            self.briefing = replace(self.briefing, max_turns=self._max_turns)
        self._trace.add(self.briefing)
        self._trace.add(opening.observation)
        return Step(opening.observation, env_steps=0)

    async def take(self, decision: Decision) -> list[Step]:
        """Play one turn. Calls that come after the episode's end are not run."""
        if decision.stop:
            self.end("truncated", "player_stopped")
            return []
        self._trace.add(decision)
        self.result.turns += 1
        steps = []
        for call in decision.calls:
            steps.append(self._count(await self.stage.call(call)))
            if self.over:
                break
        if not decision.calls and decision.reply is not None:
            steps.append(self._count(await self.stage.reply(decision.reply)))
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

    @asynccontextmanager
    async def guard(self) -> AsyncIterator[None]:
        """Whatever goes wrong inside fails this episode, and no other."""
        try:
            yield
        except ContextOverflow:
            self.end("truncated", "context_overflow")
        except Exception as error:  # noqa: BLE001
            self._fail(error)
        except asyncio.CancelledError:
            with suppress(RollyardError, TimeoutError):
                await asyncio.wait_for(self.stage.close(), _LAST_RITES)
            raise

    async def finish(self) -> Played:
        """Score the episode unless it failed, and close its environment."""
        result = self.result
        async with self.guard():
            if result.failure is None:
                closing = await self.stage.finish()
                result.final_reward, result.metrics = closing.final_reward, closing.metrics
                result.total_reward = self._reward + closing.final_reward
                if not math.isfinite(result.total_reward):
                    raise Fault("bad_reward", "the rewards add up to more than a float can hold.")
        async with self.guard():
            await self.stage.close()
        result.seconds = round(time.perf_counter() - self._began, 6)
        return Played(result, self._trace.finish(), self._trace.pictures, self._fatal)

    def _count(self, step: Step) -> Step:
        self._trace.add(step)
        self._reward += step.reward
        self.result.env_steps += step.env_steps
        unlocked = self.result.achievements
        unlocked.extend(name for name in step.achievements if name not in unlocked)
        if step.done:
            self.end("terminated", "done")
        elif step.truncated:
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
        self.result.failure = Failure(fault.cause, _storable(fault), _storable(fault.traceback))


async def play(session: Session, policy: Policy) -> Played:
    """Play an episode from start to end. A fault comes back in its result, and is not raised."""
    async with session.guard():
        steps = [await session.open()]
        seed = policy_seed(session.result.seed, session.result.repeat)
        player = policy.start(
            Seat(session.briefing, seed, session.record, lambda n: session.stage.script(n, seed))
        )
        due = 0.0
        while not session.over:
            if time.perf_counter() > due:
                await asyncio.sleep(0)
                due = time.perf_counter() + _SLICE
            steps = await session.take(await player.act(steps))
    return await session.finish()


def _why_unusable(decision: Decision, steps: list[Step]) -> str | None:
    """A call that its tool refused was still understood, and so counts as usable."""
    if not steps:
        return decision.unusable or "no_call"
    for step in steps:
        if step.refused in (None, "tool_refused"):
            return None
    return steps[0].refused


def _storable(text: object) -> str:
    return scrub(str(text)).encode(errors="replace").decode()
