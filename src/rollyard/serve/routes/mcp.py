"""MCP's routes."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response

from rollyard.mcp import http, protocol
from rollyard.mcp.versions import STATELESS, is_stateless
from rollyard.serve import mcp, mcp_handles, openenv_tools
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
            return _sent(http.invalid_request(body, _USE_SESSIONS))
        if early := http.before_stateless(body, request.headers):
            return _sent(early)
        env = service.registry.find(env_name, or_first=True)
        return _sent(http.stateless(await mcp_handles.answer(service, env, run_id, body)))
    if refusal := http.wrong_version(body, version):
        return _sent(refusal)
    if http.opens(body):
        client_session = service.sessions.open(
            service.registry.find(env_name, or_first=True), run_id
        )
        client_session.on_expiry = lambda: None  # It is in use between episodes too.
    elif session_id:
        client_session = service.sessions.get(session_id, run_id)
    elif isinstance(body, dict) and openenv_tools.is_meant(body):
        return Json(await openenv_tools.answer(service, env_name, run_id, body))
    else:
        remedy = "send initialize first, and then its Mcp-Session-Id."
        return _sent(http.invalid_request(body, remedy))
    said = await protocol.answer(mcp.SessionTools(service, client_session), body)
    return _sent(http.with_session(said), {"Mcp-Session-Id": client_session.id})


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
    offered = mcp.SessionTools(service, client_session, resets=False)
    return _sent(await http.post(offered, body, request.headers))


def _sent(posted: http.Posted, headers: dict[str, str] | None = None) -> Response:
    if posted.body is None:
        return Response(status_code=posted.status, headers=headers)
    return Json(posted.body, posted.status, headers)
