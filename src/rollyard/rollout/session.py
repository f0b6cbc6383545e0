"""The episode loop: a `Session` is an episode under way, and `run_episode` plays it."""

import asyncio
import math
import time
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeAlias

from rollyard.core.ask import Ask
from rollyard.core.controls import Senses
from rollyard.core.errors import ContextOverflow, FatalFault, Fault, RollyardError, as_fault
from rollyard.core.model import Exchange
from rollyard.core.policy import Decision, EnvPrompt, Policy, Seat
from rollyard.core.record import Episode, EpisodeLimits, Failure, Result, Status
from rollyard.core.seeds import policy_seed
from rollyard.core.step import Call, Observation, Step
from rollyard.core.usage import RoleUsage
from rollyard.envs.workspace.history import RESET_DIFFERS
from rollyard.models.ledger import EPISODE
from rollyard.models.replies import text_of
from rollyard.models.usage import count_call
from rollyard.rollout.env_runner import Closing, EnvRunner, Opening
from rollyard.rollout.saved_steps import SavedSteps
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import Bequeathed, Inherited, ProgramLog, Reference, TraceWriter
from rollyard.util.fairness import yield_to_loop
from rollyard.util.redaction import redact
from rollyard.util.text import encodable

Played: TypeAlias = tuple[Decision | None, list[Step]]
"""A turn's decision and steps; or None and the opening."""
Past: TypeAlias = Sequence[tuple[Sequence[Step], Decision]]

FORFEITS = ("player_stopped", "context_overflow", "abandoned")
"""The endings that a player can bring about before its turns are up."""

_SLICE = 0.002
"""The seconds for which an episode that never waits may keep the event loop to itself."""
_FORFEITS_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class SessionSnapshot:
    """A moment of an episode. `state` is None if the environment takes no snapshots."""

    played: StoredEpisode
    reward: float
    seen: Observation
    state: bytes | None


