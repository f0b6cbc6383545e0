"""The proxies, and an outside agent's own model gateway."""

import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Request, Response

from rollyard.core.errors import Fault
from rollyard.core.model import POLICY, Dialect, Exchange
from rollyard.models.endpoints import Endpoint, endpoint_for
from rollyard.models.gateway.gateway import BAD_ROLE, ROLE_HEADER, is_role
from rollyard.models.gateway.replies import estimated_tokens
from rollyard.models.providers import PROVIDERS
from rollyard.models.settings import ModelSettings
from rollyard.serve.errors import ApiError
from rollyard.serve.gateway import SessionGateway
from rollyard.serve.policy_choice import no_provider_key
from rollyard.serve.proxy import messages_of, prepared
from rollyard.serve.responses import Json, dumps
from rollyard.serve.routes.parameters import EnvName, RunId
from rollyard.serve.service import Served, Service
from rollyard.serve.sessions import ClientSession
from rollyard.util.json import JsonObject

Chat = Annotated[
    JsonObject, Body(description="A request for a chat completion, as OpenAI takes it.")
]
Call = Annotated[JsonObject, Body(description="A request, as that API takes it.")]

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


Chatting = Annotated[ClientSession, Depends(_chatting)]


@router.post("/sessions/{env_id}/v1/chat/completions")
async def recorded(
    client_session: Chatting, body: Chat, request: Request, service: Served
) -> Response:
    """Goes to the session's model server, or else to OpenAI, and is kept."""
    messages_of(body)
    return await _recorded(service, client_session, "chat", body, request)


@router.post("/sessions/{env_id}/v1/responses")
async def responses(
    client_session: Chatting, body: Call, request: Request, service: Served
) -> Response:
    """The same, in OpenAI's Responses API."""
    return await _recorded(service, client_session, "responses", body, request)


@router.post("/sessions/{env_id}/v1/messages")
async def messages(
    client_session: Chatting, body: Call, request: Request, service: Served
) -> Response:
    """The same, in Anthropic's Messages API."""
    return await _recorded(service, client_session, "messages", body, request)


@router.post("/sessions/{env_id}/v1/messages/count_tokens")
async def count_tokens(client_session: Chatting, body: Call) -> Json:
    """An estimate, which no model is asked for."""
    return Json({"input_tokens": estimated_tokens(dumps(body))})


async def _recorded(
    service: Service,
    client_session: ClientSession,
    dialect: Dialect,
    body: JsonObject,
    request: Request,
) -> Response:
    if not is_role(agent := request.headers.get(ROLE_HEADER, POLICY)):
        raise ApiError(422, "invalid_request", BAD_ROLE)
    try:
        gateway = client_session.gateway or SessionGateway(_provider_endpoint("openai"))
    except ApiError as api_error:
        if dialect == "chat":
            failed = Exchange(body, {}, 0.0, error=str(api_error))
            client_session.chat_recorder(agent)(failed, Fault(api_error.code, str(api_error)))
        raise
    client_session.gateway = gateway
    recorder = partial(client_session.chat_recorder, agent)
    return await gateway.forward(service.proxy, dialect, body, request.headers, recorder)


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
