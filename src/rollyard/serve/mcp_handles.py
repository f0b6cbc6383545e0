"""Stateless MCP at an address that names no session: `reset` gives an id for each call."""

from rollyard.core.policy import EnvPrompt
from rollyard.mcp import protocol
from rollyard.mcp.jsonrpc import params_of, success
from rollyard.mcp.reply_tool import tools_of
from rollyard.rollout.env_info import EnvInfo
from rollyard.serve import mcp
from rollyard.serve.errors import ApiError
from rollyard.serve.service import Service
from rollyard.serve.sessions import ClientSession
from rollyard.util.json import JsonObject


async def answer(
    service: Service, env: EnvInfo, run_id: str | None, request: JsonObject
) -> JsonObject:
    """Return the answer to a stateless request whose form has been checked."""
    handle, params = _handle_name(env.briefing), params_of(request)
    name, arguments = params.get("name"), params.get("arguments") or {}
    if request["method"] != "tools/call" or not (type(name) is str and type(arguments) is dict):
        unopened = ClientSession(service, env, run_id, syncs=False)
        said = await protocol.respond(mcp.SessionTools(service, unopened), request)
        for tool in said.get("result", {}).get("tools", ()):
            tool["inputSchema"] = _taking(handle, tool)
        return said
    arguments, resets = dict(arguments), name == mcp.RESET.name
    given = arguments.pop(handle, None)
    try:
        if given:
            client_session = service.sessions.get(str(given), run_id)
        elif resets:
            client_session = service.sessions.open(env, run_id)
        else:
            raise ApiError(422, "not_started", f"call reset first, and pass on its {handle}.")
    except ApiError as error:
        result = protocol.as_json(mcp.error_result(service, error))
        return success(request["id"], protocol.complete(env.spec.name, result))
    played = request | {"params": params | {"arguments": arguments}}
    started = False
    try:
        said = await protocol.respond(mcp.SessionTools(service, client_session), played)
        started = resets and "result" in said and not said["result"].get("isError")
    finally:
        if not (given or started):  # Nobody was told its id.
            service.sessions.close(client_session, "abandoned")
    if started:
        said["result"]["structuredContent"][handle] = client_session.id
        note = f"Pass {handle}={client_session.id} in each call."
        said["result"]["content"].append({"type": "text", "text": note})
    return said


def _handle_name(briefing: EnvPrompt) -> str:
    """Return `env_id`, with underscores added while a tool has an argument of that name."""
    name = "env_id"
    while any(name in tool.parameters.get("properties", ()) for tool in tools_of(briefing)):
        name += "_"
    return name


def _taking(handle: str, tool: JsonObject) -> JsonObject:
    """Return a tool's input schema with the session's handle as a further argument."""
    schema: JsonObject = tool["inputSchema"]
    resets = tool["name"] == mcp.RESET.name
    about = "Leave it out, unless an earlier reset gave one." if resets else "As reset gave it."
    properties = schema.get("properties", {}) | {handle: {"type": "string", "description": about}}
    required = [*schema.get("required", ()), *(() if resets else (handle,))]
    return schema | {"properties": properties, "required": required}
