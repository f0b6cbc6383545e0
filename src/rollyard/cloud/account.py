"""The user's Modal account: reaching it, its named objects, and its errors as one line each."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

import modal

from rollyard.core.errors import Fault, UsageError
from rollyard.util.aio import run_blocking
from rollyard.util.redaction import redact

VOLUME = "rollyard"
MOUNT = PurePosixPath("/volume")
"""Where a container finds the volume."""

_TIMEOUT_S = 6.0
"""The seconds that Modal gets to answer at first. Its client would try for over a minute."""
_UNREACHABLE = "Modal cannot be reached. Check the network and status.modal.com, and try again."


def check_name(flag: str, name: str) -> None:
    """Raise unless Modal takes this name. A bad one is not quoted, as it may be a key."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}", name):
        raise UsageError(f"{flag} takes a name of up to 63 letters, digits, '-', '_' and '.'.")


def volume_named(name: str) -> modal.Volume:
    return modal.Volume.from_name(name, create_if_missing=True)


def commit(volume: str) -> None:
    """In a container: have what it wrote to the volume last."""
    try:
        volume_named(volume).commit()
    except RuntimeError as error:
        # A commit may be followed by a reload, which an open file refuses. The commit stands.
        if "open files" not in str(error):
            raise Fault("modal", f"the volume {volume} cannot be written: {error}") from None


@contextmanager
def connected() -> Iterator[None]:
    """Check that Modal answers, and turn its errors in the block into rollyard's."""
    try:
        run_blocking(_greet())
        yield
    except modal.exception.AuthError:
        raise UsageError(
            "Modal has no token here, or refuses it. Run `modal token new`, or set "
            "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET."
        ) from None
    except modal.exception.ConnectionError as error:
        # It tells of a proxy's certificate, and the remedy.
        raise Fault("modal", str(error) if "TLS" in str(error) else _UNREACHABLE) from None
    except (modal.exception.InvalidError, modal.exception.NotFoundError) as error:
        raise UsageError(redact(f"Modal refused: {error}")) from None
    except modal.exception.Error as error:
        raise Fault("modal", redact(f"Modal failed ({type(error).__name__}): {error}")) from None


async def _greet() -> None:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            client = await modal.Client.from_env.aio()
            await client.hello.aio()  # type: ignore[no-untyped-call]
    except TimeoutError:
        raise Fault("modal", _UNREACHABLE) from None
