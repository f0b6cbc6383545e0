"""The server's API keys, and the check of a caller's."""

import hashlib
import hmac
from collections.abc import Iterable, Iterator

from starlette.types import Scope

from rollyard.util.redaction import redact

_MOST_KEYS = 64


class Keys:
    """The API keys that the server accepts."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = tuple(keys)
        self._digests = [_digest(key.encode()) for key in self._keys]

    def admit(self, scope: Scope) -> bool:
        """Return whether a request's headers hold one of the keys."""
        # Digests have one length, and every pair is compared, so the time tells nothing.
        presented = map(_digest, _presented(scope["headers"]))
        return any([hmac.compare_digest(a, b) for a in presented for b in self._digests])  # noqa: C419

    def is_in(self, text: str) -> bool:
        """Return whether a key is in the text.

        It is not constant-time, so admit the caller first.
        """
        return any(key in text for key in self._keys)

    def redact(self, text: str) -> str:
        return redact(text, self._keys)


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()


def _presented(headers: Iterable[tuple[bytes, bytes]]) -> Iterator[bytes]:
    for name, value in headers:
        if name == b"x-api-key":
            yield value
        elif name == b"x-api-keys":
            yield from value.split(b",")[:_MOST_KEYS]
        elif name == b"authorization" and value[:7].lower() == b"bearer ":
            yield value[7:]
