"""What OpenEnv's `MCPToolClient` posts to `/mcp`: JSON-RPC that names its session in `params`."""

from pydantic import ValidationError

from rollyard.core.errors import RollyardError
from rollyard.serve import mcp
from rollyard.serve.errors import Refusal
from rollyard.serve.jsonrpc import INVALID_PARAMS, SERVER_ERROR, failure, params_of, success
from rollyard.serve.service import Service
from rollyard.serve.sessions import Live
from rollyard.util.json import JsonObject

_CREATE, _CLOSE = "openenv/session/create", "openenv/session/close"


def is_meant(message: JsonObject) -> bool:
    """Return whether a message that came with no MCP session is OpenEnv's."""
    method = message.get("method")
    return method in (_CREATE, _CLOSE, "tools/list") or "session_id" in params_of(message)


async def answer(
    service: Service, env_name: str | None, run_id: str | None, request: JsonObject
) -> JsonObject:
    """Return the answer. A refusal is a JSON-RPC error, whose message the client shows."""
    request = {"id": None, "method": None} | request
    try:
        return await _answer(service, env_name, run_id, request)
    except (RollyardError, ValidationError) as error:
        refusal = Refusal.of(error)
        code = SERVER_ERROR if refusal.status >= 500 else INVALID_PARAMS
        return failure(request["id"], code, service.keys.scrub(str(refusal)), cause=refusal.code)


async def _answer(
    service: Service, env_name: str | None, run_id: str | None, request: JsonObject
) -> JsonObject:
    method, session_id = request["method"], params_of(request).get("session_id")
    env = service.offers.find(env_name, or_first=True)
    if method == _CREATE:
        live = service.sessions.open(env, run_id)
        live.on_expiry = lambda: None  # It is in use between episodes too.
        return success(request["id"], {"session_id": live.id})
    if method == "tools/list" and not session_id:
        unopened = Live(service, env, run_id, syncs=False)
        return await mcp.respond(service, unopened, request, resets=False)
    if not (session_id and isinstance(session_id, str)):
        raise Refusal(422, "invalid_request", f"give the session_id that {_CREATE} returned.")
    live = service.sessions.get(session_id, run_id)
    if method == _CLOSE:
        await service.sessions.close(live, "player_stopped")
        if live.on_expiry:
            live.on_expiry()
        return success(request["id"], {"session_id": live.id, "closed": True})
    if method == "tools/call":
        return await _call(service, live, request)
    return await mcp.respond(service, live, request, resets=False)


async def _call(service: Service, live: Live, request: JsonObject) -> JsonObject:
    if live.result is None and not live.busy:  # OpenEnv's tools can be called without a reset.
        await mcp.reset(service, live, {})
    said = await mcp.respond(service, live, request, resets=False)
    if result := said.get("result"):
        # The client returns `data`, and raises only for a JSON-RPC error.
        text = result["data"] = result["content"][0]["text"]
        if result["isError"]:
            told = text.removeprefix("Error: ")
            return failure(request["id"], SERVER_ERROR, told, **result["structuredContent"])
    return said
