"""The one record of an episode, and of the run that it belongs to."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.model import Dialect, Exchange
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.step import FileChanges, Observation, Step
from rollyard.core.usage import Price, RoleUsage, Usage
from rollyard.core.version import __version__
from rollyard.util.json import JsonObject

Status: TypeAlias = Literal["terminated", "truncated", "failed"]

RUBRIC_METRIC = "rubric"


@dataclass(slots=True)
class Failure:
    """Why an episode failed: a `Fault` as it is stored."""

    cause: str
    message: str
    traceback: str = ""


@dataclass(frozen=True, slots=True)
class Unscored:
    """How an episode had ended before its rubric failed it."""

    status: Status
    ending: str
    reward: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """One criterion's score, for a turn counted from 1, or for the whole episode."""

    criterion: str
    score: float
    reason: str = ""
    turn: int | None = None


@dataclass(slots=True)
class AgentResult:
    """One agent's part of a result, where there are several. `reward` leaves out any rubric's."""

    reward: float = 0.0
    final_reward: float = 0.0
    turns: int = 0
    env_steps: int = 0
    unusable: dict[str, int] = field(default_factory=dict)
    achievements: dict[str, int] = field(default_factory=dict)
    """Each with the turn of its own, from 1, in which it was unlocked."""


@dataclass(slots=True, kw_only=True)
class Result:
    """An episode in brief: all that statistics need.

    `total_reward` is the return, and is None if the episode failed. `ending` says what ended it:
    `done`, `env_limit`, `max_turns`, `context_overflow`, `player_stopped`, or a failure's cause.
    `unusable` counts, by cause, the turns in which the environment could take nothing.
    `unlocked_at` has the turn, from 1, of each of `achievements`.
    `attempt` is above 1 if the episode failed before, and a resumed run played it again.
    `forfeited_turns` were left when the player stopped, and are charged for in `final_reward`.
    `warnings` name what a program or an agent did wrong that did not fail the episode.
    With several `agents`, the rewards and achievements are `agent`'s, and the turns are of all.
    """

    run_id: str
    seed: int
    repeat: int = 0
    task_id: str | None = None
    status: Status = "failed"
    ending: str = ""
    total_reward: float | None = None
    final_reward: float = 0.0
    rubric_reward: float = 0.0
    turns: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    achievements: list[str] = field(default_factory=list)
    unlocked_at: list[int] = field(default_factory=list)
    unusable: dict[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    usage_by_role: dict[str, RoleUsage] = field(default_factory=dict)
    failure: Failure | None = None
    unscored: Unscored | None = None
    attempt: int = 1
    forfeited_turns: int = 0
    warnings: list[str] = field(default_factory=list)
    agent: str | None = None
    agents: dict[str, AgentResult] = field(default_factory=dict)

    @property
    def returns(self) -> dict[str, float | None]:
        """Each agent's return, where there are several."""
        return {name: self.of(name).total_reward for name in self.agents}

    def of(self, agent: str | None = None) -> "Result":
        """Return the result as one agent's: by default, `agent`'s. That of one agent is itself."""
        if not self.agents or (own := self.agents.get(name := agent or self.agent or "")) is None:
            if agent and (self.agents or not self.failure):
                raise no_such_agent(agent, self.agents)
            return self
        result = replace(self, turns=own.turns, unusable=own.unusable, agent=name, agents={})
        result.env_steps = own.env_steps
        result.achievements, result.unlocked_at = [*own.achievements], [*own.achievements.values()]
        if name != self.agent:
            result.total_reward = None if self.failure else own.reward
            result.final_reward, result.rubric_reward, result.unscored = own.final_reward, 0.0, None
            result.metrics = without_rubric(self.metrics)
        return result

    @property
    def roles(self) -> dict[str, RoleUsage]:
        """The usage of each role. Where only the pooled usage was kept, the role is `unknown`."""
        usage = self.usage
        if self.usage_by_role or not usage.latencies:
            return self.usage_by_role
        pooled = RoleUsage(len(usage.latencies), usage.prompt_tokens, 0, usage.completion_tokens)
        return {"unknown": pooled}

    @property
    def reported_metrics(self) -> dict[str, float]:
        """The metrics whose names do not start with `_`."""
        return {name: value for name, value in self.metrics.items() if not name.startswith("_")}

    @property
    def end_reward(self) -> float:
        """The part of the return that no turn earned."""
        return self.final_reward + self.rubric_reward

    @property
    def own_reward(self) -> float:
        """What the environment itself paid, without any rubric."""
        if self.unscored:
            return self.unscored.reward
        return (self.total_reward or 0.0) - self.rubric_reward

    @property
    def id(self) -> str:
        return f"{self.run_id}/{self.seed}" + (f"/{self.repeat}" if self.repeat else "")


def no_such_agent(name: str, agents: Collection[str]) -> UsageError:
    listed = f"Choose from: {', '.join(agents)}." if agents else "It has one, so leave that out."
    return UsageError(f"there is no agent '{name}'.{did_you_mean(name, agents)} {listed}")


def without_rubric(metrics: dict[str, float]) -> dict[str, float]:
    """Return the metrics, less those that a rubric added."""
    return {name: value for name, value in metrics.items() if name.split(".")[0] != RUBRIC_METRIC}


@dataclass(slots=True)
class Start:
    """What one of several agents is told before the first turn."""

    briefing: EnvPrompt
    opening: Observation


@dataclass(slots=True)
class Turn:
    """One decision, the model calls behind it, and the steps that came of it."""

    decision: Decision
    steps: list[Step] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)

    @property
    def agent(self) -> str | None:
        return self.decision.agent

    @property
    def reward(self) -> float:
        return sum(step.reward for step in self.steps)

    @property
    def player_exchanges(self) -> list[Exchange]:
        return [each for each in self.exchanges if each.maker == "player"]


