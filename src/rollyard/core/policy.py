"""The policy protocol. A policy serves a whole run, and gives each episode a player of its own."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from rollyard.core.controls import Senses
from rollyard.core.model import POLICY, Exchange
from rollyard.core.step import Call, Step
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """A tool as an agent sees it. `parameters` is a JSON Schema, with its references inlined."""

    name: str
    description: str
    parameters: JsonObject
    quits: bool = False


@dataclass(frozen=True, slots=True)
class EnvPrompt:
    """All that an agent is told about an episode before it starts.

    `replies` says whether plain text is an answer. `history` is the number of past turns that the
    environment would have a language model keep; None keeps them all.
    """

    instructions: str
    tools: tuple[ToolSchema, ...]
    replies: bool
    max_turns: int
    history: int | None = None


@dataclass(slots=True)
class Decision:
    """One turn's choice: calls, or else a plain reply, or else the cause of there being neither.

    A player with nothing left to do sets `stop`, which truncates the episode. Where there are
    several agents, the episode loop sets `agent`.
    """

    calls: tuple[Call, ...] | list[Call] = ()
    reply: str | None = None
    unusable: str | None = None
    stop: bool = False
    agent: str | None = None


@dataclass(frozen=True, slots=True)
class Seat:
    """A policy's place in one episode."""

    briefing: EnvPrompt
    seed: int
    """The source of all the player's randomness, below 2**31; made from the seed and the repeat."""
    record: Callable[[Exchange], None]
    """Keeps a model call with the turn under way."""
    script: Callable[[str], Awaitable[Decision]]
    """The next decision of the environment's own player of that name."""
    past: Sequence[tuple[Sequence[Step], Decision]] = ()
    """In a fork, each earlier turn: the steps that it answered, and its decision."""
    sense: Callable[[], Awaitable[Senses]] | None = None
    """The present state, as a network takes it. The episode loop always gives it."""
    sensed: Sequence[Senses] = ()
    """In a fork, for a policy that `senses`: what it would have before each of those turns."""
    agent: str = POLICY
    """The seat's name, where there are several."""


class Player(Protocol):
    """A policy's state for one episode, which decides each turn."""

    async def act(self, steps: Sequence[Step]) -> Decision:
        """Decide, given what came of the last decision.

        That is one step for each call, in order; one for a reply; and none if it was unusable.
        The first turn gets one step, which holds the opening observation. Where the environment
        plays a wasted turn itself, the last step says what came of that, so there is always one.
        """


class Policy(ABC):
    """An agent for a whole run. `start` makes a `Player` for each episode."""

    name: str = "custom"
    cheap: bool = False
    """Whether it only computes, briefly. A cheap policy is copied to a process on each core."""
    senses: bool = False
    """Whether it plays by `Seat.sense`."""

    @abstractmethod
    def start(self, seat: Seat) -> Player:
        """Make the player for one episode."""

    def settings(self) -> JsonObject:
        """Return what shapes its play, and never a key. A run resumes only if it is unchanged."""
        return {}

    def greedy(self) -> "Policy | None":
        """Return this policy made to take its likeliest choice; None if that changes nothing."""
        return None

    async def open(self) -> None:  # noqa: B027
        """Get ready before a run's first episode, for example by loading weights."""

    async def close(self) -> None:  # noqa: B027
        """Let go of what `open` and the run took."""
