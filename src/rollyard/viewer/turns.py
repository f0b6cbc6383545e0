"""An episode for the page: an outline of every turn, and any one turn in full.

Each request to a model repeats its history, so the whole would grow with the square of the turns.
"""

import json
from copy import copy
from dataclasses import asdict

from rollyard.core.errors import UsageError
from rollyard.core.model import Exchange
from rollyard.core.record import Episode, Run, Turn
from rollyard.core.step import Observation, Step
from rollyard.models.view import Image, Message, ToolCall, View
from rollyard.stats.report import result_json
from rollyard.util.json import JsonObject

_GIST = 120


def outline(run: Run, episode: Episode) -> JsonObject:
    """Return an episode's result, with one short line for each turn."""
    result = episode.result
    return result_json(result) | {
        "run_id": run.id,
        "env": run.settings.env,
        "policy": run.settings.player,
        "end_reward": result.end_reward,
        "tokens": [result.usage.prompt_tokens, result.usage.completion_tokens],
        "failure": result.failure and asdict(result.failure),
        "verdicts": episode.verdicts,
        "has_calls": any(each.maker == "player" for each in episode.exchanges),
        "outline": [*map(_in_brief, episode.turns)],
    }


def detail(episode: Episode, number: int) -> JsonObject:
    """Return one turn in full. Turn 0 is the opening, and the last has all that came after it."""
    last = len(episode.turns)
    if number > last:
        raise UsageError(f"{episode.result.id} has {last:,} turns. Choose one of those.")
    opening = episode.opening
    shown: JsonObject = {"briefing": episode.briefing, "opening": opening, "data": [_data(opening)]}
    shown["starts"] = episode.starts
    shown["exchanges"] = [*map(as_exchange, episode.opening_exchanges)]
    if number:
        earlier = (each.steps[-1].observation for each in episode.turns[: number - 1] if each.steps)
        seen = [opening, *earlier][-1]
        shown = decided(turn := episode.turns[number - 1])
        shown["exchanges"] = [*map(as_exchange, turn.exchanges)]
        shown["seen"] = None if episode.starts else seen and seen.text
    shown["verdicts"] = [each for each in episode.verdicts if each.turn == number]
    if number == last:
        shown["last_exchanges"] = [*map(as_exchange, episode.last_exchanges)]
        shown["last_diff"] = episode.last_files and episode.last_files.diff
        shown["program_log"] = episode.program_log
        shown["reference"] = None if episode.reference is None else as_text(episode.reference)
    return shown


def as_text(value: object, indent: int | None = 2) -> str:
    """Return a value as text, as a browser's JSON would round long integers and reorder keys."""
    return value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False)


def decided(turn: Turn) -> JsonObject:
    """Return a turn's decision, and what came of it."""
    return {
        "decision": turn.decision,
        "arguments": [
            {name: as_text(value, None) for name, value in call.arguments.items()}
            for call in turn.decision.calls
        ],
        "steps": [_without_files(step) if step.files else step for step in turn.steps],
        "diffs": [step.files and step.files.diff for step in turn.steps],
        "data": [_data(step.observation) for step in turn.steps],
    }


def _without_files(step: Step) -> Step:
    step = copy(step)
    step.files = None
    return step


def _data(seen: Observation | None) -> str | None:
    return as_text(seen.data) if seen and seen.data else None


def as_exchange(made: Exchange) -> JsonObject:
    view = View(made)
    return {
        **{
            name: getattr(made, name)
            for name in ("agent", "maker", "latency", "attempts", "error", "cost")
        },
        "messages": [*map(as_said, view.messages)],
        "reply": view.reply and as_said(view.reply),
        "stop_reason": view.stop_reason,
        "tokens": view.tokens._asdict(),
        "request": as_text(made.request),
        "response": as_text(made.response),
    }


def as_said(message: Message) -> JsonObject:
    parts = (
        {"image": part.url} if isinstance(part, Image) else {"text": as_text(part)}
        for part in message.parts
    )
    calls = [f"{call.name}({_arguments(call)})" for call in message.tool_calls]
    said = {"role": message.role, "reasoning": message.reasoning, "parts": [*parts], "calls": calls}
    return said | {"refusal": message.as_chat.get("refusal")}


def _arguments(call: ToolCall) -> str:
    if call.arguments is None:
        return as_text(call.written)
    return as_text(json.dumps(call.arguments, ensure_ascii=False))


def _in_brief(turn: Turn) -> JsonObject:
    decision = turn.decision
    calls = (
        f"{call.tool}({json.dumps([*call.arguments.values()], ensure_ascii=False)[1:-1]})"
        for call in decision.calls
    )
    gist = " ".join(calls) or decision.reply or f"no usable call: {decision.unusable}"
    return {
        "gist": gist[:_GIST],
        "agent": turn.agent,
        "reward": turn.reward,
        "achievements": [name for step in turn.steps for name in step.achievements],
        "refused": all(step.refused for step in turn.steps),
    }