@dataclass(slots=True)
class Episode:
    """A whole episode. One that failed to start has no briefing and no opening.

    `opening_exchanges` are the model calls that `reset` made, and `last_exchanges` those that came
    after the last turn. `server_trace` is the trace that a task app sent, if it was played there.
    """

    result: Result
    briefing: EnvPrompt | None = None
    opening: Observation | None = None
    turns: list[Turn] = field(default_factory=list)
    last_exchanges: list[Exchange] = field(default_factory=list)
    server_trace: JsonObject | None = None
    reference: Any = None
    """What the environment gave for a rubric to score against, such as the right answer."""
    inherited: Any = None
    bequeathed: Any = None
    """What it took over from the episode before, and left for the next."""
    verdicts: list[Verdict] = field(default_factory=list)
    opening_exchanges: list[Exchange] = field(default_factory=list)
    last_files: FileChanges | None = None
    """In a workspace: what changed after the last turn."""
    program_log: str | None = None
    """If a program played: the end of its standard error."""
    starts: dict[str, Start] = field(default_factory=dict)
    """If several agents played: how each began."""

    @property
    def exchanges(self) -> list[Exchange]:
        played = (each for turn in self.turns for each in turn.exchanges)
        return [*self.opening_exchanges, *played, *self.last_exchanges]


@dataclass(frozen=True, slots=True)
class Shaping:
    """The weights of step rewards, which credit an episode's achievements to its turns."""

    step_beta: float = 0.0
    indicator_lambda: float = 0.0

    def rewards(self, result: Result) -> list[JsonObject]:
        """Return the step reward of each turn, in the task-app protocol's form."""
        total, count, unlocking = result.turns, len(result.achievements), set(result.unlocked_at)
        return [
            {
                "decision_index": turn,
                "reward": (total - turn) * self.step_beta * count
                + self.indicator_lambda * (turn in unlocking),
                "indicator_i": int(turn in unlocking),
                "achievements_count": count,
                "total_steps": total,
            }
            for turn in range(1, total + 1)
        ]


@dataclass(frozen=True, slots=True)
class EpisodeLimits:
    """Limits on a player's model calls and seconds in one episode. Meeting one truncates it."""

    max_llm_calls: int | None = None
    max_episode_tokens: int | None = None
    max_episode_cost: float | None = None
    timeout: float | None = None

    def reached(self, used: RoleUsage, seconds: float) -> str | None:
        """Return the ending for the first limit that has been met, or None."""
        amounts = {
            "max_llm_calls": (used.calls, self.max_llm_calls),
            "max_episode_tokens": (used.input_tokens + used.output_tokens, self.max_episode_tokens),
            "max_episode_cost": (used.dollars, self.max_episode_cost),
            "time_limit": (seconds, self.timeout),
        }
        return next((name for name, (now, most) in amounts.items() if most and now >= most), None)


