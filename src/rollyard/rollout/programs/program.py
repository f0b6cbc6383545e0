"""What plays: a command or a Python function, and how a run records it."""

import hashlib
import inspect
import re
import shlex
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from rollyard.core.errors import UsageError
from rollyard.util.redaction import HIDDEN, redact

Function: TypeAlias = Callable[[str, dict[str, str]], Awaitable[str | None] | str | None]
"""It is given what a command gets as its input and its variables, and returns the plain answer."""
Program: TypeAlias = str | Function

_NAMED_KEY = re.compile(r"((?:key|token|secret|password)[= ]+)(?=\S*\d)\S{8,}", re.I)
_CODE = (".py", ".js", ".mjs", ".ts", ".sh", ".rb")


def described(program: Program) -> tuple[str, str | None]:
    """Return a program's name with no key in it, and a hash of its source where that is at hand."""
    if callable(program):
        name, sources = getattr(program, "__qualname__", type(program).__name__), []
        with suppress(OSError, TypeError):
            sources.append(inspect.getsource(program).encode())
    else:
        name, sources = _without_keys(program), [*map(Path.read_bytes, _scripts(program))]
    return name, hashlib.sha256(b"\0".join(sources)).hexdigest()[:16] if sources else None


def _without_keys(command: str) -> str:
    return redact(_NAMED_KEY.sub(rf"\1{HIDDEN}", command)) if isinstance(command, str) else ""


def _scripts(command: object) -> list[Path]:
    """Return the files of code that a command names. Raises `UsageError` if it is no command."""
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise UsageError("the program must be a command, such as 'python agent.py', or a function.")
    if sys.platform == "win32":
        raise UsageError("a command can be the program only on Linux or macOS. Give a function.")
    with suppress(ValueError, OSError):
        words = map(Path, shlex.split(command))
        return [word for word in words if word.suffix in _CODE and word.is_file()]
    return []
