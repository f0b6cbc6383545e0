"""The one record of an episode, and of the run that it belongs to."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from rollyard.core.json import JsonObject
from rollyard.core.model import Exchange
from rollyard.core.policy import Briefing, Decision
from rollyard.core.step import Observation, Step

Status: TypeAlias = Literal["terminated", "truncated", "failed"]


@dataclass(slots=True)
class Failure:
    cause: str
    message: str
    traceback: str = ""


@dataclass(slots=True)
class Usage:
    """What an episode asked of models. `latencies` has the seconds of each call."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    retries: int = 0
    latencies: list[float] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class Result:
    """An episode in brief: all that statistics need.

    `total_reward` is the return, and is None if the episode failed. `ending` says what ended it:
    `done`, `env_limit`, `max_turns`, `context_overflow`, `player_stopped`, or a failure's cause.
    `unusable` counts, by cause, the turns in which the environment could take nothing.
    `attempt` is above 1 if the episode failed before, and a resumed run played it again.
    """

    run_id: str
    seed: int
    repeat: int = 0
    task_id: str | None = None
    status: Status = "failed"
    ending: str = ""
    total_reward: float | None = None
    final_reward: float = 0.0
    turns: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    achievements: list[str] = field(default_factory=list)
    unusable: dict[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None
    attempt: int = 1

    @property
    def id(self) -> str:
        return f"{self.run_id}/{self.seed}" + (f"/{self.repeat}" if self.repeat else "")


@dataclass(slots=True)
class Turn:
    """One decision, the model calls behind it, and the steps that came of it."""

    decision: Decision
    steps: list[Step] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)

    @property
    def reward(self) -> float:
        return sum(step.reward for step in self.steps)


@dataclass(slots=True)
class Episode:
    """A whole episode. One that failed to start has no briefing and no opening."""

    result: Result
    briefing: Briefing | None = None
    opening: Observation | None = None
    turns: list[Turn] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """All that decides a run's episodes. A run is resumed only if none of it has changed."""

    env: str
    env_version: str
    source_hash: str
    data_hash: str | None
    options: JsonObject
    split: str | None
    policy: str
    policy_settings: JsonObject
    seeds: str
    repeats: int
    max_turns: int | None


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure with its 95% interval, which is None where the episodes are too few to tell."""

    value: float
    ci95: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """`planned` counts episodes. `metrics` are the environment's figures for the whole run."""

    id: str
    settings: Settings
    env_address: str
    exact: bool
    achievements: tuple[str, ...]
    planned: int
    package_version: str
    created_at: str
    wall_seconds: float = 0.0
    metrics: dict[str, Estimate] = field(default_factory=dict)
