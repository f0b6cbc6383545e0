"""Finding a policy by its name on the command line."""

import os
from collections.abc import Callable, Iterable, Mapping

from pydantic import ValidationError

from rollyard.core.env import Env
from rollyard.core.errors import UsageError, complaints, did_you_mean, needing
from rollyard.core.policy import Policy
from rollyard.core.record import Episode
from rollyard.core.spec import EnvSpec
from rollyard.core.tools import players_of
from rollyard.models.settings import ModelSettings
from rollyard.policies.random import RandomPolicy
from rollyard.policies.replay import ReplayPolicy
from rollyard.policies.scripted import ScriptedPolicy

PROVIDERS = ("openai", "groq", "hf")


def find_policy(
    name: str | None,
    env: EnvSpec,
    settings: Mapping[str, object],
    stored: Callable[[str], Episode] | None = None,
) -> Policy:
    """`settings` are a language model's. With no name and no model, the policy is random."""
    if model := named_model(name, settings):
        return _language_policy(model, lambda body: find_policy(body, env, {}))
    if stored and name and name.startswith("replay:") and not settings:
        return ReplayPolicy(stored(name.removeprefix("replay:")))
    players = players_of(env.cls)
    known = {each.lower(): each for each in ("random", *players)}
    if name and _is_checkpoint(name, players) and not settings:
        return network_policy(name)
    if (chosen := known.get((name or "random").lower())) is None:
        others = [*(f"{each}:MODEL" for each in PROVIDERS), "a checkpoint's path"]
        forms = ", ".join([*known.values(), *others])
        hint = did_you_mean(name or "", known.values())
        raise UsageError(f"no policy named '{name}' for {env.name}.{hint} Choose from: {forms}.")
    if settings:
        raise UsageError(
            f"the {chosen} policy is not a language model, so it takes no "
            f"{', '.join(settings)}. Leave that out, or name a model."
        )
    return ScriptedPolicy(chosen) if chosen in players else RandomPolicy()


def network_policy(path: str) -> Policy:
    with needing("train", "a checkpoint"):
        from rollyard.policies.network.policy import NetworkPolicy
    return NetworkPolicy(path)


def spec_for(
    env: str | type[Env], options: Mapping[str, object], split: str | None, policy: object
) -> EnvSpec:
    """A checkpoint brings the options that shaped its observations, unless others are given."""
    spec = EnvSpec.of(env, options, split)
    if not (isinstance(policy, str) and _is_checkpoint(policy, players_of(spec.cls))):
        return spec
    from rollyard.policies.network.checkpoint import Checkpoint

    made = Checkpoint.find(policy).manifest
    return EnvSpec.of(env, made.options | dict(options), split) if made.env == spec.name else spec


def _is_checkpoint(name: str, players: Iterable[str] = ()) -> bool:
    """A policy's name wins over a folder of that name."""
    if name.lower() in map(str.lower, ("random", *players)):
        return False
    looks = os.sep in name or os.path.exists(name)  # noqa: PTH110  (any text, however long)
    return looks and name.partition(":")[0].lower() not in (*PROVIDERS, "replay")


def named_model(
    name: str | None, settings: Mapping[str, object], *, any_name: bool = False
) -> ModelSettings | None:
    """The model that a policy's name and settings ask for, if any.

    With `any_name`, a name may stand beside a model: another's task app has policies of its own.
    """
    provider, _, model = (name or "").partition(":")
    if provider.lower() in PROVIDERS:
        named = {"provider": provider.lower()} | ({"model": model} if model else {})
        for key, value in named.items():
            if settings.get(key, value) != value:
                raise UsageError(f"the policy {name} and {key} '{settings[key]}' differ. Give one.")
        return _checked({**settings, **named})
    return _checked(settings) if settings and (name is None or any_name) else None


def language_model(model: str, **settings: object) -> Policy:
    """A policy for `openai:MODEL`, `groq:MODEL`, `hf:MODEL`, or a model at `inference_url`."""
    return _language_policy(model_settings(model, settings), _unchecked)


def model_settings(model: str, settings: Mapping[str, object]) -> ModelSettings:
    return named_model(model, settings) or _checked({**settings, "model": model})


def _checked(given: Mapping[str, object]) -> ModelSettings:
    for key in given.keys() - ModelSettings.model_fields.keys():
        hint = did_you_mean(key, ModelSettings.model_fields)
        raise UsageError(f"a language model has no setting '{key}'.{hint}")
    if "model" not in given:
        raise UsageError("no model is named. Give --model NAME, or --policy openai:NAME.")
    try:
        return ModelSettings.model_validate(given)
    except ValidationError as error:
        raise UsageError(f"bad model setting: {complaints(error)}.") from None


def _unchecked(name: str) -> Policy:
    """With no environment at hand, a name that is no other policy's is taken for its player's."""
    if _is_checkpoint(name):
        return network_policy(name)
    return RandomPolicy() if name.lower() == "random" else ScriptedPolicy(name)


def _language_policy(settings: ModelSettings, find_body: Callable[[str], Policy]) -> Policy:
    # Imported here, as aiohttp would add a fifth of a second to every other policy's start.
    from rollyard.policies.language import LanguagePolicy
    from rollyard.policies.steered import SteeredPolicy

    policy = LanguagePolicy(settings)
    return SteeredPolicy(policy, find_body(settings.steer)) if settings.steer else policy
