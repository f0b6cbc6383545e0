"""An episode that a task app played, as a record for the local store."""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from rollyard.core.errors import Fault
from rollyard.core.policy import Decision
from rollyard.core.record import Result
from rollyard.core.step import Call, Observation, Step
from rollyard.core.usage import Usage
from rollyard.models.json_repair import arguments_from
from rollyard.models.usage import recount
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import ServerTrace, TraceWriter
from rollyard.taskapp.messages import EPISODE_FORMAT, EpisodeMessage, RolloutResponse, RolloutStep
from rollyard.util.json import JsonObject

_RESULT = TypeAdapter(Result)


def from_stored(pending: Result, sent: object, trace: JsonObject | None = None) -> StoredEpisode:
    """Convert a rollyard server's reply, which holds its full record, to a stored episode."""
    try:
        stored = EpisodeMessage.model_validate(sent)
        if stored.format > EPISODE_FORMAT:
            raise Fault("bad_response", "the server's rollyard is newer than this. Upgrade it.")
        result = _RESULT.validate_python(stored.result)
        writer = TraceWriter(base64.b64decode(stored.trace), stored.pictures)
    except (ValueError, zlib.error):
        raise Fault("bad_response", "the server sent a damaged episode.") from None
    if trace:
        writer.add(ServerTrace(trace))
    ours = replace(result, run_id=pending.run_id, repeat=pending.repeat, attempt=pending.attempt)
    played = StoredEpisode(ours, writer.finish(), writer.pictures)
    if ours.usage.latencies and not ours.usage_by_role:  # A server of 0.1.0 pools the roles.
        recount(ours, played.episode().exchanges)
    return played


def from_trajectory(result: Result, response: RolloutResponse) -> StoredEpisode:
    """Convert a third-party task app's rollout to a stored episode.

    It has no full record, so the return is taken from its `metrics`.
    """
    if not (response.trajectories or response.metrics.episode_returns):
        raise Fault("bad_response", "the server played no episode.")
    writer, metrics = TraceWriter(), response.metrics
    steps = response.trajectories[0].steps if response.trajectories else []
    final = (response.trajectories[0].final if response.trajectories else None) or {}
    seen = [*(step.obs for step in steps), final.get("observation", {})]
    writer.add(_observation(seen[0]))
    for step, after in zip(steps, seen[1:], strict=True):
        writer.add(Decision([*_calls(step)]))
        writer.add(
            Step(_observation(after), step.reward or 0, step.done, truncated=bool(step.truncated))
        )
    if response.trace:
        writer.add(ServerTrace(response.trace))
        result.usage = _usage(response.trace)
    done = bool(steps) and steps[-1].done and not steps[-1].truncated
    result.status, result.ending = ("terminated", "done") if done else ("truncated", "ops")
    result.total_reward = next(iter(metrics.episode_returns), metrics.mean_return)
    result.turns = result.env_steps = len(steps) or metrics.num_steps
    scores = {"outcome_score": metrics.outcome_score, "events_score": metrics.events_score}
    result.metrics = {name: value for name, value in scores.items() if value is not None}
    if isinstance(seen[-1], dict) and isinstance(
        status := seen[-1].get("achievements_status"), dict
    ):
        result.achievements = [name for name, unlocked in status.items() if unlocked]
    return StoredEpisode(result, writer.finish())


def _observation(seen: Any) -> Observation:
    data = seen if isinstance(seen, dict) else {"observation": seen}
    text = data.get("text")
    return Observation(text if isinstance(text, str) else to_json(seen).decode(), data)


def _calls(step: RolloutStep) -> Iterator[Call]:
    for written in step.tool_calls:
        call = inner if isinstance(inner := written.get("function"), dict) else written
        name = call.get("tool_name") or call.get("tool") or call.get("name")
        yield Call(str(name), arguments_from(call.get("arguments", call.get("args"))) or {})


def _usage(trace: JsonObject) -> Usage:
    usage, events = Usage(), trace.get("lm_calls") or trace.get("event_history")
    for event in events if isinstance(events, list) else ():
        if isinstance(event, dict) and "input_tokens" in event:
            usage.prompt_tokens += int(_number(event["input_tokens"]))
            usage.completion_tokens += int(_number(event.get("output_tokens")))
            usage.latencies.append(_number(event.get("latency_ms")) / 1000)
    return usage


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and 0 <= value < 1e15 else 0
