"""An episode in ATIF, the trajectory format of the `harbor` package."""

from collections.abc import Mapping

from rollyard.core.model import Exchange
from rollyard.core.record import Episode, Run
from rollyard.core.usage import total_cost
from rollyard.exports.branches import branches, calls_of
from rollyard.exports.conversations import told
from rollyard.models.dialects.common import SYSTEM_ROLES, given, objects
from rollyard.models.view import Message, View, read_message
from rollyard.util.json import JsonObject

VERSION = "ATIF-v1.7"
"""The first that embeds sub-agents."""


def trajectory(run: Run, episode: Episode, agent: str) -> JsonObject | None:
    """Return the episode as one trajectory, or None if nothing was played.

    The branch of its first call is the trajectory itself, and the others are embedded in it.
    """
    result, calls = episode.result, [*calls_of(episode, agent).values()]
    found = [(each.chat, each.sampled, each.last.role) for each in branches(episode, agent)]
    found.sort(key=lambda branch: not any(each is calls[0] for each in branch[1].values()))
    if not calls and agent == "policy":
        found = [(chat, {}, agent) for chat in told(episode)]
    made = [
        {
            "schema_version": VERSION,
            "session_id": result.id,
            "trajectory_id": f"{result.id}#{number}" if number else result.id,
            "agent": given(
                {
                    "name": run.settings.program or "rollyard",
                    "version": run.settings.program_hash or run.package_version,
                    "model_name": run.settings.policy,
                    "tool_definitions": chat.get("tools"),
                    "extra": {"role": role},
                }
            ),
            "steps": _steps(chat["messages"], sampled),
        }
        for number, (chat, sampled, role) in enumerate(found)
    ]
    if not made:
        return None
    used = [result.roles[role] for role in {each.role for each in calls} & result.roles.keys()]
    metered = used and not any(each.unmetered for each in used)
    totals = {
        "total_prompt_tokens": sum(each.input_tokens for each in used),
        "total_completion_tokens": sum(each.output_tokens for each in used),
        "total_cached_tokens": sum(each.cached_tokens for each in used),
        "total_cost_usd": total_cost(used),
    }
    about = {"env": run.settings.env, "seed": result.seed, "task_id": result.task_id}
    outcome = {"return": result.total_reward, "status": result.status, "ending": result.ending}
    return made[0] | given(
        {
            "subagent_trajectories": made[1:] or None,
            "final_metrics": given(totals) if metered else None,
            "extra": about | outcome,
        }
    )


def _steps(messages: list[JsonObject], sampled: Mapping[int, Exchange]) -> list[JsonObject]:
    """Return a step for each message, but for a call's result, which joins the step of the call."""
    steps: list[JsonObject] = []
    for place, message in enumerate(map(read_message, messages)):
        asked = objects(steps[-1].get("tool_calls")) if steps else []
        if any(call["tool_call_id"] == message.tool_call_id for call in asked):
            results = steps[-1].setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": message.tool_call_id, "content": _text(message)})
            continue
        step = {"step_id": len(steps) + 1, "message": _text(message)}
        if message.role != "assistant":
            steps.append(step | {"source": "system" if message.role in SYSTEM_ROLES else "user"})
        elif place in sampled:
            steps.append(step | _said(message) | _metrics(sampled[place]))
        else:
            origin = {"is_copied_context": True} if sampled else {"llm_call_count": 0}
            steps.append(step | _said(message) | origin)
    return steps


def _said(message: Message) -> JsonObject:
    ids = (str(each.get("id")) for each in objects(message.as_chat.get("tool_calls")))
    calls = [
        {"tool_call_id": call_id, "function_name": call.name, "arguments": call.arguments or {}}
        for call_id, call in zip(ids, message.tool_calls, strict=False)
    ]
    return given({"source": "agent", "tool_calls": calls or None})


def _metrics(exchange: Exchange) -> JsonObject:
    view = View(exchange)
    tokens, ids = view.tokens, view.token_ids
    metrics = {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "cached_tokens": tokens.cached,
        "cost_usd": exchange.cost,
        "prompt_token_ids": ids.prompt,
        "completion_token_ids": ids.reply,
    }
    return given(
        {
            "model_name": view.model,
            "reasoning_content": (view.reply and view.reply.reasoning) or None,
            "metrics": given(metrics) if view.is_metered else None,
            "llm_call_count": 1,
        }
    )


def _text(message: Message) -> str:
    """Return a message's text. ATIF keeps pictures in other files, so they are only named."""
    return "".join(part if isinstance(part, str) else "[picture]" for part in message.parts)
