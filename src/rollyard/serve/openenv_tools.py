"""What OpenEnv's `MCPToolClient` posts to `/mcp`: JSON-RPC that names its session in `params`."""

from pydantic import ValidationError

from rollyard.core.errors import RollyardError
from rollyard.mcp import protocol
from rollyard.mcp.jsonrpc import INVALID_PARAMS, SERVER_ERROR, failure, params_of, success
from rollyard.serve import mcp
from rollyard.serve.errors import ApiError
from rollyard.serve.service import Service
from rollyard.serve.sessions import ClientSession
from rollyard.util.json import JsonObject

_CREATE, _CLOSE = "openenv/session/create", "openenv/session/close"


def is_meant(message: JsonObject) -> bool:
    """Return whether a message that came with no MCP session is OpenEnv's."""
    method = message.get("method")
    return method in (_CREATE, _CLOSE, "tools/list") or "session_id" in params_of(message)


async def answer(
    service: Service, env_name: str | None, run_id: str | None, request: JsonObject
) -> JsonObject:
    """Return the answer. An `ApiError` becomes a JSON-RPC error, whose message the client shows."""
    request = {"id": None, "method": None} | request
    try:
        return await _answer(service, env_name, run_id, request)
    except (RollyardError, ValidationError) as error:
        api_error = ApiError.of(error)
        code = SERVER_ERROR if api_error.status >= 500 else INVALID_PARAMS
        return failure(
            request["id"], code, service.keys.redact(str(api_error)), cause=api_error.code
        )


async def _answer(
    service: Service, env_name: str | None, run_id: str | None, request: JsonObject
) -> JsonObject:
    method, session_id = request["method"], params_of(request).get("session_id")
    env = service.registry.find(env_name, or_first=True)
    if method == _CREATE:
        client_session = service.sessions.open(env, run_id)
        client_session.on_expiry = lambda: None  # It is in use between episodes too.
        return success(request["id"], {"session_id": client_session.id})
    if method == "tools/list" and not session_id:
        unopened = ClientSession(service, env, run_id, syncs=False)
        return await protocol.respond(mcp.SessionTools(service, unopened, resets=False), request)
    if not (session_id and isinstance(session_id, str)):
        raise ApiError(422, "invalid_request", f"give the session_id that {_CREATE} returned.")
    client_session = service.sessions.get(session_id, run_id)
    if method == _CLOSE:
        await service.sessions.close(client_session, "player_stopped")
        if client_session.on_expiry:
            client_session.on_expiry()
        return success(request["id"], {"session_id": client_session.id, "closed": True})
    if method == "tools/call":
        return await _call(service, client_session, request)
    return await protocol.respond(mcp.SessionTools(service, client_session, resets=False), request)


async def _call(service: Service, client_session: ClientSession, request: JsonObject) -> JsonObject:
    # OpenEnv's tools can be called without a reset.
    if client_session.result is None and not client_session.busy:
        await mcp.reset(service, client_session, {})
    said = await protocol.respond(mcp.SessionTools(service, client_session, resets=False), request)
    if result := said.get("result"):
        # The client returns `data`, and raises only for a JSON-RPC error.
        text = result["data"] = result["content"][0]["text"]
        if result["isError"]:
            told = text.removeprefix("Error: ")
            return failure(request["id"], SERVER_ERROR, told, **result["structuredContent"])
    return said
