"""The task app's keys: from the environment, or else from a file in the store."""

import os
import secrets
from pathlib import Path

from rollyard.core.errors import UsageError

KEY_VARIABLE = "ENVIRONMENT_API_KEY"
KEY_FILE = "server.key"


def keys_in_environment() -> list[str]:
    aliases = os.environ.get(f"{KEY_VARIABLE}_ALIASES", "").split(",")
    return [key.strip() for key in (os.environ.get(KEY_VARIABLE, ""), *aliases) if key.strip()]


def stored_key(store: Path) -> str | None:
    try:
        return (store / KEY_FILE).read_text("utf-8-sig").strip() or None
    except (OSError, UnicodeDecodeError):
        return None


def make_key(store: Path) -> str:
    """Return the key in the store's file, which is made if there is none."""
    if key := stored_key(store):
        return key
    file, draft = store / KEY_FILE, store / f".{KEY_FILE}.{secrets.token_hex(4)}"
    try:
        store.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600)
        try:
            draft.write_text(f"ry_{secrets.token_urlsafe(32)}\n")
            # A link never replaces a file, so servers that start together agree on one key.
            file.hardlink_to(draft)
        finally:
            draft.unlink()
    except FileExistsError:
        pass
    except OSError as error:
        raise UsageError(f"{file} cannot be made: {error.strerror}. Set {KEY_VARIABLE}.") from None
    if key := stored_key(store):
        return key
    raise UsageError(f"{file} holds no key. Delete it, or set {KEY_VARIABLE}.")
