"""Flags that several commands share, and flags that need parsing."""

import io
import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

StoreFlag = Annotated[
    Path | None,
    typer.Option(
        "--store", metavar="DIR", help="The store. [default: $ROLLYARD_STORE or .rollyard]"
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def flag(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def pairs(flag_name: str, items: list[str] | None, marks: str, form: str) -> dict[str, str]:
    """Split each item at the first of `marks`. A bad item is not quoted: it may hold a key."""
    found = {}
    for item in items or ():
        at = min((item.index(mark) for mark in marks if mark in item), default=0)
        if not item[:at].strip():
            raise typer.BadParameter(f"write it as {form}.", param_hint=flag_name)
        found[item[:at].strip()] = item[at + 1 :]
    return found


def json_object(flag_name: str, text: str | None) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text or "{}"), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise typer.BadParameter("""give a JSON object, like '{"top_k": 20}'.""", param_hint=flag_name)


def listed(flag_name: str, text: str | None) -> Any:
    """A list, from JSON or from words with commas between them."""
    if text is None or not text.lstrip().startswith("["):
        return text and [word.strip() for word in text.split(",")]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise typer.BadParameter("it is not valid JSON.", param_hint=flag_name) from None


def load_env_file(path: Path | None = None) -> None:
    """Take variables from the file, or else from `.env` if there is one. Those already set win."""
    from dotenv import dotenv_values

    from rollyard.core.text import read_text

    if path or Path(".env").is_file():
        for name, value in dotenv_values(
            stream=io.StringIO(read_text(path or Path(".env")))
        ).items():
            if value is not None:
                os.environ.setdefault(name, value)
