"""The models that environments ask, each opened once and shared by the episodes of a process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollyard.core.ask import Ask
from rollyard.core.errors import ContextOverflow, Fault, UsageError
from rollyard.core.model import Exchange
from rollyard.models.calls import call_model
from rollyard.models.dialects.requests import request_for
from rollyard.models.endpoints import Flags
from rollyard.models.names import model_settings
from rollyard.models.replies import text_of
from rollyard.models.settings import ModelSettings
from rollyard.models.view import View
from rollyard.util.redaction import redact

if TYPE_CHECKING:
    from rollyard.models.client import ServerModel
    from rollyard.models.local.model import LocalModel

_WHICH_MODEL = ("provider", "api", "inference_url", "api_key", "headers", "extra_body")


class ModelPool:
    """The open models of one process, by their names and settings."""

    def __init__(self, given: Mapping[str, ModelSettings] = {}) -> None:
        """`given` has the models that a user chose, by role, in place of the environment's own."""
        self._given = given
        self._models: dict[str, tuple[ModelSettings, LocalModel | ServerModel]] = {}

    async def answer(self, ask: Ask, seed: int | None) -> Exchange:
        """Make the call. What goes wrong is the machinery's fault, and never the policy's."""
        try:
            with in_role(ask.role):
                settings, model = self._model_for(ask)
                request = request_for(settings, ask.messages, seed)
                exchange = await call_model(model, request, ask.role, "environment")
                view = View(exchange)
                if view.stop_reason == "overflow" and not ask.may_overflow:
                    raise ContextOverflow("its reply ran into the end of its context.")
                if view.stop_reason == "refusal" and not (ask.may_overflow or text_of(exchange)):
                    raise Fault("refusal", "its model refused to answer.")
                return exchange
        except ContextOverflow as overflow:
            said = f"too much for the {ask.role}: {overflow}"
            if not ask.may_overflow:
                raise Fault(f"{ask.role}_overflow", said) from None
        refusal = {"error": {"message": redact(said)}}
        return Exchange(request, refusal, 0.0, 1, ask.role, "environment", cost=0.0)

    async def close(self) -> None:
        models, self._models = self._models, {}
        for _, model in models.values():
            await model.close()

    def _model_for(self, ask: Ask) -> tuple[ModelSettings, "LocalModel | ServerModel"]:
        # Imported here, as aiohttp would add a fifth of a second to a run that asks no model.
        from rollyard.models.open import open_model

        given = {name: value for name, value in ask.settings.items() if value is not None}
        chosen = self._given.get(ask.role)
        if (key := repr((ask.role if chosen else None, ask.model, given))) not in self._models:
            if chosen:
                kept = {name: value for name, value in given.items() if name not in _WHICH_MODEL}
                settings = ModelSettings.model_validate(
                    kept | chosen.model_dump(exclude_unset=True)
                )
            else:
                settings = model_settings(ask.model, given)
            # An author asks for 0 to get steady answers, whichever model the user then names.
            optional = ["temperature"] if settings.temperature == 0 else []
            flags = Flags(f"the {ask.role}'s key")
            self._models[key] = settings, open_model(settings, flags, optional=optional)
        return self._models[key]


@contextmanager
def in_role(role: str) -> Iterator[None]:
    """Name the role in the errors that the block raises, for a model that is not the policy."""
    try:
        yield
    except Fault as fault:
        raise type(fault)(f"{role}_{fault.cause}", f"the {role} failed: {fault}") from None
    except UsageError as error:
        raise UsageError(f"for the {role}, {error}") from None
