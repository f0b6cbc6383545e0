"""Passing a model server's stream on to a client as it comes."""

import re
from collections.abc import Awaitable, Callable

_LAST_EVENT = re.compile(rb"\[DONE\]|message_stop|response\.(completed|incomplete|failed)")
_USAGE_CHUNK = re.compile(rb'(?m)^data:.*"choices": ?\[\].*\n\n')


class Relay:
    """Passes a stream on in whole events.

    Its start is held back until there is content, so that an early fault can still be retried.
    Its end is held back until `rest`, so that the call is recorded before the client acts on it.
    """

    def __init__(self, send: Callable[[bytes], Awaitable[None]], *, hides_usage: bool) -> None:
        self.started = False
        self._send, self._hides_usage = send, hides_usage
        self.reset()

    def reset(self) -> None:
        self._held, self._ending = bytearray(), False

    async def add(self, events: bytes) -> None:
        """Take some whole events."""
        self._held += _USAGE_CHUNK.sub(b"", events) if self._hides_usage else events
        self._ending = self._ending or bool(_LAST_EVENT.search(events))
        if not self._ending and (self.started or b"delta" in events):
            self.started = True
            await self._send(self.rest())

    def rest(self) -> bytes:
        """Return the events that have not been sent."""
        held, self._held = self._held, bytearray()
        return bytes(held)