@dataclass(frozen=True, slots=True)
class ForkPoint:
    """Where a fork starts: after `turn` turns of another episode, which earned `reward`."""

    episode_id: str
    turn: int
    reward: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """All that decides a run's episodes. A run is resumed only if none of it has changed.

    A run that a server keeps has no `seeds`: it grows as callers play.
    """

    env: str
    env_version: str
    source_hash: str
    data_hash: str | None
    options: JsonObject
    split: str | None
    policy: str
    policy_settings: JsonObject
    seeds: str = ""
    repeats: int = 1
    max_turns: int | None = None
    shaping: Shaping | None = None
    server: str | None = None
    scoring: JsonObject | None = None
    fork: ForkPoint | None = None
    api: Dialect | None = None
    program: str | None = None
    program_hash: str | None = None
    limits: EpisodeLimits | None = None
    agent: str | None = None
    """With several agents: the seat that `policy` plays, whose return is the run's."""
    roles: dict[str, JsonObject] = field(default_factory=dict)
    """The policy of each other seat, and the model that was given for an environment's role."""
    package: str | None = None
    """For another library's environment: that library and its version."""
    instructions: str | None = None
    """What the policy was told in place of the environment's own."""

    @property
    def player(self) -> str:
        """Who played: the policy, any program, and who had the other roles."""
        own = f"`{self.program}` on {self.policy}" if self.program else self.policy
        others = (f"{each['policy']} as {role}" for role, each in self.roles.items())
        return ", ".join((f"{own} as {self.agent}" if self.agent else own, *others))


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value with its 95% interval, which is None where the episodes are too few to tell."""

    value: float
    ci95: tuple[float, float] | None = None

    def within(self, least: float, most: float) -> "Estimate":
        """Return the estimate with its interval clipped to these bounds."""
        least, most = min(least, self.value), max(most, self.value)
        ends = self.ci95 and (max(self.ci95[0], least), min(self.ci95[1], most))
        return Estimate(self.value, ends)

    def less(self, amount: float) -> "Estimate":
        """Return the estimate with `amount` subtracted from its value and its interval."""
        ends = self.ci95 and (self.ci95[0] - amount, self.ci95[1] - amount)
        return Estimate(self.value - amount, ends)


Cell: TypeAlias = bool | int | float | str | Estimate | dict[str, float] | None
"""A dictionary holds shares of a whole, by name."""


@dataclass(frozen=True, slots=True)
class Table:
    """A part of an environment's own evaluation. The columns in `rates` are percentages."""

    key: str
    title: str
    columns: tuple[str, ...]
    rows: list[list[Cell]]
    rates: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """A set of episodes that were played with the same settings.

    `planned` counts episodes. `metrics` are the environment's metrics for the whole run. `draws`
    says whether the environment has a `render` of its own. `prices` are those that the user gave.
    `spent` is the known cost of every call that the run made, also for episodes that it has not
    kept. `dropped` has, by role, the settings that rollyard left out as a server refused them.
    """

    id: str
    settings: Settings
    env_address: str
    exact: bool
    achievements: tuple[str, ...]
    pass_return: float = 1.0
    draws: bool = False
    keeps_files: bool = False
    """Whether its episodes have a workspace, and so replay and fork from their stored files."""
    imported: bool = False
    """Whether it came from an archive, so that the code which it names is not known to be safe."""
    planned: int = 0
    package_version: str = __version__
    created_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    wall_seconds: float = 0.0
    metrics: dict[str, Estimate] = field(default_factory=dict)
    evaluation: tuple[Table, ...] = ()
    prices: dict[str, Price] = field(default_factory=dict)
    spent: float = 0.0
    dropped: dict[str, list[str]] = field(default_factory=dict)

    def of(self, agent: str | None) -> "Run":
        """Return the run as it is for another of its agents, whose policy is then the run's."""
        settings = self.settings
        if not (agent and settings.agent and agent in settings.roles):
            return self
        roles = {settings.agent: {"policy": settings.policy, **settings.policy_settings}}
        roles |= settings.roles
        own = dict(roles.pop(agent))
        settings = replace(settings, agent=agent, policy=own.pop("policy"), roles=roles)
        settings = replace(settings, policy_settings=own, program=None, fork=None)
        return replace(self, settings=settings, metrics={}, evaluation=())
