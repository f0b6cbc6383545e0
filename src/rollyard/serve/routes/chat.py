"""The proxies, and an outside agent's own chat address."""

import time
from typing import Annotated

from fastapi import APIRouter, Body, Response

from rollyard.chat.endpoints import PROVIDERS, Endpoint, endpoint_for
from rollyard.chat.settings import ModelSettings
from rollyard.core.json import JsonObject
from rollyard.serve.models import no_provider_key
from rollyard.serve.proxy import prepared
from rollyard.serve.routes.parameters import EnvName, RunId
from rollyard.serve.service import Served, Service

Chat = Annotated[
    JsonObject, Body(description="A request for a chat completion, as OpenAI takes it.")
]

router = APIRouter(tags=["models"])


@router.post("/proxy/v1/chat/completions")
async def openai(body: Chat, service: Served, env_name: EnvName = None) -> Response:
    return await _proxy(service, "openai", body, env_name)


@router.post("/proxy/groq/v1/chat/completions")
async def groq(body: Chat, service: Served, env_name: EnvName = None) -> Response:
    return await _proxy(service, "groq", body, env_name)


@router.post("/sessions/{env_id}/v1/chat/completions")
async def recorded(env_id: str, body: Chat, service: Served, run_id: RunId = None) -> Response:
    """Goes to the session's model server, or else to OpenAI, and is kept with its episode."""
    live = service.sessions.get(env_id, run_id)
    request = prepared(body, replies=live.briefing.replies)
    live.chats += 1
    try:
        return await service.proxy.forward(live.model_server or _at("openai"), request, live.record)
    finally:
        live.chats -= 1
        live.touched = time.monotonic()


async def _proxy(service: Service, provider: str, body: JsonObject, name: str | None) -> Response:
    # Among several environments, no one's instructions can be assumed.
    briefing = service.offers.find(name).briefing if name or len(service.offers.envs) == 1 else None
    hint, replies = (briefing.instructions, briefing.replies) if briefing else ("", False)
    request = prepared(body, hint, replies=replies)
    return await service.proxy.forward(_at(provider), request)


def _at(provider: str) -> Endpoint:
    if not PROVIDERS[provider].key():
        raise no_provider_key(provider)
    return endpoint_for(ModelSettings.model_validate({"model": "any", "provider": provider}))
