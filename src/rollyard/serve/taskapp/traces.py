"""A rollout's trace: compact, or whole in the shape of `synth_ai.tracing_v3.abstractions`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rollyard.core.model import Exchange
from rollyard.core.record import Episode, Turn
from rollyard.core.step import Call
from rollyard.models.view import Image, Message, View
from rollyard.serve.actions import observation_json
from rollyard.serve.taskapp.rollouts import Rollout
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class _TracedTurn:
    """A turn, by its place in the whole rollout."""

    index: int
    time: float
    turn: Turn
    episode: Episode
    known: list[str]
    """The achievements of its episode before it."""

    @property
    def exchanges(self) -> list[Exchange]:
        """The turn's model calls. The first turn also has those of `reset`."""
        first = self.turn is self.episode.turns[0]
        return [*(self.episode.opening_exchanges if first else ()), *self.turn.exchanges]

    def calls_of(self, exchange: Exchange) -> Sequence[Call]:
        return self.turn.decision.calls if exchange.maker == "player" else ()

    @property
    def clock(self) -> JsonObject:
        return {"event_time": self.time, "message_time": self.index}


def calls_json(turn: Turn) -> list[JsonObject]:
    return [{"tool_name": call.tool, "arguments": call.arguments} for call in turn.decision.calls]


def trace_json(rollout: Rollout, episodes: list[Episode]) -> JsonObject:
    """Return a rollout's trace, in the format that its request asked for."""
    traced_turns, provider = [*_traced_turns(rollout, episodes)], rollout.resolved.provider
    head = {
        "session_id": rollout.parts[0].episode_id or rollout.request.run_id,
        "created_at": _timestamp(rollout.parts[0].times[0]),
        "metadata": {
            "run_id": rollout.request.run_id,
            "env_name": rollout.episode_config.env.spec.name,
            "policy_name": rollout.resolved.policy.name,
            "seed": episodes[0].result.seed,
            "trace_correlation_id": rollout.resolved.correlation_id,
        },
    }
    if rollout.request.record.trace_format != "compact":
        # Iterators, as each call holds its whole prompt: a long trace is never in memory at once.
        return head | {
            "session_time_steps": (_time_step(traced, provider) for traced in traced_turns),
            "event_history": (
                event for traced in traced_turns for event in _events(traced, provider)
            ),
            "markov_blanket_message_history": [
                m for traced in traced_turns for m in _messages(traced)
            ],
            "session_metadata": None,
        }
    openings = sum(bool(episode.turns) for episode in episodes)
    return head | {
        "events_count": sum(1 + len(traced.exchanges) for traced in traced_turns),
        "messages_count": 2 * openings + sum(1 + len(traced.turn.steps) for traced in traced_turns),
        "lm_calls": [
            {"turn": traced.index, "role": exchange.role, "model": View(exchange).model}
            | _usage(exchange, provider)
            | {"tool_calls": len(traced.calls_of(exchange))}
            for traced in traced_turns
            for exchange in traced.exchanges
        ],
        "decision_rewards": [_unlocks(traced) for traced in traced_turns],
    }


def _traced_turns(rollout: Rollout, episodes: list[Episode]) -> Iterator[_TracedTurn]:
    index = 0
    for part, episode in zip(rollout.parts, episodes, strict=True):
        unlocks = [*zip(episode.result.achievements, episode.result.unlocked_at, strict=True)]
        for number, (turn, time) in enumerate(zip(episode.turns, part.times[1:], strict=True), 1):
            yield _TracedTurn(
                index, time, turn, episode, [name for name, at in unlocks if at < number]
            )
            index += 1


def _unlocks(traced: _TracedTurn) -> JsonObject:
    """Return the achievements of a turn, and those of them that are new to its episode."""
    gained = [name for step in traced.turn.steps for name in step.achievements]
    first = [name for name in dict.fromkeys(gained) if name not in traced.known]
    return {
        "turn": traced.index,
        "ach_delta": len(gained),
        "unique_delta": len(first),
        "achievements": gained,
        "unique_achievements": first,
    }


