"""The models that environments ask, each opened once and shared by the episodes of a process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollyard.core.ask import Ask
from rollyard.core.errors import ContextOverflow, Fault, UsageError
from rollyard.core.model import Exchange
from rollyard.util.redaction import redact

if TYPE_CHECKING:
    from rollyard.policies.language import LanguagePolicy


class ModelPool:
    def __init__(self) -> None:
        self._models: dict[str, tuple[LanguagePolicy, asyncio.Task[None]]] = {}

    async def answer(self, ask: Ask, seed: int | None) -> Exchange:
        """Make the call. What goes wrong is the machinery's fault, and never the policy's."""
        from rollyard.models.dialects.requests import request_fields

        try:
            with in_role(ask.role):
                policy = await self._opened(ask)
                fields = request_fields(policy.model_settings)
                if seed is not None and "seed" not in policy.model_settings.extra_body:
                    fields["seed"] = seed
                request = fields | {"messages": ask.messages}
                exchange = await policy.model.complete(request)
        except ContextOverflow as overflow:
            said = f"too much for the {ask.role}: {overflow}"
            if not ask.may_overflow:
                raise Fault(f"{ask.role}_overflow", said) from None
            exchange = Exchange(request, {"error": {"message": redact(said)}}, 0.0)
        exchange.agent, exchange.maker = ask.role, "environment"
        return exchange

    async def close(self) -> None:
        models, self._models = self._models, {}
        for policy, opening in models.values():
            opening.cancel()
            await policy.close()

    async def _opened(self, ask: Ask) -> "LanguagePolicy":
        from rollyard.policies.find import model_settings
        from rollyard.policies.language import LanguagePolicy

        given = {name: value for name, value in ask.settings.items() if value is not None}
        if (key := repr((ask.model, given))) not in self._models:
            policy = LanguagePolicy(
                model_settings(ask.model, given), key_source=f"the {ask.role}'s key"
            )
            self._models[key] = policy, asyncio.create_task(policy.open())
        policy, opening = self._models[key]
        await asyncio.shield(opening)
        return policy


@contextmanager
def in_role(role: str) -> Iterator[None]:
    """Around a model that is not the policy, so that its errors say whose they are."""
    try:
        yield
    except Fault as fault:
        raise type(fault)(f"{role}_{fault.cause}", f"the {role} failed: {fault}") from None
    except UsageError as error:
        raise UsageError(f"for the {role}, {error}") from None


def text_of(exchange: Exchange) -> str:
    from rollyard.models.replies import read_reply

    return read_reply(exchange.response, {}, replies=True).text
