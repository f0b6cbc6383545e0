"""The forms that callers write an action in, and that they get an observation in."""

from collections.abc import Mapping
from typing import Any

from rollyard.core.agent_view import LEFT
from rollyard.core.errors import did_you_mean
from rollyard.core.named_actions import bare_calls, named_actions
from rollyard.core.pictures import data_url
from rollyard.core.policy import Decision, EnvPrompt, ToolSchema
from rollyard.core.step import Call, Observation
from rollyard.mcp.reply_tool import decision_for, tools_of
from rollyard.models.json_repair import arguments_from
from rollyard.serve.errors import ApiError
from rollyard.taskapp.messages import TurnRequest
from rollyard.util.json import JsonObject

MOST_CALLS = 256

_NAME_KEYS = ("tool_name", "tool", "name")
_ARGUMENT_KEYS = ("arguments", "args")


def read_action(briefing: EnvPrompt, action: Any) -> Decision:
    """Parse an action in any form that a caller may send: calls, a reply, a name or an index."""
    match action:
        case {"tool_calls": list(calls)} | list(calls) if 0 < len(calls) <= MOST_CALLS and all(
            isinstance(each, dict | str) for each in calls
        ):
            made = [_call(briefing, each) for each in calls]
        case {"reply": str(text)} | {"text": str(text)} if briefing.replies and len(action) == 1:
            return Decision(reply=text)
        case str(text) if briefing.replies and text not in named_actions(briefing):
            return Decision(reply=text)
        case _:
            made = [_call(briefing, action)]
    return decision_for(briefing, made[0]) if len(made) == 1 else Decision(made)


def read_turn(briefing: EnvPrompt, turn: TurnRequest) -> Decision:
    """Return the decision of a whole reply, which unlike an action may be of no use."""
    if len(turn.calls or ()) > MOST_CALLS:
        raise ApiError(422, "invalid_request", f"a turn has at most {MOST_CALLS} calls.")
    if turn.calls:
        return Decision([_written_call(briefing, each) for each in turn.calls])
    if turn.reply is not None and briefing.replies:
        return Decision(reply=turn.reply)
    return Decision(unusable="no_call" if turn.unusable == LEFT else turn.unusable)


def observation_json(observation: Observation) -> JsonObject:
    shown = {**(observation.data or {}), "text": observation.text}
    if observation.pictures:
        shown["pictures"] = [data_url(picture) for picture in observation.pictures]
    return shown


def _call(briefing: EnvPrompt, action: Any) -> Call:
    if isinstance(action, dict):
        return _written_call(briefing, action)
    names = named_actions(briefing)
    if isinstance(action, str):
        known = {name.lower(): call for name, call in (bare_calls(briefing) | names).items()}
        if call := known.get(action.lower()):
            return call
    elif type(action) is int and 0 <= action < len(names) and str(action) not in names:
        return [*names.values()][action]
    elif str(action) in names:
        return names[str(action)]
    if action is not None and not names and len(briefing.tools) == 1:
        # The value of the only tool's only argument, as a Gymnasium action is.
        [tool] = briefing.tools
        if len(required := tool.parameters.get("required", ())) == 1:
            return Call(tool.name, {required[0]: action})
    raise _unknown(briefing, action)


def _written_call(briefing: EnvPrompt, action: JsonObject) -> Call:
    written = action["function"] if isinstance(action.get("function"), dict) else action
    name, given = _first(written, _NAME_KEYS), _first(written, _ARGUMENT_KEYS)
    if "metadata" in action and not any(_fits(tool, action) for tool in briefing.tools):
        # OpenEnv's and synth-ai's actions may carry the caller's own notes.
        action = {key: value for key, value in action.items() if key != "metadata"}
    fitting = [tool for tool in briefing.tools if _fits(tool, action)]
    if len(fitting) == 1 and given is None:
        return Call(fitting[0].name, action)
    if isinstance(name, str) and (arguments := arguments_from(given)) is not None:
        return Call(name, arguments)
    raise _unknown(briefing, action)


def _first(source: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((source[key] for key in keys if key in source), None)


def _fits(tool: ToolSchema, arguments: JsonObject) -> bool:
    """Return whether these could be the tool's arguments, going by their names."""
    required, properties = tool.parameters.get("required", ()), tool.parameters["properties"]
    return bool(arguments) and {*required} <= arguments.keys() <= properties.keys()


def _unknown(briefing: EnvPrompt, action: object) -> ApiError:
    names, shown = named_actions(briefing), repr(action)[:80]
    tools = ", ".join(tool.name for tool in tools_of(briefing))
    by_name = f"one of {', '.join(names)}; or " if names else ""
    return ApiError(
        422,
        "unknown_action",
        f"{shown} is not an action.{did_you_mean(shown, names)} Send {by_name}"
        f'{{"tool_name": ..., "arguments": {{...}}}} for one of the tools {tools}.',
    )
