"""Finding a policy by its name on the command line."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import TypeAlias

from rollyard.core.builtins import BUILTINS
from rollyard.core.env import Env
from rollyard.core.errors import UsageError, did_you_mean, needing
from rollyard.core.policy import Policy
from rollyard.core.record import Episode
from rollyard.core.spec import EnvSpec
from rollyard.core.tools import players_of
from rollyard.models.names import model_settings, named_model
from rollyard.models.pool import in_role
from rollyard.models.providers import PREFIXES
from rollyard.models.settings import ModelSettings
from rollyard.policies.random import RandomPolicy
from rollyard.policies.replay import ReplayPolicy
from rollyard.policies.scripted import ScriptedPolicy

Role: TypeAlias = str | Policy | Mapping[str, object]
"""A policy, its name, or a table of its name as `policy` and a model's settings."""


def find_policy(
    name: str | None,
    env: EnvSpec,
    settings: Mapping[str, object],
    stored: Callable[[str], Episode] | None = None,
) -> Policy:
    """Return the policy of that name. With no name and no model, it is the random one.

    `settings` are a language model's. `stored` fetches an episode, for `replay:EPISODE`.
    """
    if model := named_model(name, settings):
        return _language_policy(model, lambda controller: find_policy(controller, env, {}))
    if stored and name and name.startswith("replay:") and not settings:
        return ReplayPolicy(stored(name.removeprefix("replay:")))
    players = players_of(env.cls)
    known = {each.lower(): each for each in ("random", *players)}
    if name and _is_checkpoint(name, players) and not settings:
        return network_policy(name)
    if (chosen := known.get((name or "random").lower())) is None:
        others = [*(f"{each}:MODEL" for each in PREFIXES), "a checkpoint's path"]
        forms = ", ".join([*known.values(), *others])
        hint = did_you_mean(name or "", known.values())
        raise UsageError(f"no policy named '{name}' for {env.name}.{hint} Choose from: {forms}.")
    if settings:
        raise UsageError(
            f"the {chosen} policy is not a language model, so it takes no "
            f"{', '.join(settings)}. Leave that out, or name a model."
        )
    return ScriptedPolicy(chosen) if chosen in players else RandomPolicy()


def find_roles(given: Mapping[str, Role], env: EnvSpec) -> dict[str, Policy]:
    """Return the policy for each role that a user named."""
    return {role: _in_role(role, each, env) for role, each in given.items()}


def _in_role(role: str, given: Role, env: EnvSpec) -> Policy:
    if not isinstance(given, str | Policy | Mapping):
        raise UsageError(f"the role {role} is {given!r}. Give a policy's name, or its settings.")
    if not isinstance(given, Policy):
        settings = {"policy": given} if isinstance(given, str) else dict(given)
        if not (name := settings.pop("policy", None)) and not settings:
            raise UsageError(f"the role {role} has no policy. Write it as {role}=POLICY.")
        with in_role(role):
            given = find_policy(str(name) if name else None, env, settings)
    if hasattr(given, "model_settings"):
        given = copy(given)
        vars(given)["role"] = role
    return given


def network_policy(path: str) -> Policy:
    """Return the policy that plays a trained checkpoint."""
    with needing("train", "a checkpoint"):
        from rollyard.policies.network.policy import NetworkPolicy
    return NetworkPolicy(path)


def spec_for(
    env: str | type[Env],
    options: Mapping[str, object],
    split: str | None,
    policy: object,
    roles: Mapping[str, Role] = {},
) -> EnvSpec:
    """Return the environment as this policy should play it.

    A checkpoint brings the options that shaped its observations, unless others are given.
    """
    spec = EnvSpec.of(env, options, split)
    if spec.address in (each.name for each in BUILTINS):
        # A built-in one asks a role only if its option of that name is a model's name.
        asked = {
            role: given if isinstance(given, str) and ":" in given else f"role:{role}"
            for role, given in roles.items()
            if role in spec.options
        }
        spec = EnvSpec.of(env, asked | dict(options), split) if asked else spec
    if not (isinstance(policy, str) and _is_checkpoint(policy, players_of(spec.cls))):
        return spec
    from rollyard.policies.network.checkpoint import Checkpoint

    made = Checkpoint.find(policy).manifest
    return EnvSpec.of(env, made.options | dict(options), split) if made.is_for(spec.name) else spec


def _is_checkpoint(name: str, players: Iterable[str] = ()) -> bool:
    """Return whether a name is a checkpoint's path. A policy's name wins over a folder's."""
    if name.lower() in map(str.lower, ("random", *players)):
        return False
    looks = os.sep in name or os.path.exists(name)  # noqa: PTH110  (any text, however long)
    return looks and name.partition(":")[0].lower() not in (*PREFIXES, "replay")


def language_model(model: str, **settings: object) -> Policy:
    """Return a policy for `PROVIDER:MODEL`, `hf:MODEL`, or a model at `inference_url`."""
    return _language_policy(model_settings(model, settings), _unchecked)


def _unchecked(name: str) -> Policy:
    """Return the policy of that name, and take an unknown one for a scripted player's."""
    if _is_checkpoint(name):
        return network_policy(name)
    return RandomPolicy() if name.lower() == "random" else ScriptedPolicy(name)


def _language_policy(settings: ModelSettings, find_controller: Callable[[str], Policy]) -> Policy:
    # Imported here, as aiohttp would add a fifth of a second to every other policy's start.
    from rollyard.policies.language import LanguagePolicy
    from rollyard.policies.steered import SteeredPolicy

    policy = LanguagePolicy(settings)
    return SteeredPolicy(policy, find_controller(settings.steer)) if settings.steer else policy
