"""An episode for the page: an outline of every turn, and any one turn in full.

Each request to a model repeats its history, so the whole would grow with the square of the turns.
"""

import json
from dataclasses import asdict

from rollyard.core.errors import UsageError
from rollyard.core.json import JsonObject
from rollyard.core.record import Episode, Run, Turn
from rollyard.runs.report import result_json

_GIST = 120


def outline(run: Run, episode: Episode) -> JsonObject:
    result = episode.result
    return result_json(result) | {
        "run_id": run.id,
        "env": run.settings.env,
        "policy": run.settings.policy,
        "end_reward": result.end_reward,
        "tokens": [result.usage.prompt_tokens, result.usage.completion_tokens],
        "failure": result.failure and asdict(result.failure),
        "outline": [*map(_in_brief, episode.turns)],
    }


def detail(episode: Episode, number: int) -> JsonObject:
    """Turn 0 is the opening. The last also has all that came after it."""
    last = len(episode.turns)
    if number > last:
        raise UsageError(f"{episode.result.id} has {last:,} turns. Choose one of those.")
    shown: JsonObject = {"briefing": episode.briefing, "opening": episode.opening}
    if number:
        turn = episode.turns[number - 1]
        earlier = (each.steps[-1].observation for each in episode.turns[: number - 1] if each.steps)
        seen = [episode.opening, *earlier][-1]
        shown = {"seen": seen and seen.text, "decision": turn.decision, "steps": turn.steps}
        shown["exchanges"] = turn.exchanges
    places = (number, None) if number == last else (number,)
    shown["verdicts"] = [each for each in episode.verdicts if each.turn in places]
    if number == last:
        shown |= {"last_exchanges": episode.last_exchanges, "reference": episode.reference}
    return _as_text(shown)


def _as_text(shown: JsonObject) -> JsonObject:
    """A browser's JSON would round a long integer, and reorder keys that are digits."""

    def exact(value: object, indent: int | None = 2) -> str:
        return json.dumps(value, indent=indent, ensure_ascii=False)

    if decision := shown.get("decision"):
        shown["arguments"] = [
            {k: v if isinstance(v, str) else exact(v, None) for k, v in call.arguments.items()}
            for call in decision.calls
        ]
    for key in shown.keys() & {"exchanges", "last_exchanges"}:
        shown[key] = [
            {"exchange": each, "request": exact(each.request), "response": exact(each.response)}
            for each in shown[key]
        ]
    return shown


def _in_brief(turn: Turn) -> JsonObject:
    decision = turn.decision
    calls = (
        f"{call.tool}({json.dumps([*call.arguments.values()], ensure_ascii=False)[1:-1]})"
        for call in decision.calls
    )
    return {
        "gist": (" ".join(calls) or decision.reply or f"no usable call: {decision.unusable}")[
            :_GIST
        ],
        "reward": turn.reward,
        "achievements": [name for step in turn.steps for name in step.achievements],
        "refused": all(step.refused for step in turn.steps),
    }
