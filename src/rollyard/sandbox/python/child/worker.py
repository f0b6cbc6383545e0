"""A sandboxed worker process: it runs what it is sent, and answers with plain data."""

import builtins
import json
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .channel import LINKED, receive, send
from .checker import Checker
from .link import Link
from .plain import decoded, encoded, framed

_LONGEST_MESSAGE = 300


def serve() -> None:
    """Answer requests from the host, and from a linked worker, until the channel closes."""
    # A real module, as dataclasses and pickle look a class's module up by its name.
    names = vars(sys.modules.setdefault("submission", ModuleType("submission")))
    link, checker = None, None
    while True:
        if (body := receive()).startswith(LINKED):
            link = link or Link(names, guarded=False)
            link.serve(body)
            continue
        verb, subject, given = json.loads(body)
        try:
            if verb == "check":
                checker = checker or Checker()
                answer = framed(["value", encoded(getattr(checker, subject)(*given))])
            elif verb == "run":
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


def _borrowed(name: str) -> Callable[..., Any]:
    """Return a stub that calls the host's function of that name."""

    def call(*arguments: object, **keywords: object) -> Any:
        send(framed(["call", [name, encoded([arguments, keywords])]]))
        return decoded(json.loads(receive()))

    return call
