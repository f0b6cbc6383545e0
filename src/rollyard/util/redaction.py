"""Keeping keys, and parts of keys, out of what is logged, shown or stored."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import SecretStr

HIDDEN = "[hidden]"

_KEY_NAME = re.compile(r"(^|_)(API_?KEY(_ALIASES)?|ACCESS_KEY|SECRET(_KEY)?|TOKEN|PASSWORD)$", re.I)
_WORD = re.compile(r"[\w*+/=~-]+(?:(?:\.+|…)[\w*+/=~-]+)*(?:\.{2,}|…)?")
_MASK = re.compile(r"\*+|\.{2,}|…")
_MIN_FRAGMENT = 8
"""A run of this many of a key's characters is taken to be part of it."""


_ALWAYS = re.compile(r"(api_?key|password|authorization)$", re.I)
_PERHAPS = re.compile(r"(key|token|secret)$", re.I)
_KEY_LIKE = re.compile(r"(?=.*\d)[\w.~+/=-]{12,}")

_remembered: set[str] = set()


def remember(keys: Iterable[str]) -> None:
    """Have `redact` hide these from now on, wherever they turn up."""
    _remembered.update(key for key in keys if len(key) >= _MIN_FRAGMENT)


def remembered() -> list[str]:
    """Return the keys that `remember` was given, such as a judge's or one among the options."""
    return [*_remembered]


def keys_in(value: object, name: object = "") -> Iterator[str]:
    """Yield the keys in a user's settings, at any depth: by their type, or their name and look."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from keys_in(inner, inner_name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from keys_in(inner, name)
    elif isinstance(value, str) and value:
        named = str(name).replace("-", "_")
        if _ALWAYS.search(named) or (_PERHAPS.search(named) and _KEY_LIKE.fullmatch(value)):
            yield value


def redacted(value: Any, keys: Iterable[str]) -> Any:
    """Return JSON with `redact` applied to all its text."""
    if isinstance(value, dict):
        return {redacted(name, keys): redacted(each, keys) for name, each in value.items()}
    if isinstance(value, list):
        return [redacted(each, keys) for each in value]
    return redact(value, keys) if isinstance(value, str) else value


def redact(text: str, keys: Iterable[str] = ()) -> str:
    """Hide each word that holds part of one of `keys`, or of a key in the process's environment.

    Providers quote a wrong key with its middle masked, so a search for the whole would miss it.
    """
    known = {key for key in keys if key} | _environment_keys() | _remembered
    if not known:
        return text
    for key in sorted(known, key=len, reverse=True):
        whole = re.escape(key)
        text = re.sub(
            whole if len(key) >= _MIN_FRAGMENT else rf"(?<!\w){whole}(?!\w)", HIDDEN, text
        )
    runs = {run for key in known for run in _runs(key) if not _is_ordinary(run)}

    def tells(word: str) -> bool:
        if not runs.isdisjoint(_runs(word)):
            return True
        head, *rest = _MASK.split(word)
        return bool(rest) and any(
            (len(head) > 1 and key.startswith(head))
            or (len(rest[-1]) > 1 and key.endswith(rest[-1]))
            for key in known
        )

    return _WORD.sub(lambda word: HIDDEN if tells(word[0]) else word[0], text)


def has_key(text: str) -> bool:
    """Return whether the text holds the whole of a key that is in the process's environment."""
    return any(key in text and not _is_ordinary(key) for key in _environment_keys())


def _runs(text: str) -> Iterable[str]:
    return (text[start : start + _MIN_FRAGMENT] for start in range(len(text) - _MIN_FRAGMENT + 1))


def _is_ordinary(run: str) -> bool:
    """Return whether a fragment is a plain word, as in the made-up key `wrong-password`."""
    return run.isalpha() and run.islower()


def _environment_keys() -> set[str]:
    return {
        key
        for name, value in os.environ.items()
        if _KEY_NAME.search(name)
        for key in map(str.strip, value.split(","))
        if len(key) >= _MIN_FRAGMENT
    }
