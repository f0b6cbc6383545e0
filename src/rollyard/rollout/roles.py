"""Giving out an environment's roles: a policy for each seat, and a model for each `Ask`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.policy import Policy
from rollyard.models.settings import ModelSettings
from rollyard.rollout.multi_agent_session import Seating
from rollyard.util.json import JsonObject


@dataclass(frozen=True)
class Roles:
    """Who has each role but the run's own. `asked` are the models that answer an `Ask`."""

    seating: Seating | None = None
    asked: Mapping[str, ModelSettings] = field(default_factory=dict)
    described: Mapping[str, JsonObject] = field(default_factory=dict)
    """All of them, as a run records them."""

    @staticmethod
    def of(
        env: str, agents: Sequence[str], policy: Policy | None, given: Mapping[str, Policy]
    ) -> "Roles":
        """Seat the `given` policies, and `policy` everywhere else. Its first seat is the run's.

        With no `policy`, exactly one seat must be left, for a server's callers.
        """
        asked = {
            role: _model_of(env, role, given[role], agents) for role in given if role not in agents
        }
        free = [each for each in agents if each not in given]
        if agents and policy is None and len(free) != 1:
            raise UsageError(
                f"{env} has the seats {', '.join(agents)}, and callers play one of them. Fill each "
                f"of the others, as in --role {agents[-1]}=random."
            )
        own = next(iter(free or agents), None)
        others = {each: cast(Policy, given.get(each, policy)) for each in agents if each != own}
        playing = others | {role: given[role] for role in asked}
        described = {role: {"policy": p.name, **p.settings()} for role, p in playing.items()}
        return Roles(Seating(own, others, policy is None) if own else None, asked, described)

    @property
    def policies(self) -> list[Policy]:
        """Those of the other seats, each once."""
        seated = self.seating.others.values() if self.seating else ()
        return [*{id(each): each for each in seated}.values()]


def _model_of(env: str, role: str, policy: Policy, agents: Sequence[str]) -> ModelSettings:
    """Return the model for a role that is no seat. Only playing shows whether it is ever asked."""
    settings, hint = getattr(policy, "model_settings", None), did_you_mean(role, agents)
    if isinstance(settings, ModelSettings) and not hint:
        return settings
    seats = f"Its seats: {', '.join(agents)}." if agents else "It has only one."
    raise UsageError(
        f"{env} has no seat '{role}'.{hint} {seats} "
        "A role that it asks takes only a language model."
    )
