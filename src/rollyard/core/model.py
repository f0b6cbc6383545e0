"""The model protocol: chat completions in OpenAI's shape, wherever the model runs."""

from dataclasses import dataclass
from typing import Protocol

from rollyard.core.json import JsonObject


@dataclass(slots=True)
class Exchange:
    """One request to a model and its reply, both exactly as they were.

    Token ids, where the model gives them, are in vLLM's places: `prompt_token_ids` in the
    response, and `token_ids` in its choice. `latency` is the seconds of the attempt that answered.
    """

    request: JsonObject
    response: JsonObject
    latency: float
    attempts: int = 1
    agent: str = "policy"

    def tokens(self, kind: str) -> int:
        """The count of `prompt` or `completion` tokens, or 0 if the server gave none."""
        usage = self.response.get("usage")
        count = usage.get(f"{kind}_tokens") if isinstance(usage, dict) else None
        return count if isinstance(count, int) else 0


class Model(Protocol):
    async def complete(self, request: JsonObject) -> Exchange:
        """Answer a request. Raises `Fault`, `FatalFault` or `ContextOverflow`."""

    async def close(self) -> None:
        """Let go of connections and threads. A later request opens them again."""
