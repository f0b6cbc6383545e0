"""MCP over streamable HTTP. Each answer is plain JSON, as the server never speaks first."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response

from rollyard.serve import mcp, mcp_handles, openenv_tools
from rollyard.mcp.jsonrpc import INVALID_REQUEST, NO_METHOD, failure
from rollyard.mcp.versions import STATELESS, WITH_SESSIONS, is_stateless, refusal_of
from rollyard.serve.responses import Json
from rollyard.serve.routes.parameters import EnvName, RunId
from rollyard.serve.service import Served
from rollyard.util.json import JsonObject

Message = Annotated[JsonObject | list[JsonObject], Body(description="A JSON-RPC message or batch.")]
Version = Annotated[str, Header(alias="MCP-Protocol-Version")]
SessionId = Annotated[str, Header(alias="Mcp-Session-Id")]
Stateless = Annotated[bool, Query(description=f"Offer {STATELESS} to a client that asks.")]

_USE_SESSIONS = f"send initialize; or, to discover {STATELESS}, add ?stateless=true to the address."

router = APIRouter(tags=["MCP"])


@router.post("/mcp")
async def message(
    body: Message,
    request: Request,
    service: Served,
    session_id: SessionId = "",
    version: Version = "",
    env_name: EnvName = None,
    stateless: Stateless = False,
    run_id: RunId = None,
) -> Response:
    """`initialize` opens a session, with an environment, its tools, and `reset`."""
    if isinstance(body, dict) and is_stateless(body, version):
        if body.get("method") == "server/discover" and not stateless:
            # A client that was offered it would give up its session, and then pass no `env_id`.
            return _invalid_request(body, _USE_SESSIONS)
        if early := _before_stateless(body, request):
            return early
        env = service.registry.find(env_name, or_first=True)
        return _sent_stateless(await mcp_handles.answer(service, env, run_id, body))
    if api_error := _wrong_version(body, version):
        return api_error
    if _opens(body):
        client_session = service.sessions.open(
            service.registry.find(env_name, or_first=True), run_id
        )
        client_session.on_expiry = lambda: None  # It is in use between episodes too.
    elif session_id:
        client_session = service.sessions.get(session_id, run_id)
    elif isinstance(body, dict) and openenv_tools.is_meant(body):
        return Json(await openenv_tools.answer(service, env_name, run_id, body))
    else:
        return _invalid_request(body, "send initialize first, and then its Mcp-Session-Id.")
    return _sent(
        await mcp.answer(service, client_session, body), {"Mcp-Session-Id": client_session.id}
    )


@router.post("/env/{name}/mcp")
async def message_for(
    name: str,
    body: Message,
    request: Request,
    service: Served,
    session_id: SessionId = "",
    version: Version = "",
    stateless: Stateless = False,
    run_id: RunId = None,
) -> Response:
    """The same as `/mcp?env_name=NAME`."""
    return await message(body, request, service, session_id, version, name, stateless, run_id)


@router.delete("/mcp")
@router.delete("/env/{name}/mcp", include_in_schema=False)
async def leave(service: Served, session_id: SessionId, run_id: RunId = None) -> Json:
    await service.sessions.close(service.sessions.get(session_id, run_id), "player_stopped")
    return Json({"ok": True})


@router.post("/sessions/{env_id}/mcp")
async def outside(
    env_id: str,
    body: Message,
    request: Request,
    service: Served,
    version: Version = "",
    run_id: RunId = None,
) -> Response:
    """The tools of a session that `initialize` opened."""
    client_session = service.sessions.get(env_id, run_id)
    if isinstance(body, dict) and is_stateless(body, version):
        if early := _before_stateless(body, request):
            return early
        return _sent_stateless(await mcp.respond(service, client_session, body, resets=False))
    if api_error := _wrong_version(body, version):
        return api_error
    return _sent(await mcp.answer(service, client_session, body, resets=False), {})


def _opens(body: Message) -> bool:
    return isinstance(body, dict) and body.get("method") == "initialize"


def _wrong_version(body: Message, version: str) -> Response | None:
    """Return an error for an unknown protocol version. `initialize` may name any."""
    if version in ("", *WITH_SESSIONS) or _opens(body):
        return None
    known = f"{', '.join(WITH_SESSIONS)}, or {STATELESS} outside a batch"
    return _invalid_request(body, f"MCP-Protocol-Version must be one of {known}.")


def _before_stateless(body: JsonObject, request: Request) -> Response | None:
    """Return the reply to a stateless message that needs no answer, or is malformed."""
    if "id" not in body or "method" not in body:
        return Response(status_code=202)
    api_error = refusal_of(body, request.headers)
    return Json(api_error, 400) if api_error else None


def _invalid_request(body: Message, said: str) -> Response:
    request_id = body.get("id") if isinstance(body, dict) else None
    return Json(failure(request_id, INVALID_REQUEST, said), 400)


def _sent(answer: JsonObject | list[JsonObject] | None, headers: dict[str, str]) -> Response:
    return Json(answer, headers=headers) if answer else Response(status_code=202, headers=headers)


def _sent_stateless(answer: JsonObject) -> Response:
    return Json(answer, 404 if answer.get("error", {}).get("code") == NO_METHOD else 200)
