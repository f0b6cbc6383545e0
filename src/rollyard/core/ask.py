"""An environment's own use of a model, such as an opponent or a judge."""

from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from rollyard.core.errors import UsageError
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class Ask:
    """A request to a model. A method yields it, or awaits it, and gets the text of the reply.

    The episode loop makes the call and records it under `role`; a replay feeds it back. `model`
    and `settings` are as for `language_model`, and a setting that is None is left out.
    """

    role: str
    model: str
    messages: list[JsonObject]
    settings: JsonObject = field(default_factory=dict)
    may_overflow: bool = False
    """If so, messages that are too long for the model get an empty reply, and are no fault.

    Set it if they hold the policy's text, or a policy could pad its way out of a loss.
    """

    def __hash__(self) -> int:
        return id(self)  # For `asyncio.gather`, which must make a call for each of two alike.

    def __await__(self) -> Generator[Any, None, str]:
        if (answerer := ANSWERER.get(None)) is None:
            raise UsageError("an Ask is answered only in an episode. Use `evaluate` or `check`.")
        return answerer(self).__await__()


Answerer: TypeAlias = Callable[[Ask], Awaitable[str]]

ANSWERER: ContextVar[Answerer] = ContextVar("answerer")
"""Set by the episode loop while it runs an author's async method."""
