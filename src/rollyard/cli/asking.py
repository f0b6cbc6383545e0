"""The questions that a command asks before it does what cannot be undone."""

import sys

from rollyard.cli.output import one_line
from rollyard.core.errors import UsageError
from rollyard.rollout.consent import code_to_trust
from rollyard.store.store import Store


def confirm(question: str) -> None:
    """Raise `UsageError` unless the user says yes."""
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was done. Answer y, or give --yes.")


def trusts(store: Store, subject: str) -> bool:
    """Ask before running the code that an imported run names, if any, and return True."""
    run = store.run(subject.partition("/")[0])
    if code := code_to_trust(run):
        confirm(f"The run '{run.id}' was imported, and this will run {code}. Go on?")
    return True
