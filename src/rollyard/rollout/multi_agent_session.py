"""An episode of several agents, which one of them plays as it would any other.

Whoever drives a `Session`, be it a policy, a program or a server's caller, has one seat. Here each
of its steps goes on until that seat is to move again, with the other seats played on the way.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rollyard.core.agent_view import LEFT, AgentView
from rollyard.core.errors import ContextOverflow, Fault
from rollyard.core.model import POLICY, Exchange
from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.record import AgentResult, Episode, EpisodeLimits, Result, Start, Turn
from rollyard.core.seeds import policy_seed
from rollyard.core.step import Call, Step
from rollyard.core.usage import RoleUsage
from rollyard.rollout.env_runner import Closing, EnvRunner, Opening
from rollyard.rollout.session import FORFEITS, Past, Played, Session
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import Starts
from rollyard.util.fairness import yield_to_loop
from rollyard.util.redaction import redact

log = logging.getLogger(__name__)

_TURNS_AT_ONCE = 32


@dataclass(frozen=True)
class Seating:
    """Who sits where: `agent` is the driver's seat, and `others` has a policy for each other."""

    agent: str
    others: Mapping[str, Policy] = field(default_factory=dict)
    is_served: bool = False
    """Whether the driver is a server's caller, who must learn nothing of the others."""


def new_session(
    runner: EnvRunner,
    result: Result,
    seating: Seating | None,
    max_turns: int | None = None,
    max_steps: int | None = None,
    limits: EpisodeLimits | None = None,
) -> Session:
    """Return a session for one agent; or, with a `seating`, for one of several."""
    if seating is None:
        return Session(runner, result, max_turns, max_steps, limits)
    session = MultiAgentSession(runner, result, max_turns, max_steps, limits)
    session.seating, result.agent = seating, seating.agent
    return session


