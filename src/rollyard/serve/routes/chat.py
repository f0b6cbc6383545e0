"""The proxies, and an outside agent's own chat address."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Response

from rollyard.core.errors import Fault
from rollyard.core.model import Exchange
from rollyard.models.endpoints import Endpoint, endpoint_for
from rollyard.models.providers import PROVIDERS
from rollyard.models.settings import ModelSettings
from rollyard.serve.errors import ApiError
from rollyard.serve.policy_choice import no_provider_key
from rollyard.serve.proxy import messages_of, prepared
from rollyard.serve.routes.parameters import EnvName, RunId
from rollyard.serve.service import Served, Service
from rollyard.serve.sessions import ClientSession
from rollyard.util.json import JsonObject

Chat = Annotated[
    JsonObject, Body(description="A request for a chat completion, as OpenAI takes it.")
]

router = APIRouter(tags=["models"])


async def _chatting(
    env_id: str, service: Served, run_id: RunId = None
) -> AsyncIterator[ClientSession]:
    """Yield the session, which does not count as idle until the whole reply has been sent."""
    client_session = service.sessions.get(env_id, run_id)
    client_session.chats += 1
    try:
        yield client_session
    finally:
        client_session.chats -= 1
        client_session.touched = time.monotonic()


@router.post("/proxy/v1/chat/completions")
async def openai(body: Chat, service: Served, env_name: EnvName = None) -> Response:
    return await _proxy(service, "openai", body, env_name)


@router.post("/proxy/groq/v1/chat/completions")
async def groq(body: Chat, service: Served, env_name: EnvName = None) -> Response:
    return await _proxy(service, "groq", body, env_name)


@router.post("/sessions/{env_id}/v1/chat/completions")
async def recorded(
    client_session: Annotated[ClientSession, Depends(_chatting)], body: Chat, service: Served
) -> Response:
    """Goes unchanged to the session's model server, or else to OpenAI, and is kept."""
    messages_of(body)
    record = client_session.chat_recorder()
    try:
        to = client_session.model_server or _provider_endpoint("openai")
    except ApiError as api_error:
        record(Exchange(body, {}, 0.0, error=str(api_error)), Fault(api_error.code, str(api_error)))
        raise
    return await service.proxy.forward(to, body, record)


async def _proxy(service: Service, provider: str, body: JsonObject, name: str | None) -> Response:
    # Among several environments, no one's instructions can be assumed.
    briefing = (
        service.registry.find(name).briefing if name or len(service.registry.envs) == 1 else None
    )
    hint, replies = (briefing.instructions, briefing.replies) if briefing else ("", False)
    request = prepared(body, hint, replies=replies)
    return await service.proxy.forward(_provider_endpoint(provider), request)


def _provider_endpoint(provider: str) -> Endpoint:
    if not PROVIDERS[provider].key():
        raise no_provider_key(provider)
    return endpoint_for(ModelSettings.model_validate({"model": "any", "provider": provider}))
