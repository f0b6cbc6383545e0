"""The Model Context Protocol: one JSON-RPC answer for each message, whatever carried it."""

import secrets
from typing import Any

import mcp_types as types
from pydantic import BaseModel, ValidationError

from rollyard.core.errors import RollyardError
from rollyard.core.pictures import data_url
from rollyard.core.policy import ToolSchema
from rollyard.core.step import Call, Observation
from rollyard.core.version import __version__
from rollyard.rollout.env_info import EnvInfo
from rollyard.serve.actions import decision_for, tools_of
from rollyard.serve.errors import ApiError
from rollyard.mcp.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    NO_METHOD,
    failure,
    params_of,
    success,
)
from rollyard.mcp.versions import VERSIONS, WITH_SESSIONS, is_stateless, refusal_of
from rollyard.serve.registry import configure
from rollyard.serve.service import Service
from rollyard.serve.sessions import ClientSession
from rollyard.taskapp.messages import EnvConfig
from rollyard.util.json import JsonObject

_LARGEST_BATCH = 100
_UNCACHED: JsonObject = {"ttl_ms": 0, "cache_scope": "private"}
"""The tools and the instructions may change with each reset."""
_CAPABILITIES = types.ServerCapabilities(tools=types.ToolsCapability())

RESET = ToolSchema(
    "reset",
    "Start a new episode, and see its first observation. Call this first.",
    {"type": "object", "properties": {"seed": {"type": "integer", "minimum": 0}}},
)


async def reset(
    service: Service, client_session: ClientSession, asked: JsonObject
) -> tuple[Observation, int]:
    """Start an episode: on the seed asked for, or else on a fresh one."""
    fields = dict(asked)
    name = fields.pop("env_name", None)
    env = service.registry.find(str(name or client_session.env.spec.name))
    config = EnvConfig.model_validate(fields)
    seed = secrets.randbits(31) if config.seed is None else config.seed
    return await client_session.start(configure(env, config), seed), seed


async def answer(
    service: Service, client_session: ClientSession, message: Any, *, resets: bool = True
) -> JsonObject | list[JsonObject] | None:
    """Return the answer to a message, or None if it needs none.

    Without `resets`, the session has one episode.

    A list is a batch, which the version of 2025-03-26 obliges a server to take.
    """
    if not isinstance(message, list):
        return await _answer(service, client_session, message, resets)
    if not 0 < len(message) <= _LARGEST_BATCH:
        return failure(None, INVALID_REQUEST, f"a batch must hold 1 to {_LARGEST_BATCH} messages.")
    answers = [await _answer(service, client_session, each, resets) for each in message]
    return [*filter(None, answers)] or None


async def _answer(
    service: Service, client_session: ClientSession, message: Any, resets: bool
) -> JsonObject | None:
    """Return the answer to one message that is not a batch, or None for a notification."""
    if not isinstance(message, dict) or not isinstance(message.get("params") or {}, dict):
        return failure(None, INVALID_REQUEST, "a message must be one JSON-RPC object.")
    if "id" not in message or "method" not in message:
        return None
    if is_stateless(message) and (api_error := refusal_of(message)):
        return api_error
    return await respond(service, client_session, message, resets=resets)


async def respond(
    service: Service, client_session: ClientSession, request: JsonObject, *, resets: bool = True
) -> JsonObject:
    """Return the answer to one request that has an id and a method, in that request's revision."""
    params, stateless = params_of(request), is_stateless(request)
    instructions = client_session.briefing.instructions
    result: types.Result
    match request["method"], params:
        case "initialize", _:
            asked = params.get("protocolVersion")
            result = types.InitializeResult(
                protocol_version=str(asked) if asked in WITH_SESSIONS else WITH_SESSIONS[0],
                server_info=_server(client_session.env),
                capabilities=_CAPABILITIES,
                instructions=instructions,
            )
        case "server/discover", _:
            result = types.DiscoverResult(
                supported_versions=[*VERSIONS],
                capabilities=_CAPABILITIES,
                instructions=instructions,
                **_UNCACHED,
            )
        case "ping", _:
            result = types.EmptyResult()
        case "tools/list", _:
            tools = [RESET] if resets else []
            tools += tools_of(client_session.briefing)
            caching = _UNCACHED if stateless else {}
            result = types.ListToolsResult(tools=[*map(_tool, tools)], **caching)
        case "tools/call", {"name": str(name)} if isinstance(params.get("arguments") or {}, dict):
            result = await _call(
                service, client_session, Call(name, params.get("arguments") or {}), resets
            )
        case "tools/call", _:
            said = "give a name, and an object of arguments."
            return failure(request["id"], INVALID_PARAMS, said)
        case _:
            return failure(request["id"], NO_METHOD, "this server offers only tools.")
    fields = _json(result)
    return success(request["id"], complete(client_session.env, fields) if stateless else fields)


def complete(env: EnvInfo, result: JsonObject) -> JsonObject:
    """Return a result with the fields that the stateless revision asks of each."""
    meta = {types.SERVER_INFO_META_KEY: _json(_server(env))}
    return result | {"resultType": "complete", "_meta": meta}


def error_result(service: Service, error: RollyardError | ValidationError) -> JsonObject:
    """Return an error as a tool's result, which the model gets to read."""
    return _json(_error_result(service, error))


def _error_result(service: Service, error: RollyardError | ValidationError) -> types.CallToolResult:
    """Return an error as a tool's result, with any key redacted."""
    api_error = ApiError.of(error)
    said = Observation(f"Error: {service.keys.redact(str(api_error))}")
    return _result(said, {"error": api_error.code}, is_error=True)


def _json(message: BaseModel) -> JsonObject:
    """Return only the fields that were set, as the defaults are those of the latest revision."""
    return message.model_dump(by_alias=True, exclude_unset=True)


def _server(env: EnvInfo) -> types.Implementation:
    return types.Implementation(name=f"rollyard {env.spec.name}", version=__version__)


def _tool(tool: ToolSchema) -> types.Tool:
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)


async def _call(
    service: Service, client_session: ClientSession, call: Call, resets: bool
) -> types.CallToolResult:
    """Run a tool call, or a reset, and return its result. An error is a result too."""
    try:
        if resets and call.tool == RESET.name:
            seen, seed = await reset(service, client_session, call.arguments)
            return _result(seen, {"reward": None, "done": False, "info": {"seed": seed}})
        outcome = await client_session.act(decision_for(client_session.briefing, call))
    except (RollyardError, ValidationError) as error:
        return _error_result(service, error)
    facts = {"reward": outcome.reward, "done": outcome.done, "info": outcome.info}
    result = _result(outcome.last.observation, facts, is_error=outcome.last.refused is not None)
    if outcome.done:
        result.content.append(types.TextContent(type="text", text="The episode is over."))
    return result


def _result(seen: Observation, facts: JsonObject, **fields: Any) -> types.CallToolResult:
    """Return an observation as a tool's result, with `facts` beside it as structured content."""
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=seen.text)]
    for picture in seen.pictures:
        kind, _, data = data_url(picture).removeprefix("data:").partition(";base64,")
        content.append(types.ImageContent(type="image", data=data, mime_type=kind))
    structured = {"observation": {**(seen.data or {}), "text": seen.text}, **facts}
    return types.CallToolResult(content=content, structured_content=structured, **fields)