class MultiAgentSession(Session):
    """A session in which each turn has an agent. A replay gives it every agent's turns."""

    seating: Seating
    _others_seconds = 0.0
    _playing = ""

    async def open(self, recorded: Iterable[Exchange] | None = None) -> Step:
        opening = await super().open(recorded)
        return opening if recorded is not None else (await self._play_others())[0]

    async def take_seat(self, earlier: Sequence[Played]) -> tuple[list[Step], Past]:
        return await self._play_others(), self._past_of(self.seating.agent)

    def seat(self, past: Past, sensed: object = ()) -> Seat:
        return self._seat_of(self.seating.agent)

    @property
    def has_played(self) -> bool:
        own = self.result.agents.get(self.seating.agent)
        return bool(own and own.turns)

    @property
    def failed_in_own_turn(self) -> bool:
        return super().failed_in_own_turn and self._playing == self.seating.agent

    @property
    def seconds(self) -> float:
        """The episode's age, less the time that the other seats took."""
        return super().seconds - self._others_seconds

    async def step(
        self,
        decision: Decision,
        recorded: Iterable[Exchange] | None = None,
        stored: Sequence[Step] = (),
    ) -> list[Step]:
        if recorded is not None or decision.stop:
            return await self._play_turn(decision, recorded)
        await self._play_turn(decision)
        return await self._play_others()

    def record(self, exchange: Exchange) -> None:
        if exchange.maker == "player" and exchange.agent == POLICY:
            exchange.agent = self.seating.agent
        super().record(exchange)

    async def finish(self, replayed: Episode | None = None) -> StoredEpisode:
        """Score the episode. If the driver left, the game first goes on with its turns wasted."""
        result = self.result
        has_left = self._left_early or result.ending in FORFEITS
        if has_left and result.agents and not (replayed or result.failure):
            ending, result.ending = result.ending, ""
            self._left.add(self.seating.agent)
            with self:
                await self._play_others()
            if not result.failure:
                result.status, result.ending = "truncated", ending
        return await super().finish(replayed)

    def _own(self, opening: Opening) -> Opening:
        starts, agent = dict(opening.starts), self.seating.agent
        if agent not in starts:
            raise Fault("reset_error", f"reset left no agent named '{agent}'.")
        for name, start in starts.items():
            instructions = self.instructions if name == agent else None
            starts[name] = Start(self._adjusted(start.briefing, instructions), start.opening)
        self.starts, self._mover = starts, opening.first_agent
        self._views = {name: AgentView(name, start.opening) for name, start in starts.items()}
        self._players: dict[str, Player] = {}
        self._left: set[str] = set()
        self.result.agents = {name: AgentResult() for name in starts}
        self._trace.add(Starts(starts))
        return replace(opening, briefing=starts[agent].briefing, observation=starts[agent].opening)

    async def _play_others(self) -> list[Step]:
        """Play until the driver is to move, and return what has come of its last turn."""
        agent, began = self.seating.agent, super().seconds
        while not self.over and (self._mover != agent or agent in self._left):
            await self._play_turn(await self._decide(self._mover))
            if not self.result.turns % _TURNS_AT_ONCE:
                await yield_to_loop()
        self._others_seconds += super().seconds - began
        news = self._views[agent].news
        self.seen = next((s.observation for s in reversed(news) if s.shows_world), self.seen)
        return news

    async def _decide(self, agent: str) -> Decision:
        """Return another seat's decision. One that stops, or meets a limit, has left for good."""
        used = self.result.usage_by_role.get(agent, RoleUsage())
        if agent not in self._left and not (self.limits and self.limits.reached(used, 0.0)):
            if agent not in self._players:
                policy = self.seating.others[agent]
                if self.seating.is_served:  # No run has opened it.
                    await policy.open()
                self._players[agent] = policy.start(self._seat_of(agent))
            view = self._views[agent]
            try:
                if not (decision := await self._players[agent].act(view.news)).stop:
                    return decision
            except ContextOverflow:
                if not view.turns:
                    said = f"the first request of {agent} does not fit its model's context."
                    raise Fault("prompt_too_long", said) from None
            except Fault as fault:
                fault.message = f"for {agent}, {fault.message}"
                if self.seating.is_served:  # A server's error may quote that seat's request.
                    log.error("A seat failed: %s", redact(fault.message))
                    fault.message = f"the policy of {agent} failed. The server's log says why."
                fault.args = fault.cause, fault.message, fault.traceback
                raise
        self._left.add(agent)
        return Decision(unusable=LEFT)

    async def _play_turn(
        self, decision: Decision, recorded: Iterable[Exchange] | None = None
    ) -> list[Step]:
        if decision.stop:
            return await super().step(decision)
        if decision.agent not in (None, self._mover) and recorded is not None:
            raise Fault("diverged", f"{decision.agent} moved, and now {self._mover} is to move.")
        agent = self._playing = self._mover
        own, decision = self.result.agents[agent], replace(decision, agent=agent)
        own.turns += decision.unusable != LEFT
        before = dict(self.result.unusable)
        steps = await super().step(decision, recorded)
        for cause, count in self.result.unusable.items():
            if count > before.get(cause, 0) and cause != LEFT:
                own.unusable[cause] = own.unusable.get(cause, 0) + 1
        for view in self._views.values():
            view.add(Turn(decision, steps))
        return steps

    async def _call(self, call: Call, stored: Sequence[Step]) -> Step:
        if self._mover != self._playing:
            return Step.refusal("not_your_turn", "your turn was over, so this call was not made.")
        return await self.runner.call(call)

    def _count(self, step: Step) -> None:
        result, rewards = self.result, step.rewards or {}
        step.reward = rewards.get(self.seating.agent, 0.0)
        seen = self.seen
        super()._count(step)
        for name, reward in rewards.items():
            result.agents[name].reward += reward
        mover, own = result.agents[self._playing], result.agents[self.seating.agent]
        mover.env_steps += step.env_steps
        for name in step.achievements:
            mover.achievements.setdefault(name, mover.turns)
        result.achievements, result.unlocked_at = [*own.achievements], [*own.achievements.values()]
        self.seen, self._mover = seen, step.next_agent or self._mover

    def _is_out_of_turns(self) -> bool:
        # One that has left takes no turns of its own, and all of them may have.
        most = self.starts[self._mover].briefing.max_turns
        everyones = sum(each.briefing.max_turns for each in self.starts.values())
        return self.result.agents[self._mover].turns >= most or self.result.turns >= everyones

    def _final_reward_in(self, closing: Closing) -> float:
        for name, reward in closing.final_rewards.items():
            self.result.agents[name].final_reward = reward
            self.result.agents[name].reward += reward
        return closing.final_rewards[self.seating.agent]

    async def _forfeit(self, turns: int) -> float:
        return 0.0  # Its turns have been played.

    def _past_of(self, agent: str) -> Past:
        view = self._views[agent]
        answered = [[Step(view.opening, env_steps=0)], *(turn.steps for turn in view.turns)]
        return [(steps, turn.decision) for steps, turn in zip(answered, view.turns, strict=False)]

    def _seat_of(self, agent: str) -> Seat:
        seed = policy_seed(self.result.seed, self.result.repeat)
        seed = policy_seed(seed, 1 + [*self.starts].index(agent))

        def record(exchange: Exchange) -> None:
            exchange.agent = agent
            before = replace(self._used)
            self.record(exchange)
            if agent != self.seating.agent:  # Each seat has the limits to itself.
                self._used = before

        script, briefing = partial(self.runner.script, seed=seed), self.starts[agent].briefing
        past = self._past_of(agent)
        return Seat(briefing, seed, record, script, past, self.runner.sense, agent=agent)
