"""OpenEnv's messages, which its websocket and its HTTP routes share."""

from typing import Any

from rollyard.core.policy import EnvPrompt
from rollyard.core.step import Call
from rollyard.mcp import protocol
from rollyard.mcp.reply_tool import decision_for, tools_of
from rollyard.serve import mcp
from rollyard.serve.actions import observation_json, read_action
from rollyard.serve.errors import ApiError
from rollyard.serve.service import Service
from rollyard.serve.sessions import ClientSession
from rollyard.util.json import JsonObject

_ERROR_TYPES = {"unknown_tool": "tool_not_found", "bad_arguments": "invalid_args"}
_ERROR_CODES = {
    "malformed_json": "INVALID_JSON",
    "unknown_type": "UNKNOWN_TYPE",
    "overloaded": "CAPACITY_REACHED",
    "not_started": "SESSION_ERROR",
    "session_finished": "SESSION_ERROR",
    "unknown_session": "SESSION_ERROR",
    "session_in_use": "SESSION_ERROR",
}


async def answer(
    service: Service, client_session: ClientSession, message: Any
) -> JsonObject | None:
    """Return the answer to a websocket message, or None if it asks to close."""
    kind, data = (message.get("type"), message.get("data")) if type(message) is dict else ("", {})
    if not isinstance(data := data or {}, dict):
        raise ApiError(422, "invalid_request", "data must be an object.")
    match kind:
        case "step":
            return {"type": "observation", "data": await step(client_session, data)}
        case "reset":
            return {"type": "observation", "data": await reset(service, client_session, data)}
        case "state":
            return {"type": "state", "data": state(client_session)}
        case "mcp":
            return {
                "type": "mcp",
                "data": await protocol.answer(
                    mcp.SessionTools(service, client_session), {"id": None} | data
                ),
            }
        case "close":
            return None
    raise ApiError(422, "unknown_type", "type must be reset, step, state, mcp or close.")


def error_message(api_error: ApiError, message: str) -> JsonObject:
    usual = "EXECUTION_ERROR" if api_error.status >= 500 else "VALIDATION_ERROR"
    code = _ERROR_CODES.get(api_error.code, usual)
    return {"type": "error", "data": {"message": message, "code": code, "cause": api_error.code}}


async def reset(service: Service, client_session: ClientSession, asked: JsonObject) -> JsonObject:
    seen, seed = await mcp.reset(service, client_session, asked)
    about = {
        "episode_id": client_session.id,
        "seed": seed,
        "instructions": client_session.briefing.instructions,
    }
    return {"observation": observation_json(seen), "reward": None, "done": False, "metadata": about}


async def step(client_session: ClientSession, action: JsonObject) -> JsonObject:
    if action.get("type") == "list_tools":
        return {
            "observation": _tools(client_session.briefing),
            "reward": None,
            "done": client_session.finished,
        }
    name, arguments = action.get("tool_name"), action.get("arguments")
    if type(name) is str and type(arguments) is dict:
        decision = decision_for(client_session.briefing, Call(name, arguments))
    else:
        plain = {key: value for key, value in action.items() if key != "metadata"}
        decision = read_action(client_session.briefing, plain)
    outcome = await client_session.act(decision)
    last = outcome.last
    name = decision.calls[-1].tool if decision.calls else "reply"
    seen: JsonObject = {"tool_name": name, "result": last.observation.text, "error": None}
    seen |= observation_json(last.observation)
    if last.refused:
        kind = _ERROR_TYPES.get(last.refused, "execution_error")
        seen["error"] = {"error_type": kind, "message": last.observation.text}
    reward, done = outcome.reward, outcome.done
    return {"observation": seen, "reward": reward, "done": done, "metadata": outcome.info}


def state(client_session: ClientSession) -> JsonObject:
    result = client_session.result
    return {
        "episode_id": client_session.id,
        "step_count": result.turns if result else 0,
        "env_name": client_session.env.spec.name,
        "seed": result and result.seed,
        "done": client_session.finished,
    }


def schema(briefing: EnvPrompt) -> JsonObject:
    """Return the JSON Schemas of OpenEnv's action, observation and state."""

    def record(**properties: JsonObject) -> JsonObject:
        return {"type": "object", "properties": properties, "required": [*properties]}

    calls = [
        record(
            type={"const": "call_tool"}, tool_name={"const": tool.name}, arguments=tool.parameters
        )
        for tool in tools_of(briefing)
    ]
    return {
        "action": {"oneOf": [*calls, record(type={"const": "list_tools"})]},
        "observation": record(text={"type": "string"}),
        "state": record(episode_id={"type": "string"}, step_count={"type": "integer"}),
    }


def _tools(briefing: EnvPrompt) -> JsonObject:
    return {
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in tools_of(briefing)
        ]
    }
