"""The ways in which a server departs from its dialect, and learning them from its refusals."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from rollyard.core.model import Dialect

_NEEDS_REASONING = re.compile(
    r"reasoning_content.{0,80}(passed back|missing)|missing.{0,9}reasoning_c", re.I
)
_USER_AFTER_TOOL = re.compile(r"role .?user.? after role .?tool", re.I)
_BOUND_THINKING = re.compile(r"bound to a different conversation|block_binding|thinking-binding")
_NEEDS_RESPONSES = re.compile(
    r"tools with reasoning_effort are not supported|only .{0,30}v1/responses", re.I
)
_PLAIN_WORDS = ("store", "include", "stream")
"""Fields whose names may well stand in a message that is about something else."""


@dataclass(frozen=True, slots=True)
class Quirks:
    """What a server needs done to a request."""

    dropped: frozenset[str] = frozenset()
    """The fields to leave out. Only those that rollyard added are ever among them."""
    random_seed: bool = False
    """The seed goes under that name."""
    reasoning_everywhere: bool = False
    """Each of the assistant's messages has a `reasoning_content`, if only an empty one."""
    no_user_after_tool: bool = False
    """The assistant must speak between a call's result and its pictures."""
    no_edited_thinking: bool = False
    """Signed thinking is left out once the messages before it have changed."""
    needs_responses: bool = False
    max_tokens: int = 0
    """If not 0, it takes the place of the limit that Messages requires. It is for one request."""

    def __or__(self, other: "Quirks") -> "Quirks":
        return Quirks(*(getattr(self, name) | getattr(other, name) for name in self.__slots__))

    def after(self, refusal: str, dialect: Dialect, optional: Collection[str]) -> "Quirks":
        """Return the quirks that would avoid a refusal, which are these if its words show none.

        `optional` names the fields of the refused request that may be left out.
        """
        if dialect == "chat" and _NEEDS_RESPONSES.search(refusal):
            return replace(self, needs_responses=True)
        if dialect == "chat" and _NEEDS_REASONING.search(refusal):
            return replace(self, reasoning_everywhere=True)
        if dialect == "chat" and _USER_AFTER_TOOL.search(refusal):
            return replace(self, no_user_after_tool=True)
        if dialect == "messages" and _BOUND_THINKING.search(refusal):
            return replace(self, no_edited_thinking=True)
        named = {name for name in optional if re.search(_mention(name), refusal, re.I)}
        return replace(self, dropped=self.dropped | named)


def _mention(name: str) -> str:
    return rf"['\"`]{name}['\"`]|\b{name}:|: {name}\b" if name in _PLAIN_WORDS else rf"\b{name}\b"
