"""What may name a run."""

import re
import secrets
from datetime import UTC, datetime

from rollyard.core.errors import UsageError

_RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def check_run_id(name: object) -> None:
    if not (isinstance(name, str) and _RUN_ID.fullmatch(name)):
        allowed = "up to 100 letters, digits, '_', '.' or '-'"
        raise UsageError(f"{repr(name)[:120]} cannot name a run. Use {allowed}.")


def new_run_id(subject: str) -> str:
    stamp = f"{datetime.now(UTC):%m%d-%H%M}-{secrets.token_hex(3)}"
    return f"{as_run_id(subject.lower())[:40]}-{stamp}"


def as_run_id(text: str) -> str:
    """Return the valid run id that is nearest to any text."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:90] or "run"
