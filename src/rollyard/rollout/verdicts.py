"""Reading a judge's scores from its reply."""

import re
from collections.abc import Collection, Iterator, Sequence

from rollyard.core.record import Verdict
from rollyard.models.json_objects import own_objects
from rollyard.util.json import JsonObject
from rollyard.util.text import encodable

_NUMBER = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:/\s*1(?:\.0*)?\s*)?")
_REASONS = ("reason", "reasoning", "explanation", "rationale", "justification")


def verdict_schema(names: Sequence[str]) -> JsonObject:
    """Return the `response_format` that holds a server to one score for each criterion."""

    def record(properties: JsonObject) -> JsonObject:
        closed = {"required": [*properties], "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}

    one = record({"reason": {"type": "string"}, "score": {"type": "number"}})
    schema = {"name": "verdict", "strict": True, "schema": record(dict.fromkeys(names, one))}
    return {"type": "json_schema", "json_schema": schema}


def read_verdicts(
    said: str, names: Sequence[str], turn: int | None, quoted: Collection[JsonObject] = ()
) -> list[Verdict] | None:
    """Return a verdict for each criterion, or None if one has no score, or two that differ.

    `quoted` has the objects in the episode itself. The judge may repeat them, but not as its own.
    """
    objects, verdicts = own_objects(said, ["score", *names], quoted) or [], []
    for name in names:
        entries = [entry for each in objects for entry in _entries(each, name, len(names) == 1)]
        scores = {*map(_score, entries)}
        if len(scores) != 1 or (score := scores.pop()) is None:
            return None
        verdicts.append(Verdict(name, score, encodable(_reason(entries[-1])), turn))
    return verdicts


def _entries(value: object, name: str, only: bool) -> Iterator[object]:
    """Yield what is said of a criterion, however deep. The `only` one need not be named."""
    if isinstance(value, list):
        for each in value:
            yield from _entries(each, name, False)
    elif isinstance(value, dict):
        key = name.strip().lower()
        label = value.get("name", value.get("criterion"))
        if "score" in value and (str(label).lower() == key if label else only and key not in value):
            yield value
        elif key in value:
            yield value[key]
        else:
            yield from _entries([*value.values()], name, False)


def _score(entry: object) -> float | None:
    score = entry.get("score") if isinstance(entry, dict) else entry
    if isinstance(score, str) and (number := _NUMBER.fullmatch(score)):
        score = float(number[1])
    return float(score) if isinstance(score, int | float) and 0 <= score <= 1 else None


def _reason(entry: object) -> str:
    given = (entry.get(name) for name in _REASONS) if isinstance(entry, dict) else ()
    return next((each for each in given if isinstance(each, str)), "")
