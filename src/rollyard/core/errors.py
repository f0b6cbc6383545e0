"""The whole error model. What matters about an error is whose fault it is.

- The user's: `UsageError`. Nothing runs, and the command exits with 2.
- The agent's: `ToolError`. It is shown to the agent, and the episode goes on.
- The machinery's: `Fault`, or any other exception in an episode. The episode fails, and is never
  scored. A `FatalFault` would meet every episode, so it stops the run.

`ContextOverflow` is nobody's: the conversation outgrew the model, and the episode is truncated.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import format_exception

from pydantic import ValidationError

from rollyard.util.errors import RollyardError as RollyardError
from rollyard.util.errors import UsageError as UsageError
from rollyard.util.redaction import redact


class StoreError(RollyardError):
    """The store could not be written to. What it held before is safe."""


class ToolError(Exception):
    """Raised by a tool to refuse a call. The agent reads the message and plays on."""


class Fault(RollyardError):
    """The machinery failed. Reports count failed episodes by `cause`, a short snake_case name."""

    def __init__(self, cause: str, message: str, traceback: str = "") -> None:
        super().__init__(cause, message, traceback)
        self.cause = str(cause)
        self.message = str(message)
        self.traceback = traceback

    def __str__(self) -> str:
        return self.message


class FatalFault(Fault):
    """A fault that every episode would meet, such as a wrong key or an unknown model."""


class CostLimit(FatalFault):
    """The run has spent what it may. Its episodes under way are left unfinished, and not failed."""


class ContextOverflow(Exception):
    """The conversation no longer fits the model's context."""


def as_fault(error: BaseException, cause: str, culprit: str) -> Fault:
    """Return an unexpected exception as a `Fault`, with its traceback and with keys redacted."""
    message = f"{culprit} raised {type(error).__name__}: {error}".removesuffix(": ")
    return Fault(cause, redact(message), redact("".join(format_exception(error))))


def out_of(what: str) -> FatalFault:
    """Return the fault of a process that the system allows no more threads, files or processes."""
    flag = "-n" if what == "files" else "-u"
    remedy = f"Lower --parallel, or raise `ulimit {flag}`."
    return FatalFault(f"too_many_{what}", f"the system allows no more {what} at once. {remedy}")


class BadArguments(ValueError):
    """A call's arguments do not fit its tool. The agent is told why."""


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(
        f"{what} needs the '{extra}' extra. In rollyard's folder, run: pip install \".[{extra}]\""
    )


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError:
        raise missing_extra(what, extra) from None


def first_of(error: BaseException) -> BaseException:
    """Return the first exception inside nested exception groups."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the nearest known name, or ""."""
    by_lower = {each.lower(): each for each in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def complaints(error: ValidationError, most: int = 3) -> str:
    """Return pydantic's errors on one line, such as `number: input should be a valid integer`."""
    found = []
    for each in error.errors(include_url=False)[:most]:
        place = ".".join(map(str, each["loc"]))
        message = each["msg"].removeprefix("Value error, ")
        prefix = f"{place}: " if place else ""
        found.append(prefix + message[:1].lower() + message[1:])
    if error.error_count() > most:
        found.append(f"and {error.error_count() - most} more")
    return "; ".join(found)
