"""A confined process: it runs what it is sent, and answers with plain data."""

import builtins
import json
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .plain import decoded, encoded, framed

LINE = 3
"""The one file that it has open, besides three that lead nowhere."""
_LONGEST_MESSAGE = 300


def serve() -> None:
    # A real module, as dataclasses and pickle look a class's module up by its name.
    names = vars(sys.modules.setdefault("submission", ModuleType("submission")))
    while True:
        verb, subject, given = _receive()
        try:
            if verb == "run":
                names |= {name: _borrowed(name) for name in given}
                exec(compile(subject, "<code>", "exec"), names)
                answer = framed(["value", None])
            elif subject not in names:
                raise NameError(f"no function named '{subject}' is defined")
            else:
                arguments, keywords = decoded(given)
                answer = framed(["value", encoded(names[subject](*arguments, **keywords))])
        except BaseException as error:  # noqa: BLE001  (whatever it raises is its answer)
            kind = next(k for k in type(error).__mro__ if getattr(builtins, k.__name__, None) is k)
            answer = framed(["error", [kind.__name__, str(error)[:_LONGEST_MESSAGE]]])
        send(answer)


def send(data: bytes) -> None:
    while data:
        data = data[os.write(LINE, data) :]


def _borrowed(name: str) -> Callable[..., Any]:
    """A function that runs on the other side."""

    def call(*arguments: object, **keywords: object) -> Any:
        send(framed(["call", [name, encoded([arguments, keywords])]]))
        return decoded(_receive())

    return call


def _receive() -> Any:
    return json.loads(_read(int.from_bytes(_read(4))))


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(LINE, size - len(data))):
            os._exit(0)
        data += more
    return data
