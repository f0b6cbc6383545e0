"""What an episode asked of models: pooled, and for each role."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rollyard.core.model import JUDGE, RUBRIC_JUDGE
from rollyard.util.json import JsonObject


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


@dataclass(slots=True)
class Usage:
    """The calls of the policy and of the environment's models, pooled. A rubric's are left out.

    `latencies` has the seconds of each call.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    retries: int = 0
    latencies: list[float] = field(default_factory=list)


@dataclass(slots=True)
class RoleUsage:
    """The calls of one role. `cut_off` counts the replies that stopped at their limit of tokens.

    Cached tokens are a part of the input, and reasoning tokens a part of the output. `unmetered`
    counts the calls whose server gave no usage. `dollars` is the cost of the `priced` calls.
    """

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cut_off: int = 0
    unmetered: int = 0
    priced: int = 0
    dollars: float = 0.0

    @property
    def cost(self) -> float | None:
        """What all the calls cost, or None if that of any is not known."""
        return round(self.dollars, 12) if self.priced == self.calls else None

    def add(self, other: "RoleUsage") -> None:
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.output_tokens += other.output_tokens
        self.reasoning_tokens += other.reasoning_tokens
        self.cut_off += other.cut_off
        self.unmetered += other.unmetered
        self.priced += other.priced
        self.dollars += other.dollars

    def to_json(self) -> JsonObject:
        """Return the calls, tokens and cost. What is not known is None, and never 0."""
        tokens = {name: None if self.unmetered else getattr(self, name) for name in _TOKENS}
        return {"calls": self.calls, **tokens, "cost": self.cost}


_TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")


def total_cost(roles: Iterable[RoleUsage]) -> float | None:
    """Return what the roles' calls cost together, or None if that of any is not known."""
    costs = [each.cost for each in roles]
    return None if None in costs else round(sum(filter(None, costs), 0.0), 12)


def role_names(roles: Collection[str]) -> dict[str, str]:
    """Return each role by the name that users know it by in a run that has these roles.

    A rubric's judge is plain `judge`, unless the environment has a judge of its own.
    """
    short = {} if JUDGE in roles else {RUBRIC_JUDGE: JUDGE}
    return {short.get(role, role): role for role in roles}
