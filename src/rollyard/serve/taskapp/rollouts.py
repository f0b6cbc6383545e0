"""Playing a `/rollout` request: its ops, within its limits, over as many episodes as they reach."""

import asyncio
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rollyard.core.errors import Fault, UsageError
from rollyard.core.policy import Decision, EnvPrompt, Player, Policy, Seat
from rollyard.core.record import Shaping
from rollyard.core.seeds import MAX_SEED
from rollyard.core.step import Step
from rollyard.rollout.session import Session, run_episode
from rollyard.serve.actions import read_action
from rollyard.serve.errors import ApiError
from rollyard.serve.policy_choice import RequestContext, ResolvedPolicy, choose_policy
from rollyard.serve.recorder import served_run
from rollyard.serve.registry import EpisodeConfig, configure
from rollyard.serve.service import Service
from rollyard.store.stored_episode import StoredEpisode
from rollyard.taskapp.messages import RolloutRequest

_ASKS = ("agent", "policy")
_NO_TURN = 'the ops allow no turn. One takes "agent" and then "env".'
_LATER_EPISODES = 10**9
"""Above any `repeat` of a caller's, so that no two episodes of a seed share their randomness."""


@dataclass(slots=True)
class Budget:
    """What is left of a rollout's ops, model calls and time. With no ops, it has no end of them."""

    ops: Sequence[object]
    safe_ops: int
    calls: float
    deadline: float = math.inf
    executed: int = 0
    aborted: bool = False

    @property
    def given(self) -> bool:
        """Whether each op is an action, which needs no further op to apply it."""
        return bool(self.ops) and isinstance(self.ops[0], dict)

    def to_decide(self) -> int:
        """Return how many ops the next decision takes.

        An "env" with nothing to apply does nothing, and "agent"s in a row ask the policy once.
        """
        ops, at = self.ops, self.executed
        while at < len(ops) and ops[at] == "env":
            at += 1
        while at + 1 < len(ops) and ops[at + 1] in _ASKS:
            at += 1
        return at + 1 - self.executed

    def to_play(self) -> int:
        """Return how many ops the next whole turn takes."""
        return self.to_decide() + (not self.given)

    def why_not(self, ops: int) -> str | None:
        """Return the ending, if that many more ops cannot be had."""
        if self.ops and self.executed + ops > len(self.ops):
            return "ops"
        if self.calls <= 0:
            return "max_llm_calls"
        if self.executed + ops > self.safe_ops or time.monotonic() > self.deadline:
            self.aborted = True
            return "aborted"
        return None


@dataclass(slots=True)
class RolloutEpisode:
    """One episode of a rollout. `times` has the time of its start, and of each turn."""

    played: StoredEpisode
    episode_id: str | None
    times: list[float]


@dataclass(slots=True)
class Rollout:
    """One `/rollout` request, with the episodes that it has played so far."""

    request: RolloutRequest
    episode_config: EpisodeConfig
    resolved: ResolvedPolicy
    shaping: Shaping | None
    budget: Budget
    parts: list[RolloutEpisode] = field(default_factory=list)


async def roll_out(service: Service, request: RolloutRequest, context: RequestContext) -> Rollout:
    """Play a request's episodes. It stops at the first that fails, which is then the last part."""
    rollout = _prepare(service, request, context)
    episode_config, resolved, budget = rollout.episode_config, rollout.resolved, rollout.budget
    run = served_run(episode_config, request.run_id, resolved.policy.name, resolved.settings())
    seed = request.env.config.seed or 0 if request.env.seed is None else request.env.seed
    try:
        async with service.place():
            budget.deadline = time.monotonic() + request.safety.max_time_s
            while True:
                session = episode_config.session(
                    service.env_pool, seed, request.policy.config.repeat
                )
                if request.on_done == "reset":
                    session.result.repeat += _LATER_EPISODES * len(rollout.parts)
                policy = _Budgeted(resolved.policy, budget, session)
                try:
                    await run_episode(session, policy)
                finally:
                    # One that a limit ended before its first turn would only dilute the mean.
                    empty = not (session.has_played or session.result.failure)
                    kept = None if empty and (rollout.parts or budget.executed) else run
                    played, episode_id = await service.finish(session, kept)
                played = played.own_view()
                if empty and rollout.parts:
                    return rollout
                rollout.parts.append(RolloutEpisode(played, episode_id, policy.times))
                if played.result.failure or not (played.result.turns and _goes_on(rollout)):
                    return rollout
                if request.on_done == "next_seed":
                    seed = (seed + 1) % (MAX_SEED + 1)
    finally:
        await resolved.policy.close()


def _goes_on(rollout: Rollout) -> bool:
    """Return whether another episode follows. Given actions were meant for the one that ended."""
    budget, on_done = rollout.budget, rollout.request.on_done
    if not budget.ops or on_done == "terminate" or (budget.given and on_done == "reset"):
        return False
    return not budget.why_not(budget.to_play())