class Session:
    """One episode under way: it steps the environment, and records the result and the trace.

    Call `open`, then `step` until `over`, then `finish`.

    `with session:` swallows any `Exception` raised inside it and records it as the episode's
    failure, so check `result.failure` afterwards. A context overflow after the first turn truncates
    the episode instead. A cancellation is recorded, and then propagates.
    """

    briefing: EnvPrompt
    seen: Observation
    """The last observation that the environment gave."""

    def __init__(
        self,
        runner: EnvRunner,
        result: Result,
        max_turns: int | None = None,
        max_steps: int | None = None,
        limits: EpisodeLimits | None = None,
    ) -> None:
        self.limits = limits
        self.instructions: str | None = None
        """What the player is told in place of the environment's own."""
        self.saved_steps: SavedSteps | None = None
        self.stored_opening: Observation | None = None
        """What stands in for the opening, which may tell of files that a replay restores."""
        self._used = RoleUsage()
        """The player's own model calls."""
        self._left_early = False
        self._max_steps = max_steps or math.inf
        self.runner = runner
        self.result = result
        self.legacy: object = None
        """What the episode before left, if the environment carries anything over."""
        self.seeds_models = True
        """Whether the environment's models are sent a seed. If not, each playing differs."""
        # Weakly, or the two would form a cycle and keep the environment until a full collection.
        runner.answerer = partial(Session._answer, weakref.proxy(self))
        self._max_turns = max_turns
        self._plays_wasted_turns = False
        self._recorded: Iterator[Exchange] | None = None
        self._asked = 0
        self._trace = TraceWriter()
        self.reward = 0.0
        """What its turns have earned so far."""
        self._fatal: RollyardError | None = None
        self._began = time.perf_counter()

    @property
    def over(self) -> bool:
        return bool(self.result.ending)

    async def open(self, recorded: Iterable[Exchange] | None = None) -> Step:
        """Start the episode. Here and below, a replay gives the model calls that it `recorded`."""
        self._answer_from(recorded)
        opening = self._own(await self.runner.open(self.result.seed, self.legacy))
        if self.stored_opening:
            opening = replace(opening, observation=self.stored_opening)
        self.result.task_id = opening.task_id
        self.briefing, self._plays_wasted_turns = opening.briefing, opening.plays_wasted_turns
        if opening.inherited is not None:
            self._trace.add(Inherited(opening.inherited))
        self._trace.add(self.briefing)
        self._trace.add(opening.observation)
        self.seen = opening.observation
        return Step(opening.observation, env_steps=0)

    async def snapshot(self) -> SessionSnapshot:
        """Return the episode's present state, from which `replay.restore` can go on."""
        played = StoredEpisode(
            deepcopy(self.result), self._trace.finish(), dict(self._trace.pictures)
        )
        return SessionSnapshot(
            played, self.reward, deepcopy(self.seen), await self.runner.snapshot()
        )

    def become(self, snapshot: SessionSnapshot) -> None:
        """Take on a snapshot's record, once the environment has been brought to its state."""
        played, self.reward, self.seen = snapshot.played, snapshot.reward, snapshot.seen
        self.result = deepcopy(played.result)
        self._trace = TraceWriter(played.trace, played.pictures)

    async def step(
        self,
        decision: Decision,
        recorded: Iterable[Exchange] | None = None,
        stored: Sequence[Step] = (),
    ) -> list[Step]:
        """Play one turn. Calls that come after the episode's end are not run.

        In a workspace, the `stored` steps of a replay stand in for their calls.
        """
        self._answer_from(recorded)
        if decision.stop:
            self.end("truncated", "player_stopped")
            return []
        self._trace.add(decision)
        self.result.turns += 1
        steps: list[Step] = []
        for call in decision.calls:
            steps.append(step := await self._call(call, stored[len(steps) :]))
            if len(steps) < len(decision.calls):
                self._count(step)
                if self.over:
                    break
        if not decision.calls and decision.reply is not None:
            steps.append(await self.runner.reply(decision.reply))
        cause = self._count_unusable(decision, steps)
        wasted = self._plays_wasted_turns and all(step.refused for step in steps)
        if wasted and (played := await self.runner.waste_turn()):
            steps[-1:] = [_in_place_of(steps[-1] if steps else None, played, cause)]
        if steps and not self.over:
            self._count(steps[-1])
        if self._is_out_of_turns():
            self.end("truncated", "max_turns")
        return steps

    async def take_seat(self, earlier: Sequence[Played]) -> tuple[list[Step], Past]:
        """Return what the player's first decision answers, and the turns of its own before that.

        `earlier` is the opening, and then any turns that were played again.
        """
        past = [(steps, made) for (_, steps), (made, _) in pairwise(earlier) if made]
        return earlier[-1][1], past

    def seat(self, past: Past, sensed: Sequence[Senses] = ()) -> Seat:
        """Return the player's place in the episode."""
        seed = policy_seed(self.result.seed, self.result.repeat)
        script = partial(self.runner.script, seed=seed)
        return Seat(self.briefing, seed, self.record, script, past, self.runner.sense, sensed)

    @property
    def has_played(self) -> bool:
        return bool(self.result.turns)

    @property
    def failed_in_own_turn(self) -> bool:
        """Whether it has failed, and not in a turn of another seat's."""
        return self.result.failure is not None

    def _own(self, opening: Opening) -> Opening:
        """Return the opening as the player is to have it."""
        return replace(opening, briefing=self._adjusted(opening.briefing, self.instructions))

    def _adjusted(self, briefing: EnvPrompt, instructions: str | None) -> EnvPrompt:
        if self._max_turns:
            briefing = replace(briefing, max_turns=self._max_turns)
        return briefing if instructions is None else replace(briefing, instructions=instructions)

    def _is_out_of_turns(self) -> bool:
        return self.result.turns >= self.briefing.max_turns

    def _final_reward_in(self, closing: Closing) -> float:
        return closing.final_reward

    async def _call(self, call: Call, stored: Sequence[Step]) -> Step:
        step = stored[0] if stored else self.saved_steps and self.saved_steps.take(call)
        if step and step.files:
            try:
                await self.runner.give_back(call, step.files)
                return step
            except Fault as fault:
                if stored or fault.cause != RESET_DIFFERS or not self.saved_steps:
                    raise
                self.saved_steps.give_up()
        step = await self.runner.call(call)
        if self.saved_steps and step.files:
            self.saved_steps.keep(call, step)
        return step

    def record(self, exchange: Exchange) -> None:
        """Add a model call to the trace and to the episode's usage."""
        self._trace.add_exchange(exchange)
        used = count_call(self.result, exchange)
        if self.limits and exchange.maker == "player" and not exchange.error:
            self._used.add(used)

    def limit_reached(self, calls_in_flight: int = 0) -> str | None:
        """Return the ending for a limit that allows the player no further model call, or None."""
        if self.limits is None:
            return None
        if self._used.unmetered and (
            self.limits.max_episode_tokens or self.limits.max_episode_cost
        ):
            remedy = "Leave out --max-episode-tokens and --max-episode-cost."
            raise FatalFault("unknown_usage", f"the model's server gives no usage. {remedy}")
        used = replace(self._used, calls=self._used.calls + calls_in_flight)
        return self.limits.reached(used, self.seconds)

    @property
    def seconds(self) -> float:
        """The episode's age, less its waits for a rate limit or an outage."""
        waited = calls.waits.seconds if (calls := EPISODE.get()) else 0.0
        return time.perf_counter() - self._began - waited

    def end_early(self, ending: str) -> None:
        """Truncate the episode on the player's account, so that it pays for the turns it leaves."""
        self._left_early |= not self.over
        self.end("truncated", ending)

    def add_program_log(self, text: str) -> None:
        self._trace.add(ProgramLog(text))

    def end(self, status: Status, ending: str) -> None:
        """End the episode, unless it has ended already."""
        if not self.over:
            self.result.status, self.result.ending = status, ending

    def __enter__(self) -> None:
        """Begin a block whose exceptions are swallowed, and fail only this episode."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, ContextOverflow) and not self.has_played:
            # The model never played, so there is nothing of its own to score.
            remedy = "The first request does not fit: lower --max-tokens, or use a longer context."
            self.fail(Fault("prompt_too_long", f"{error} {remedy}"))
        elif isinstance(error, ContextOverflow):
            self.end("truncated", "context_overflow")
        elif isinstance(error, Exception):
            self.fail(error)
        elif isinstance(error, asyncio.CancelledError):
            self.fail(Fault("cancelled", "the episode was cancelled, or its caller hung up."))
        return isinstance(error, Exception)

    async def finish(self, replayed: Episode | None = None) -> StoredEpisode:
        """Score the episode unless it failed, and close its environment."""
        result = self.result
        self._answer_from(replayed.last_exchanges if replayed else None)
        with self:
            if result.failure is None:
                if replayed and replayed.last_files:
                    await self.runner.give_back(None, replayed.last_files)
                closing = await self.runner.finish()
                result.warnings += closing.warnings
                if closing.files:
                    self._trace.add(closing.files)
                result.final_reward, result.metrics = (
                    self._final_reward_in(closing),
                    closing.metrics,
                )
                if closing.reference is not None:
                    self._trace.add(Reference(closing.reference))
                if replayed:
                    result.final_reward += await self._forfeit(replayed.result.forfeited_turns)
                elif self._plays_wasted_turns and (self._left_early or result.ending in FORFEITS):
                    left = self.briefing.max_turns - result.turns
                    result.final_reward += await self._forfeit(left)
                result.total_reward = self.reward + result.final_reward
                if not math.isfinite(result.total_reward):
                    raise Fault("bad_reward", "the rewards add up to more than a float can hold.")
        with self:
            await self.runner.close()
        result.seconds = round(time.perf_counter() - self._began, 6)
        return StoredEpisode(result, self._trace.finish(), self._trace.pictures, self._fatal)

    async def bequeath(self) -> object:
        """Record and return what the environment leaves for the next episode."""
        legacy = await self.runner.bequeath()
        self._trace.add(Bequeathed(legacy))
        return legacy

    async def _forfeit(self, turns: int) -> float:
        """Return what it costs to waste the turns that a player left, or 0 if that would pay.

        Otherwise, where each step has a cost, to stop at once would beat any attempt.
        """
        reward, steps = 0.0, self.result.env_steps
        while self.result.forfeited_turns < turns and steps < self._max_steps:
            if (step := await self.runner.waste_turn()) is None:
                break
            self.result.forfeited_turns += 1
            reward, steps = reward + step.reward, steps + step.env_steps
            if step.done or step.truncated:
                break
            if not self.result.forfeited_turns % _FORFEITS_AT_ONCE:
                await yield_to_loop()
        return min(reward, 0.0)

    def _answer_from(self, recorded: Iterable[Exchange] | None) -> None:
        """Answer the environment's model calls from this record; or, for None, from real models."""
        own = (each for each in recorded or () if each.maker == "environment")
        self._recorded = None if recorded is None else own

    async def _answer(self, ask: Ask) -> str:
        """Return the reply to an environment's `Ask`, and record the call."""
        self._asked += 1
        if self._recorded is None:
            seed = policy_seed(policy_seed(self.result.seed, self.result.repeat), self._asked)
            # The record must not follow what the environment later does to its messages.
            ask = replace(ask, messages=deepcopy(ask.messages), settings=deepcopy(ask.settings))
            exchange = await self.runner.models.answer(ask, seed if self.seeds_models else None)
        elif (found := next(self._recorded, None)) and found.agent == ask.role:
            exchange = found
        else:
            raise Fault("unrecorded", f"the record has no answer of the {ask.role}.")
        self.record(exchange)
        return text_of(exchange)

    def _count_unusable(self, decision: Decision, steps: list[Step]) -> str | None:
        """Count a turn if it was unusable, and return the cause."""
        if cause := _why_unusable(decision, steps):
            self.result.unusable[cause] = self.result.unusable.get(cause, 0) + 1
        return cause

    def _count(self, step: Step) -> None:
        """Record a step, and end the episode if the step or the step limit says so."""
        self._trace.add(step)
        self.reward += step.reward
        self.result.env_steps += step.env_steps
        if step.shows_world:
            self.seen = step.observation
        for name in step.achievements:
            if name not in self.result.achievements:
                self.result.achievements.append(name)
                self.result.unlocked_at.append(self.result.turns)
        if step.done:
            self.end("terminated", "done")
        elif step.truncated or self.result.env_steps >= self._max_steps:
            self.end("truncated", "env_limit")

    def fail(self, error: Exception) -> None:
        """Fail the episode. The first failure stands."""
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


