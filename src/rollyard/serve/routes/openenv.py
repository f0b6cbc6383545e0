"""OpenEnv: its websocket, with one socket for each session, and its HTTP routes."""

import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from rollyard.core.env import summary_of
from rollyard.core.errors import RollyardError
from rollyard.serve import openenv
from rollyard.serve.bodies import parse
from rollyard.serve.errors import ApiError
from rollyard.serve.responses import Json, dumps
from rollyard.serve.routes.parameters import EnvName, RunId
from rollyard.serve.service import Served, Service
from rollyard.serve.sessions import ClientSession
from rollyard.taskapp.messages import Message, Name
from rollyard.util.json import JsonObject

router = APIRouter(tags=["OpenEnv"])


class Named(Message):
    episode_id: Name | None = None
    """By default, that of the latest `/reset`."""


class Action(Named):
    action: JsonObject


@router.websocket("/ws")
@router.websocket("/env/{env_name}/ws")
async def socket(
    websocket: WebSocket,
    service: Served,
    env_name: str | None = None,
    session_id: str | None = None,
    run_id: RunId = None,
) -> None:
    """With `session_id`, it joins a session that is open, and leaves it open."""
    with suppress(WebSocketDisconnect):
        await websocket.accept()
        try:
            client_session = _session(service, env_name, session_id, run_id)
        except ApiError as api_error:
            await websocket.send_text(_error_text(service, api_error))
        else:
            ending = "abandoned"
            try:
                if await _converse(websocket, service, client_session):
                    ending = "player_stopped"
            finally:
                if not session_id:
                    await service.sessions.close(client_session, ending)
        with suppress(RuntimeError):  # A server that is stopping has closed it already.
            await websocket.close()


def _session(
    service: Service, env_name: str | None, session_id: str | None, run_id: str | None
) -> ClientSession:
    env = service.registry.find(env_name, or_first=True)
    if not session_id:
        return service.sessions.open(env, run_id, syncs=False)
    if (client_session := service.sessions.get(session_id, run_id)).has_socket:
        raise ApiError(409, "session_in_use", "this session has a websocket. Close that one first.")
    return client_session


async def _converse(websocket: WebSocket, service: Service, client_session: ClientSession) -> bool:
    """Answer the socket's messages, and return whether its caller asked to close."""
    before, client_session.has_socket = client_session.on_expiry, True
    try:
        async with service.cut_off() as cut:
            client_session.on_expiry = cut
            while await _exchange(websocket, service, client_session):
                pass
            return True
    finally:
        client_session.on_expiry, client_session.has_socket = before, False
    return False


async def _exchange(websocket: WebSocket, service: Service, client_session: ClientSession) -> bool:
    """Answer one message, and return whether the conversation goes on."""
    received = await websocket.receive()
    if received["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    client_session.touched = time.monotonic()
    try:
        message = parse(
            received.get("bytes") or (received.get("text") or "").encode(), service.limits
        )
        if (answer := await openenv.answer(service, client_session, message)) is None:
            return False
        text = dumps(answer).decode()
    except (RollyardError, ValidationError) as error:
        text = _error_text(service, ApiError.of(error))
    await websocket.send({"type": "websocket.send", "text": text})
    return True


def _error_text(service: Service, api_error: ApiError) -> str:
    return dumps(openenv.error_message(api_error, service.keys.redact(str(api_error)))).decode()


@router.get("/schema")
async def schema(service: Served, env_name: EnvName = None) -> Json:
    return Json(openenv.schema(service.registry.find(env_name, or_first=True).briefing))


@router.get("/metadata")
async def metadata(service: Served, env_name: EnvName = None) -> Json:
    env = service.registry.find(env_name, or_first=True)
    about = {"name": env.spec.name, "description": summary_of(env.spec.cls)}
    return Json(
        about | {"readme_content": env.briefing.instructions, "version": str(env.spec.cls.version)}
    )


@router.post("/reset")
async def reset(body: Annotated[JsonObject, Body()], service: Served, run_id: RunId = None) -> Json:
    """Start an episode in the session `episode_id`; or in a new one, whose id comes back."""
    name = Named.model_validate(body).episode_id
    client_session = service.sessions.open(
        service.registry.find(None, or_first=True), run_id, name=name
    )
    client_session.unclaimed = name is None
    try:
        started = await openenv.reset(service, client_session, body)
    finally:
        if client_session.result is None:
            service.sessions.close(client_session, "abandoned")
    service.latest_reset = client_session.id
    return Json(started)


@router.post("/step")
async def step(body: Action, service: Served, run_id: RunId = None) -> Json:
    client_session = service.sessions.get(body.episode_id or service.latest_reset, run_id)
    client_session.unclaimed &= body.episode_id is None
    return Json(await openenv.step(client_session, body.action))


@router.get("/state")
async def state(service: Served, episode_id: str | None = None, run_id: RunId = None) -> Json:
    if not (session_id := episode_id or service.latest_reset):
        return Json({"episode_id": None, "step_count": 0})
    return Json(openenv.state(service.sessions.get(session_id, run_id)))
