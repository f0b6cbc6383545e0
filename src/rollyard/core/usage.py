"""What an episode asked of models: pooled, and for each role."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields

from rollyard.core.model import JUDGE, RUBRIC_JUDGE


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

    Cached tokens are a part of the input, and reasoning tokens a part of the output.
    """

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cut_off: int = 0

    def add(self, other: "RoleUsage") -> None:
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_COUNTS = [each.name for each in fields(RoleUsage)]


def role_names(roles: Collection[str]) -> dict[str, str]:
    """Return each role by the name that users know it by in a run that has these roles.

    A rubric's judge is plain `judge`, unless the environment has a judge of its own.
    """
    short = {} if JUDGE in roles else {RUBRIC_JUDGE: JUDGE}
    return {short.get(role, role): role for role in roles}