def shaping_from_environment() -> dict[str, float]:
    """Return the step-reward weights that STEP_BETA and STEP_LAMBDA set."""
    weights = {}
    for variable, name in (("STEP_BETA", "step_beta"), ("STEP_LAMBDA", "indicator_lambda")):
        if text := os.environ.get(variable, "").strip():
            try:
                weights[name] = float(text)
            except ValueError:
                weights[name] = math.nan
            if not math.isfinite(weights[name]):
                raise UsageError(f"{variable} is '{text}'. It must be a number.")
    return weights


def _prepare(service: Service, request: RolloutRequest, context: RequestContext) -> Rollout:
    """Validate a request, and resolve its environment, policy and budget."""
    ops, most = request.ops, service.limits.max_ops
    if len(ops) > most:
        raise ApiError(422, "too_many_ops", f"there are {len(ops):,} ops. The limit is {most:,}.")
    name = request.env.env_name or (request.env.env_id if len(service.registry.envs) > 1 else None)
    episode_config = configure(service.registry.find(name), request.env.config)
    if ops and all(isinstance(op, dict) for op in ops):
        resolved = ResolvedPolicy(_Given(episode_config.env.briefing, ops))
    else:
        _check_names(ops)
        resolved = choose_policy(request, episode_config.env.spec, context)
    safe_ops = most if request.safety.max_ops is None else min(most, request.safety.max_ops)
    calls = resolved.inference_url and request.policy.config.max_llm_calls
    budget = Budget(ops, safe_ops, calls or math.inf)
    if safe_ops < min(len(ops) or math.inf, budget.to_play()):
        raise ApiError(422, "bad_ops", _NO_TURN)
    return Rollout(request, episode_config, resolved, _shaping(request), budget)


def _check_names(ops: list[Any]) -> None:
    for position, op in enumerate(ops):
        if op not in (*_ASKS, "env"):
            forms = 'Ops are "agent" and "env", or else all objects like {"action": ...}.'
            raise ApiError(422, "bad_ops", f"op {position} is {repr(op)[:60]}. {forms}")
    if ops and all(op == "env" for op in ops):
        raise ApiError(422, "bad_ops", _NO_TURN)


def _shaping(request: RolloutRequest) -> Shaping | None:
    for config in (request.record.config, request.policy.config, request.env.config):
        if (asked := config.step_rewards) and asked.enabled and asked.mode != "off":
            if asked.mode != "decision_stepwise":
                raise ApiError(
                    422, "invalid_request", "step_rewards.mode must be decision_stepwise."
                )
            weights = asked.model_dump(include={"step_beta", "indicator_lambda"})
            return Shaping(**weights | shaping_from_environment())
    return None


class _Given(Policy):
    """A policy that plays the caller's own actions. With `next_seed`, they span episodes."""

    name = "given"

    def __init__(self, briefing: EnvPrompt, ops: list[dict[str, Any]]) -> None:
        self._left = iter([read_action(briefing, op.get("action", op)) for op in ops])

    def start(self, seat: Seat) -> Player:
        return self

    async def act(self, steps: Sequence[Step]) -> Decision:
        return next(self._left)


class _Budgeted(Policy):
    """A policy that stops its episode when the rollout's budget runs out."""

    def __init__(self, policy: Policy, budget: Budget, session: Session) -> None:
        self.times = [time.time()]
        self._policy = policy
        self._budget = budget
        self._session = session

    def start(self, seat: Seat) -> Player:
        self._player = self._policy.start(seat)
        return self

    async def act(self, steps: Sequence[Step]) -> Decision:
        budget = self._budget
        if ending := budget.why_not(ops := budget.to_decide()):
            return self._stop(ending)
        if self._policy.cheap:
            decision = await self._player.act(steps)
        else:
            try:
                async with asyncio.timeout(budget.deadline - time.monotonic()):
                    decision = await self._player.act(steps)
            except TimeoutError:
                if not budget.executed:
                    late = "the model gave no reply within safety.max_time_s."
                    raise Fault("request_timeout", late) from None
                budget.aborted = True
                return self._stop("aborted")
        if decision.stop:
            return decision
        budget.executed += ops
        if not budget.given:
            if budget.executed >= min(len(budget.ops) or math.inf, budget.safe_ops):
                return self._stop(budget.why_not(1) or "ops")
            budget.executed += 1
        budget.calls -= 1
        self.times.append(time.time())
        return decision

    def _stop(self, ending: str) -> Decision:
        if ending == "ops":
            self._budget.executed = len(self._budget.ops)
        if ending == "max_llm_calls" and self._session.result.agents:
            self._session.end_early(ending)  # A game that is left is lost, as it is in a run.
        self._session.end("truncated", ending)
        return Decision(stop=True)
