"""Tests, run in one worker, that use by name what another worker has defined."""

import builtins
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from .link import Link, came_across

_LONGEST_MESSAGE = 300


class _Builtins(dict[str, Any]):
    """Python's own names, and behind them those that are looked up across the link."""

    link: Link
    entry_point: str

    def __missing__(self, name: str) -> object:
        wanted = self.entry_point if name == "candidate" else name
        value = self.link.ask("name", wanted, *self.link.heap.twins)
        if callable(value):  # Any other may be a variable, which is read anew each time.
            self[name] = value
        return value


class Checker:
    """The tests' side of a link. Its names stay from one test to the next."""

    def __init__(self) -> None:
        sys.modules["__main__"] = module = ModuleType("__main__")
        self._builtins = _Builtins()
        self._names = vars(module)
        self._names["__builtins__"] = self._builtins

    def connect(
        self, entry_point: str, twins: Sequence[str], allowed: Sequence[str] | None
    ) -> None:
        """Start a link to a new process. It may replace no built-in name but `entry_point`."""
        if old := vars(self._builtins).get("link"):
            old.is_lost = True
        self._builtins.link = Link(self._names, guarded=True, allowed=allowed)
        self._builtins.link.heap.twins = twins
        self._builtins.entry_point = entry_point
        self._builtins.clear()
        self._builtins.update(vars(builtins))
        self._builtins.pop(entry_point, None)

    def test(self, code: str) -> tuple[str, str]:
        """Run statements. Return `pass`, `fail`, `error` or `lost`, and what was raised."""
        link, outcome = self._builtins.link, ("pass", "")
        try:
            exec(compile(code, "<test>", "exec"), self._names)
        except BaseException as error:  # noqa: BLE001  (whatever it raises is its verdict)
            outcome = _verdict(error, not came_across(error)), _said(error)
        return ("lost", "a value could not be passed on") if link.is_lost else outcome

    def usage(self) -> tuple[bool, list[str]]:
        """Return whether the link was used, and which methods were given the tests' values."""
        return self._builtins.link.was_asked, sorted(self._builtins.link.used)


def _verdict(error: BaseException, is_ours: bool) -> str:
    if is_ours and type(error) is SystemExit:  # As `unittest.main()` ends.
        return "fail" if error.code else "pass"
    return "fail" if is_ours and isinstance(error, AssertionError) else "error"


def _said(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE].removesuffix(": ")
    except BaseException:  # noqa: BLE001  (its text may be the other side's to give)
        return type(error).__name__
