"""One JSON-RPC answer for each MCP message, whatever carried it."""

from collections.abc import Sequence
from typing import Any, Protocol

import mcp_types as types
from pydantic import BaseModel

from rollyard.core.pictures import data_url
from rollyard.core.policy import ToolSchema
from rollyard.core.step import Call, Observation, Step
from rollyard.core.version import __version__
from rollyard.mcp.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    NO_METHOD,
    failure,
    params_of,
    success,
)
from rollyard.mcp.versions import VERSIONS, WITH_SESSIONS, is_stateless, refusal_of
from rollyard.util.json import JsonObject

_LARGEST_BATCH = 100
_UNCACHED: JsonObject = {"ttl_ms": 0, "cache_scope": "private"}
"""The tools and the instructions may change with each reset."""
_CAPABILITIES = types.ServerCapabilities(tools=types.ToolsCapability())


class Tools(Protocol):
    """What an MCP client is offered: an environment, by its name, and its tools."""

    @property
    def name(self) -> str: ...
    @property
    def instructions(self) -> str: ...
    @property
    def tools(self) -> Sequence[ToolSchema]: ...

    async def call(self, call: Call) -> types.CallToolResult:
        """Run a tool. An error is a result too, which the model gets to read."""


async def answer(offered: Tools, message: Any) -> JsonObject | list[JsonObject] | None:
    """Return the answer to a message, or None if it needs none.

    A list is a batch, which the version of 2025-03-26 obliges a server to take.
    """
    if not isinstance(message, list):
        return await _answer(offered, message)
    if not 0 < len(message) <= _LARGEST_BATCH:
        return failure(None, INVALID_REQUEST, f"a batch must hold 1 to {_LARGEST_BATCH} messages.")
    answers = [await _answer(offered, each) for each in message]
    return [*filter(None, answers)] or None


async def _answer(offered: Tools, message: Any) -> JsonObject | None:
    """Return the answer to one message that is not a batch, or None for a notification."""
    if not isinstance(message, dict) or not isinstance(message.get("params") or {}, dict):
        return failure(None, INVALID_REQUEST, "a message must be one JSON-RPC object.")
    if "id" not in message or "method" not in message:
        return None
    if is_stateless(message) and (api_error := refusal_of(message)):
        return api_error
    return await respond(offered, message)


async def respond(offered: Tools, request: JsonObject) -> JsonObject:
    """Return the answer to one request that has an id and a method, in that request's revision."""
    params, stateless = params_of(request), is_stateless(request)
    result: types.Result
    match request["method"], params:
        case "initialize", _:
            asked = params.get("protocolVersion")
            result = types.InitializeResult(
                protocol_version=str(asked) if asked in WITH_SESSIONS else WITH_SESSIONS[0],
                server_info=_server(offered.name),
                capabilities=_CAPABILITIES,
                instructions=offered.instructions,
            )
        case "server/discover", _:
            result = types.DiscoverResult(
                supported_versions=[*VERSIONS],
                capabilities=_CAPABILITIES,
                instructions=offered.instructions,
                **_UNCACHED,
            )
        case "ping", _:
            result = types.EmptyResult()
        case "tools/list", _:
            caching = _UNCACHED if stateless else {}
            result = types.ListToolsResult(tools=[*map(_tool, offered.tools)], **caching)
        case "tools/call", {"name": str(name)} if isinstance(params.get("arguments") or {}, dict):
            result = await offered.call(Call(name, params.get("arguments") or {}))
        case "tools/call", _:
            said = "give a name, and an object of arguments."
            return failure(request["id"], INVALID_PARAMS, said)
        case _:
            return failure(request["id"], NO_METHOD, "this server offers only tools.")
    fields = as_json(result)
    return success(request["id"], complete(offered.name, fields) if stateless else fields)


def complete(name: str, result: JsonObject) -> JsonObject:
    """Return a result with the fields that the stateless revision asks of each."""
    meta = {types.SERVER_INFO_META_KEY: as_json(_server(name))}
    return result | {"resultType": "complete", "_meta": meta}


def turn_result(last: Step, reward: float, done: bool, info: JsonObject) -> types.CallToolResult:
    """Return what came of a turn as a tool's result."""
    facts = {"reward": reward, "done": done, "info": info}
    result = tool_result(last.observation, facts, is_error=last.refused is not None)
    if done:
        result.content.append(types.TextContent(type="text", text="The episode is over."))
    return result


def error_result(code: str, message: str, **facts: object) -> types.CallToolResult:
    return tool_result(Observation(f"Error: {message}"), {"error": code, **facts}, is_error=True)


def tool_result(seen: Observation, facts: JsonObject, **fields: Any) -> types.CallToolResult:
    """Return an observation as a tool's result, with `facts` beside it as structured content."""
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=seen.text)]
    for picture in seen.pictures:
        kind, _, data = data_url(picture).removeprefix("data:").partition(";base64,")
        content.append(types.ImageContent(type="image", data=data, mime_type=kind))
    structured = {"observation": {**(seen.data or {}), "text": seen.text}, **facts}
    return types.CallToolResult(content=content, structured_content=structured, **fields)


def as_json(message: BaseModel) -> JsonObject:
    """Return only the fields that were set, as the defaults are those of the latest revision."""
    return message.model_dump(by_alias=True, exclude_unset=True)


def _server(name: str) -> types.Implementation:
    return types.Implementation(name=f"rollyard {name}", version=__version__)


def _tool(tool: ToolSchema) -> types.Tool:
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)
