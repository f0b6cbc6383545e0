"""The Model Context Protocol: one JSON-RPC answer for each message, whatever carried it."""

import secrets
from typing import Any

from pydantic import ValidationError

from rollyard.core.errors import RollyardError
from rollyard.core.pictures import data_url
from rollyard.core.policy import ToolSchema
from rollyard.core.step import Call, Observation
from rollyard.core.version import __version__
from rollyard.rollout.env_info import Survey
from rollyard.serve.actions import decision_for, tools_of
from rollyard.serve.errors import Refusal
from rollyard.serve.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    NO_METHOD,
    failure,
    params_of,
    success,
)
from rollyard.serve.mcp_versions import VERSIONS, WITH_SESSIONS, is_stateless, refusal_of
from rollyard.serve.registry import set_up
from rollyard.serve.service import Service
from rollyard.serve.sessions import Live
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


async def reset(service: Service, live: Live, asked: JsonObject) -> tuple[Observation, int]:
    """Start an episode: on the seed asked for, or else on a fresh one."""
    fields = dict(asked)
    name = fields.pop("env_name", None)
    env = service.offers.find(str(name or live.env.spec.name))
    config = EnvConfig.model_validate(fields)
    seed = secrets.randbits(31) if config.seed is None else config.seed
    return await live.start(set_up(env, config), seed), seed


async def answer(
    service: Service, live: Live, message: Any, *, resets: bool = True
) -> JsonObject | list[JsonObject] | None:
    """None for a message that needs no answer. Without `resets`, the session has one episode.

    A list is a batch, which the version of 2025-03-26 obliges a server to take.
    """
    if not isinstance(message, list):
        return await _answer(service, live, message, resets)
    if not 0 < len(message) <= _LARGEST_BATCH:
        return failure(None, INVALID_REQUEST, f"a batch must hold 1 to {_LARGEST_BATCH} messages.")
    answers = [await _answer(service, live, each, resets) for each in message]
    return [*filter(None, answers)] or None


async def _answer(service: Service, live: Live, message: Any, resets: bool) -> JsonObject | None:
    if not isinstance(message, dict) or not isinstance(message.get("params") or {}, dict):
        return failure(None, INVALID_REQUEST, "a message must be one JSON-RPC object.")
    if "id" not in message or "method" not in message:
        return None
    if is_stateless(message) and (refusal := refusal_of(message)):
        return refusal
    return await respond(service, live, message, resets=resets)


async def respond(
    service: Service, live: Live, request: JsonObject, *, resets: bool = True
) -> JsonObject:
    """Return the answer to one request that has an id and a method, in that request's revision."""
    params, stateless = params_of(request), is_stateless(request)
    match request["method"], params:
        case "initialize", _:
            asked = params.get("protocolVersion")
            version = asked if asked in WITH_SESSIONS else WITH_SESSIONS[0]
            result = {"protocolVersion": version, "serverInfo": _server(live.env), **_offer(live)}
        case "server/discover", _:
            result = {"supportedVersions": VERSIONS, **_offer(live), **_UNCACHED}
        case "ping", _:
            result = {}
        case "tools/list", _:
            tools = (*(RESET,) * resets, *tools_of(live.briefing))
            result = {"tools": [*map(_tool_json, tools)], **(_UNCACHED if stateless else {})}
        case "tools/call", {"name": str(name)} if isinstance(params.get("arguments") or {}, dict):
            result = await _call(service, live, Call(name, params.get("arguments") or {}), resets)
        case "tools/call", _:
            said = "give a name, and an object of arguments."
            return failure(request["id"], INVALID_PARAMS, said)
        case _:
            return failure(request["id"], NO_METHOD, "this server offers only tools.")
    return success(request["id"], complete(live.env, result) if stateless else result)


def complete(env: Survey, result: JsonObject) -> JsonObject:
    """Return a result with the fields that the stateless revision asks of each."""
    meta = {"io.modelcontextprotocol/serverInfo": _server(env)}
    return result | {"resultType": "complete", "_meta": meta}


def error_result(service: Service, error: RollyardError | ValidationError) -> JsonObject:
    """Return a refusal as a tool's result, which the model gets to read."""
    refusal = Refusal.of(error)
    said = Observation(f"Error: {service.keys.scrub(str(refusal))}")
    return _result(said, {"error": refusal.code}) | {"isError": True}


def _server(env: Survey) -> JsonObject:
    return {"name": f"rollyard {env.spec.name}", "version": __version__}


def _offer(live: Live) -> JsonObject:
    return {"capabilities": {"tools": {}}, "instructions": live.briefing.instructions}


def _tool_json(tool: ToolSchema) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}


async def _call(service: Service, live: Live, call: Call, resets: bool) -> JsonObject:
    try:
        if resets and call.tool == RESET.name:
            seen, seed = await reset(service, live, call.arguments)
            return _result(seen, {"reward": None, "done": False, "info": {"seed": seed}})
        outcome = await live.act(decision_for(live.briefing, call))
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