async def run_episode(
    session: Session,
    policy: Policy,
    past: AsyncIterator[Played] | None = None,
) -> None:
    """Play an episode to its end. A fault is kept in the session's result, and is not raised.

    For a fork, `past` opens the session and plays the earlier turns.
    """
    with session:
        earlier, sensed = [], []
        async for each in past or _opening(session):
            earlier.append(each)
            if past and policy.senses:
                sensed.append(deepcopy(await session.runner.sense()))
        steps, heard = await session.take_seat(earlier)
        player = policy.start(session.seat(heard, sensed[:-1]))
        due = 0.0
        while not session.over:
            if ending := session.limits and session.limit_reached():
                session.end_early(ending)
                break
            decision = await player.act(steps)
            if time.perf_counter() > due:
                await yield_to_loop()
                due = time.perf_counter() + _SLICE
            steps = await session.step(decision)


async def _opening(session: Session) -> AsyncIterator[Played]:
    yield None, [await session.open()]


def _in_place_of(refusal: Step | None, played: Step, cause: str | None) -> Step:
    """Return the last step of a wasted turn: the refusal, with what the environment then did.

    The two are one step, as a player gets one for each call.
    """
    seen = played.observation
    texts = (refusal.observation.text if refusal else "", seen.text)
    step = copy(played)
    step.observation = Observation("\n\n".join(filter(None, texts)), seen.data, seen.pictures)
    step.refused = refusal.refused if refusal else cause
    step.env_steps = played.env_steps if seen.text else 0
    return step


def _why_unusable(decision: Decision, steps: list[Step]) -> str | None:
    """Return why the environment could take nothing from a turn, or None if it could.

    A call that its tool refused was still understood, and so counts as usable.
    """
    if not steps:
        return decision.unusable or "no_call"
    for step in steps:
        if step.refused in (None, "tool_refused"):
            return None
    return steps[0].refused


def failure_of(fault: Fault) -> Failure:
    """Return a fault as it is stored, with keys redacted."""
    return Failure(
        fault.cause, encodable(redact(str(fault))), encodable(redact(str(fault.traceback)))
    )
