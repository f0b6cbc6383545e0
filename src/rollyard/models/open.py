"""The one call that makes a model, for a policy, a judge or an environment."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from rollyard.models.client import ServerModel
from rollyard.models.endpoints import POLICY_FLAGS, Flags, endpoint_for
from rollyard.models.local.model import LocalModel
from rollyard.models.settings import ModelSettings
from rollyard.util.json import JsonObject

if TYPE_CHECKING:
    from aiohttp.abc import AbstractResolver

    from rollyard.models.local.loading import LoadedModel

_NOT_RECORDED = {"api_key", "headers", "inference_url", "request_timeout", "retries"}


def open_model(
    settings: ModelSettings,
    flags: Flags = POLICY_FLAGS,
    *,
    optional: Collection[str] = (),
    resolver: "AbstractResolver | None" = None,
    weights: "LoadedModel | None" = None,
) -> LocalModel | ServerModel:
    """Return the model that the settings name. It connects or loads when it is first used.

    `flags` are for its error messages. `optional` names the settings that the user did not choose,
    which are dropped if the server refuses them. `weights` stand in for loading a local model.
    """
    if settings.provider == "hf":
        return LocalModel(settings, weights)
    endpoint = endpoint_for(settings, flags)
    return ServerModel(settings, endpoint, optional=optional, resolver=resolver)


def recorded_settings(settings: ModelSettings, model: LocalModel | ServerModel) -> JsonObject:
    """Return the settings that shape a model's replies, as a run records them, with no key."""
    shown = settings.model_dump(mode="json", exclude=_NOT_RECORDED, exclude_defaults=True)
    if isinstance(model, ServerModel):
        shown["inference_url"] = model.endpoint.speaking(model.dialect({})).shown
    return shown
