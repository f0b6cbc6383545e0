"""Finding the JSON objects in what a judge wrote, among its prose, fences and formulas."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from rollyard.util.json import JsonObject

_MOST_OBJECTS = 200
_START = re.compile(r"""\{\s*["']""")
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])*'|[{}]""", re.S)
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|["\\/]|[bfnrt](?![a-z]*\{))|\\""")
_LAST_COMMA = re.compile(r",(\s*[}\]])")


def own_objects(
    said: str, fields: Collection[str], quoted: Collection[JsonObject] = ()
) -> list[JsonObject] | None:
    """Return the objects in a reply, less those that it only `quoted`. Keys are in lower case.

    It is None if one of `fields` is a key of an object that cannot be read: it may be the verdict.
    """
    found, rest = [], said
    for text, value in _objects(said):
        rest = rest.replace(text, "", 1)
        found.append(value)
    if re.search(rf"""["']({"|".join(map(re.escape, fields))})["']\s*:""", rest, re.I):
        return None
    alone = len(found) == 1 and not rest.strip().strip("`").removeprefix("json").strip()
    return found if alone else [each for each in found if each not in quoted]


def objects_in(value: object) -> list[JsonObject]:
    """Return the objects that stand in some data, or in any text within it."""
    if isinstance(value, str):
        return [each for _, each in _objects(value)]
    if isinstance(value, dict):
        return [_lowered(value), *objects_in([*value.values()])]
    return (
        [each for inner in value for each in objects_in(inner)] if isinstance(value, list) else []
    )


def _objects(text: str) -> Iterator[tuple[str, JsonObject]]:
    """Yield each readable JSON object in a text, with the text that spells it."""
    at = 0
    for _ in range(_MOST_OBJECTS):
        if not (start := _START.search(text, at)):
            return
        written = text[start.start() : _end(text, start.start())]
        if isinstance(value := _read(written), dict):
            yield written, value
            at = start.start() + len(written)
        else:
            at = start.end()


def _end(text: str, start: int) -> int:
    """Return the position just past the brace that closes the one at `start`, or `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return start


def _read(written: str) -> object:
    """Return the value of JSON with raw line breaks, LaTeX or last commas; or of Python's form."""
    mended = _ESCAPE.sub(lambda escape: escape[0] if escape[1] else r"\\", written)
    for attempt in (written, mended, _LAST_COMMA.sub(r"\1", mended)):
        try:
            return json.loads(attempt, strict=False, object_pairs_hook=_once)
        except (ValueError, RecursionError):
            pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return _lowered(ast.literal_eval(written)) if "'" in written[:20] else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _once(pairs: list[tuple[str, object]]) -> JsonObject:
    """Return the pairs as an object with lower-case keys. A key with two values is an error."""
    found: JsonObject = {}
    for key, value in pairs:
        if found.setdefault(key.strip().lower(), value) != value:
            raise ValueError("a key has two values")
    return found


def _lowered(value: Any) -> Any:
    if not isinstance(value, dict):
        return [*map(_lowered, value)] if isinstance(value, list) else value
    return {str(key).strip().lower(): _lowered(each) for key, each in value.items()}
