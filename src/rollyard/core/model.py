"""The protocol of a language model, and the record of one call to it."""

from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from rollyard.util.json import JsonObject

Maker: TypeAlias = Literal["player", "environment", "judge"]
Dialect: TypeAlias = Literal["chat", "responses", "messages"]

POLICY, JUDGE, RUBRIC_JUDGE = "policy", "judge", "rubric_judge"


@dataclass(slots=True)
class Exchange:
    """One request to a model and its reply, both exactly as they were.

    Their JSON is that of the `dialect`, and `View` reads it. `latency` is the seconds of
    the attempt that answered. `agent` names who made the call, and `maker` says what kind of party
    that is. `error` is set if the call failed. In a stored episode, `parent` is the position in
    `Episode.exchanges` of the earlier call whose messages this one's begin with. `cost` is in
    dollars, and is None if it is not known.
    """

    request: JsonObject
    response: JsonObject
    latency: float
    attempts: int = 1
    agent: str = POLICY
    maker: Maker = "player"
    error: str | None = None
    dialect: Dialect = "chat"
    parent: int | None = field(default=None, compare=False)
    cost: float | None = None

    @property
    def role(self) -> str:
        """The agent's name, made distinct from any that an environment gives its own models."""
        return role_of(self.agent, self.maker)


def role_of(agent: str, maker: Maker) -> str:
    if maker == "judge":
        return RUBRIC_JUDGE
    taken = maker == "environment" and agent in (POLICY, RUBRIC_JUDGE)
    return f"environment_{agent}" if taken else agent


class Model(Protocol):
    """A language model, on a server or in this process."""

    async def open(self) -> object:
        """Get ready, for example by loading weights. Calling it again costs nothing."""

    async def complete(self, request: JsonObject) -> Exchange:
        """Answer a request. Raises `Fault`, `FatalFault` or `ContextOverflow`."""

    async def close(self) -> None:
        """Let go of connections and threads. A later request opens them again."""
