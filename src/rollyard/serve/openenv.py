"""OpenEnv's messages, which its websocket and its HTTP routes share."""

from typing import Any

from rollyard.core.policy import Briefing
from rollyard.core.step import Call
from rollyard.serve import mcp
from rollyard.serve.actions import decision_for, observation_json, read_action, tools_of
from rollyard.serve.errors import Refusal
from rollyard.serve.service import Service
from rollyard.serve.sessions import Live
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


async def answer(service: Service, live: Live, message: Any) -> JsonObject | None:
    """The answer to a websocket message, or None if it asks to close."""
    kind, data = (message.get("type"), message.get("data")) if type(message) is dict else ("", {})
    if not isinstance(data := data or {}, dict):
        raise Refusal(422, "invalid_request", "data must be an object.")
    match kind:
        case "step":
            return {"type": "observation", "data": await step(live, data)}
        case "reset":
            return {"type": "observation", "data": await reset(service, live, data)}
        case "state":
            return {"type": "state", "data": state(live)}
        case "mcp":
            return {"type": "mcp", "data": await mcp.answer(service, live, {"id": None} | data)}
        case "close":
            return None
    raise Refusal(422, "unknown_type", "type must be reset, step, state, mcp or close.")


def error_message(refusal: Refusal, message: str) -> JsonObject:
    usual = "EXECUTION_ERROR" if refusal.status >= 500 else "VALIDATION_ERROR"
    code = _ERROR_CODES.get(refusal.code, usual)
    return {"type": "error", "data": {"message": message, "code": code, "cause": refusal.code}}


async def reset(service: Service, live: Live, asked: JsonObject) -> JsonObject:
    seen, seed = await mcp.reset(service, live, asked)
    about = {"episode_id": live.id, "seed": seed, "instructions": live.briefing.instructions}
    return {"observation": observation_json(seen), "reward": None, "done": False, "metadata": about}


async def step(live: Live, action: JsonObject) -> JsonObject:
    if action.get("type") == "list_tools":
        return {"observation": _tools(live.briefing), "reward": None, "done": live.finished}
    name, arguments = action.get("tool_name"), action.get("arguments")
    if type(name) is str and type(arguments) is dict:
        decision = decision_for(live.briefing, Call(name, arguments))
    else:
        plain = {key: value for key, value in action.items() if key != "metadata"}
        decision = read_action(live.briefing, plain)
    outcome = await live.act(decision)
    last = outcome.last
    name = decision.calls[-1].tool if decision.calls else "reply"
    seen: JsonObject = {"tool_name": name, "result": last.observation.text, "error": None}
    seen |= observation_json(last.observation)
    if last.refused:
        kind = _ERROR_TYPES.get(last.refused, "execution_error")
        seen["error"] = {"error_type": kind, "message": last.observation.text}
    reward, done = outcome.reward, outcome.done
    return {"observation": seen, "reward": reward, "done": done, "metadata": outcome.info}


def state(live: Live) -> JsonObject:
    result = live.result
    return {
        "episode_id": live.id,
        "step_count": result.turns if result else 0,
        "env_name": live.env.spec.name,
        "seed": result and result.seed,
        "done": live.finished,
    }


def schema(briefing: Briefing) -> JsonObject:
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


def _tools(briefing: Briefing) -> JsonObject:
    return {
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in tools_of(briefing)
        ]
    }
