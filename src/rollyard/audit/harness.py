"""What the checks share: a way to play, and a way to say what was found."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean

from rollyard.audit.model_budget import BudgetedModelPool
from rollyard.core.agent_view import view_of
from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.record import Episode, Result
from rollyard.policies.replay import ReplayPlayer
from rollyard.rollout.env_info import EnvInfo
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.multi_agent_session import new_session
from rollyard.rollout.session import Session, run_episode

MOST_TURNS = 2000
LONGEST_CALL = 10.0
"""The seconds that a call gets here, so that a tool that hangs is soon found."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One flaw in an environment.

    `moves`, played on `seed`, reproduce it. A warning does not fail the check.
    """

    kind: str
    message: str
    seed: int | None = None
    moves: tuple[str, ...] = ()
    warning: bool = False

    def __str__(self) -> str:
        shown = self.moves if len(self.moves) <= 8 else (*self.moves[:4], "...", *self.moves[-3:])
        how = "" if self.seed is None else f" On seed {self.seed}: {'; '.join(shown) or 'reset'}"
        return f"{self.kind}: {self.message}{how}"


class Harness:
    """Plays an environment's episodes for the checks, with a short timeout and a model budget."""

    def __init__(self, env: EnvInfo, seeds: Sequence[int], max_model_calls: int) -> None:
        self.env = env
        self.seeds = seeds
        self.models = BudgetedModelPool(max_model_calls)
        self.env_pool = EnvPool(min(env.spec.cls.tool_timeout, LONGEST_CALL), self.models)

    def session(self, seed: int, max_turns: int | None = None) -> Session:
        runner, pending = self.env_pool.new(self.env.spec), Result(run_id="check", seed=seed)
        return new_session(runner, pending, self.env.roles.seating, max_turns)

    async def play(self, policy: Policy, seed: int, max_turns: int | None = None) -> Episode:
        """Play an episode, and return it as the policy's seat saw it."""
        return view_of(await self.play_whole(policy, seed, max_turns))

    async def play_whole(self, policy: Policy, seed: int, max_turns: int | None = None) -> Episode:
        session = self.session(seed, max_turns)
        await run_episode(session, policy)
        played = await session.finish()
        if played.fatal:
            raise played.fatal
        return played.episode()

    def fixed(self, decisions: Sequence[Decision]) -> Policy:
        """Return a policy that makes these decisions in each episode, and then stops."""
        return _Fixed(decisions)

    async def repeat(self, decisions: Iterable[Decision], seed: int, turns: int) -> Episode:
        """Play these decisions round and round, for at most that many turns."""
        limit = turns if turns < self.env.briefing.max_turns else None
        return await self.play(_Fixed(islice(cycle(decisions), turns)), seed, limit)

    async def mean_return(self, decisions: Sequence[Decision]) -> float | None:
        """Return what repeating the decisions earns over the seeds, or None if an episode fails."""
        played = [await self.repeat(decisions, seed, MOST_TURNS) for seed in self.seeds]
        returns = [each.result.total_reward for each in played]
        return None if None in returns else fmean(each or 0.0 for each in returns)


class _Fixed(Policy):
    def __init__(self, decisions: Iterable[Decision]) -> None:
        self._decisions = decisions

    def start(self, seat: Seat) -> Player:
        return ReplayPlayer(iter(self._decisions))


def written(decisions: Iterable[Decision]) -> tuple[str, ...]:
    """Return each decision as `rollyard play` takes it, though a long one is cut short."""

    def line(decision: Decision) -> str:
        calls = (f"{call.tool} {json.dumps(call.arguments)}" for call in decision.calls)
        text = ", ".join(calls).removesuffix(" {}") or json.dumps(decision.reply)
        return text if len(text) <= 200 else f"{text[:200]}..."

    return tuple(map(line, decisions))


def moves_of(episode: Episode, turns: int | None = None) -> tuple[str, ...]:
    """Return an episode's decisions up to that turn, as text."""
    return written(turn.decision for turn in episode.turns[:turns])
