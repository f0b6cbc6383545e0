"""The Model Context Protocol: one JSON-RPC answer for each message, whatever carried it."""

import secrets
from typing import Any

from pydantic import ValidationError

from rollyard.core.errors import RollyardError
from rollyard.core.pictures import data_url
from rollyard.core.policy import ToolSchema
from rollyard.core.step import Call, Observation
from rollyard.core.version import __version__
from rollyard.rollout.env_info import EnvInfo
from rollyard.serve.actions import decision_for, tools_of
from rollyard.serve.errors import ApiError
from rollyard.serve.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    NO_METHOD,
    failure,
    params_of,
    success,
)
from rollyard.serve.mcp_versions import VERSIONS, WITH_SESSIONS, is_stateless, refusal_of
from rollyard.serve.registry import configure
from rollyard.serve.service import Service
from rollyard.serve.sessions import ClientSession
from rollyard.taskapp.messages import EnvConfig
from rollyard.util.json import JsonObject

_LARGEST_BATCH = 100
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
"""The tools and the instructions may change with each reset."""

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
    """None for a message that needs no answer. Without `resets`, the session has one episode.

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
    match request["method"], params:
        case "initialize", _:
            asked = params.get("protocolVersion")
            version = asked if asked in WITH_SESSIONS else WITH_SESSIONS[0]
            result = {
                "protocolVersion": version,
                "serverInfo": _server(client_session.env),
                **_offer(client_session),
            }
        case "server/discover", _:
            result = {"supportedVersions": VERSIONS, **_offer(client_session), **_UNCACHED}
        case "ping", _:
            result = {}
        case "tools/list", _:
            tools = (*(RESET,) * resets, *tools_of(client_session.briefing))
            result = {"tools": [*map(_tool_json, tools)], **(_UNCACHED if stateless else {})}
        case "tools/call", {"name": str(name)} if isinstance(params.get("arguments") or {}, dict):
            result = await _call(
                service, client_session, Call(name, params.get("arguments") or {}), resets
            )
        case "tools/call", _:
            said = "give a name, and an object of arguments."
            return failure(request["id"], INVALID_PARAMS, said)
        case _:
            return failure(request["id"], NO_METHOD, "this server offers only tools.")
    return success(request["id"], complete(client_session.env, result) if stateless else result)


def complete(env: EnvInfo, result: JsonObject) -> JsonObject:
    """Return a result with the fields that the stateless revision asks of each."""
    meta = {"io.modelcontextprotocol/serverInfo": _server(env)}
    return result | {"resultType": "complete", "_meta": meta}


def error_result(service: Service, error: RollyardError | ValidationError) -> JsonObject:
    """Return a refusal as a tool's result, which the model gets to read."""
    api_error = ApiError.of(error)
    said = Observation(f"Error: {service.keys.redact(str(api_error))}")
    return _result(said, {"error": api_error.code}) | {"isError": True}


def _server(env: EnvInfo) -> JsonObject:
    return {"name": f"rollyard {env.spec.name}", "version": __version__}


def _offer(client_session: ClientSession) -> JsonObject:
    return {"capabilities": {"tools": {}}, "instructions": client_session.briefing.instructions}


def _tool_json(tool: ToolSchema) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}


async def _call(
    service: Service, client_session: ClientSession, call: Call, resets: bool
) -> JsonObject:
    try:
        if resets and call.tool == RESET.name:
            seen, seed = await reset(service, client_session, call.arguments)
            return _result(seen, {"reward": None, "done": False, "info": {"seed": seed}})
        outcome = await client_session.act(decision_for(client_session.briefing, call))
    except (RollyardError, ValidationError) as error:
        return error_result(service, error)
    facts = {"reward": outcome.reward, "done": outcome.done, "info": outcome.info}
    result = _result(outcome.last.observation, facts)
    if outcome.done:
        result["content"].append({"type": "text", "text": "The episode is over."})
    return result | {"isError": outcome.last.refused is not None}


def _result(seen: Observation, facts: JsonObject) -> JsonObject:
    content: list[JsonObject] = [{"type": "text", "text": seen.text}]
    for picture in seen.pictures:
        kind, _, data = data_url(picture).removeprefix("data:").partition(";base64,")
        content.append({"type": "image", "data": data, "mimeType": kind})
    observation = {**(seen.data or {}), "text": seen.text}
    return {"content": content, "structuredContent": {"observation": observation, **facts}}
