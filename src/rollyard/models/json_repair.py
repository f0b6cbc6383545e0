"""Reading the JSON that servers and models really write, into values that can be stored."""

import json
import math

from pydantic_core import from_json

from rollyard.util.json import JsonObject

_DEEPEST = 32


def loads(text: str | bytes) -> object:
    """Return the value of some JSON, or None if it is not JSON.

    Raw line breaks in strings pass. Broken UTF-8 and lone surrogates become replacement marks.
    """
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        pass
    try:
        text = text.decode("utf-8-sig", "replace") if isinstance(text, bytes) else text
        value = json.loads(text, strict=False)
        return from_json(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
    except (ValueError, RecursionError):
        return None


def arguments_from(given: object) -> JsonObject | None:
    """Return a call's arguments, from an object, JSON or JSON in a string; None if broken."""
    for _ in range(2):
        if isinstance(given, str) and given.strip() not in ("", "null"):
            given = loads(given)
            if given is None:
                return None
    if given is None or given == [] or (isinstance(given, str) and given.strip() in ("", "null")):
        return {}
    return given if isinstance(given, dict) and _is_sound(given, _DEEPEST) else None


def _is_sound(value: object, room: int) -> bool:
    """Return whether it can be written as standard JSON, within `room` levels of nesting."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return room > 0 and all(_is_sound(member, room - 1) for member in members)
    return not isinstance(value, float) or math.isfinite(value)
