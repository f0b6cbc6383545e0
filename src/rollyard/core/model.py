"""The model protocol: chat completions in OpenAI's shape, wherever the model runs."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from rollyard.util.json import JsonObject

Maker: TypeAlias = Literal["player", "environment", "judge"]

POLICY, JUDGE, RUBRIC_JUDGE = "policy", "judge", "rubric_judge"


@dataclass(slots=True)
class Exchange:
    """One request to a model and its reply, both exactly as they were.

    Token ids, where the model gives them, are in vLLM's places: `prompt_token_ids` in the
    response, and `token_ids` in its choice. `latency` is the seconds of the attempt that answered.
    `agent` names who made the call, and `maker` says what kind of party that is. `error` is set if
    the call failed.
    """

    request: JsonObject
    response: JsonObject
    latency: float
    attempts: int = 1
    agent: str = POLICY
    maker: Maker = "player"
    error: str | None = None

    @property
    def role(self) -> str:
        """The agent's name, made distinct from any that an environment gives its own models."""
        if self.maker == "judge":
            return RUBRIC_JUDGE
        taken = self.maker == "environment" and self.agent in (POLICY, RUBRIC_JUDGE)
        return f"environment_{self.agent}" if taken else self.agent

    @property
    def cut_off(self) -> bool:
        """Whether the reply stopped at its limit of tokens."""
        match self.response.get("choices"):
            case [{"finish_reason": "length"}, *_]:
                return True
        return False

    def tokens(self, kind: str, part: str | None = None) -> int:
        """Return the count of `prompt` or `completion` tokens, or 0 if the server gave none.

        `part` picks out the `cached` or the `reasoning` ones among them.
        """
        usage = self.response.get("usage")
        if part and isinstance(usage, dict):
            usage = usage.get(f"{kind}_tokens_details")
        count = usage.get(f"{part or kind}_tokens") if isinstance(usage, dict) else None
        return count if isinstance(count, int) else 0


class Model(Protocol):
    async def complete(self, request: JsonObject) -> Exchange:
        """Answer a request. Raises `Fault`, `FatalFault` or `ContextOverflow`."""

    async def close(self) -> None:
        """Let go of connections and threads. A later request opens them again."""
