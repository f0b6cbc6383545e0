"""Reading a model's name, such as `openai:MODEL`, together with its settings."""

from collections.abc import Mapping

from pydantic import ValidationError

from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.models.providers import FIRST_PROVIDERS, PREFIXES
from rollyard.models.settings import ModelSettings


def named_model(
    name: str | None, settings: Mapping[str, object], *, any_name: bool = False
) -> ModelSettings | None:
    """Return the model that a policy's name and settings ask for, if any.

    With `any_name`, a name may stand beside a model: another's task app has policies of its own.
    """
    provider, _, model = (name or "").partition(":")
    if provider.lower() in PREFIXES:
        named = {"provider": provider.lower()} | ({"model": model} if model else {})
        if settings.get("inference_url") and provider.lower() not in (*FIRST_PROVIDERS, "hf"):
            named = {"model": name or ""} if model else named
        for key, value in named.items():
            if settings.get(key, value) != value:
                raise UsageError(f"the policy {name} and {key} '{settings[key]}' differ. Give one.")
        return _checked({**settings, **named})
    return _checked(settings) if settings and (name is None or any_name) else None


def model_settings(model: str, settings: Mapping[str, object]) -> ModelSettings:
    """Return the settings of a model that is named with or without a provider's prefix."""
    return named_model(model, settings) or _checked({**settings, "model": model})


def _checked(given: Mapping[str, object]) -> ModelSettings:
    if unknown := given.keys() - ModelSettings.model_fields.keys():
        key = next(iter(unknown))
        hint = did_you_mean(key, ModelSettings.model_fields)
        raise UsageError(f"a language model has no setting '{key}'.{hint}")
    if "model" not in given:
        raise UsageError("no model is named. Give --model NAME, or --policy openai:NAME.")
    try:
        return ModelSettings.model_validate(given)
    except ValidationError as error:
        raise UsageError(f"bad model setting: {complaints(error)}.") from None