def _events(traced: _TracedTurn, provider: str | None) -> list[JsonObject]:
    calls = (_model_event(traced, exchange, provider) for exchange in traced.exchanges)
    return [*calls, _environment_event(traced)]


def _time_step(traced: _TracedTurn, provider: str | None) -> JsonObject:
    return {
        "step_id": f"decision_{traced.index + 1}",
        "step_index": traced.index,
        "timestamp": _timestamp(traced.time),
        "turn_number": traced.index,
        "events": _events(traced, provider),
        "markov_blanket_messages": [*_messages(traced)],
        "step_metadata": _unlocks(traced),
        "completed_at": None,
    }


def _event(traced: _TracedTurn, system: str) -> JsonObject:
    return {
        "system_instance_id": system,
        "time_record": traced.clock,
        "metadata": {"turn": traced.index},
        "event_metadata": None,
        "system_state_before": None,
        "system_state_after": None,
    }


def _environment_event(traced: _TracedTurn) -> JsonObject:
    turn, result = traced.turn, traced.episode.result
    last = turn is traced.episode.turns[-1]
    return _event(traced, "environment") | {
        "reward": turn.reward + result.end_reward * last,
        "terminated": last and result.status == "terminated",
        "truncated": last and result.status == "truncated",
        "system_state_after": observation_json(turn.steps[-1].observation) if turn.steps else None,
    }


def _usage(exchange: Exchange, provider: str | None) -> JsonObject:
    read, _, written, _ = View(exchange).tokens
    return {
        "provider": provider if exchange.maker == "player" else None,
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": read + written,
        "latency_ms": round(exchange.latency * 1000),
    }


def _model_event(traced: _TracedTurn, exchange: Exchange, provider: str | None) -> JsonObject:
    return (
        _event(traced, exchange.role)
        | {"model_name": View(exchange).model}
        | _usage(exchange, provider)
        | {"cost_usd": exchange.cost, "span_id": None, "trace_id": None}
        | {"call_records": [_call_record(traced, exchange, provider)]}
    )


def _call_record(traced: _TracedTurn, exchange: Exchange, provider: str | None) -> JsonObject:
    view, usage = View(exchange), _usage(exchange, provider)
    return {
        "call_id": view.id or f"call_{traced.index}",
        "api_type": "chat_completions" if exchange.dialect == "chat" else exchange.dialect,
        "provider": usage.pop("provider"),
        "model_name": view.model,
        "latency_ms": usage.pop("latency_ms"),
        "usage": usage,
        "request_params": {"raw_params": view.settings},
        "input_messages": [*map(_chat_message, view.messages)],
        "output_messages": [_chat_message(view.reply)] if view.reply else [],
        "output_tool_calls": [
            {
                "name": call.tool,
                "arguments_json": json.dumps(call.arguments),
                "arguments": call.arguments,
                "call_id": call.id,
            }
            for call in traced.calls_of(exchange)
        ],
        "response_raw_json": json.dumps(exchange.response),
    }


def _chat_message(message: Message) -> JsonObject:
    calls = message.as_chat.get("tool_calls")
    return {
        "role": message.role,
        "parts": [*map(_chat_part, message.parts)],
        "tool_call_id": message.tool_call_id,
        "metadata": {"tool_calls": calls} if calls else {},
    }


def _chat_part(part: object) -> JsonObject:
    match part:
        case Image(url):
            return {"type": "image", "uri": url}
        case str(text):
            return {"type": "text", "text": text}
    return {"type": "other", "data": {"part": part}}


def _messages(traced: _TracedTurn) -> Iterator[JsonObject]:
    def message(kind: str, text: str | None, payload: object = None) -> JsonObject:
        return {
            "content": {"text": text, "json_payload": json.dumps(payload) if payload else None},
            "message_type": kind,
            "time_record": traced.clock,
            "metadata": {"turn": traced.index},
        }

    turn, episode = traced.turn, traced.episode
    if turn is episode.turns[0] and episode.briefing and episode.opening:
        yield message("system", episode.briefing.instructions)
        yield message("user", episode.opening.text)
    yield message("assistant", turn.decision.reply, calls_json(turn))
    for step in turn.steps:
        yield message("user", step.observation.text)


def _timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat()
