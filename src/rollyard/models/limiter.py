"""How many requests may go to one endpoint at once, as learned from those that it turns away.

There is no limit until a request is refused. The limit then falls to the number still in flight,
which the server has shown that it takes. A timer raises it by one at a time: sooner after each
rise that held, and later after each that did not. So the limit settles at a server's cap on
connections, or at the number that uses up its rate. In an outage it falls to none, and the timer
sends one request now and then to see whether the server is back.
"""

import asyncio
import math
from collections import deque
from dataclasses import dataclass
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary, WeakValueDictionary

LONGEST_RETRY_AFTER = 300.0

_FIRST_GAP, _SHORTEST_GAP, _LONGEST_GAP = 0.05, 0.002, 5.0
"""The seconds between two rises of the limit."""
_SOONER, _LATER = 0.7, 1.5
_ROUNDED_WAIT = 1.0
"""`Retry-After` is in whole seconds, so this much says little about when others may try."""


@dataclass(slots=True)
class Permit:
    """The right to send one request. A `probe` is one that a rise of the limit let through."""

    probe: bool = False


class Limiter:
    """The queue for one endpoint. Call `acquire`, send the request, and then call `release`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.has_answered = False
        self.completed = 0
        """How many requests the endpoint has completed."""
        self.refusals = 0
        """How many it has refused since it last completed one."""
        self._loop = asyncio.get_running_loop()
        self._limit = math.inf
        self._in_flight = 0
        self._queue: deque[asyncio.Future[Permit]] = deque()
        self._impatient: set[asyncio.Future[Permit]] = set()
        self._gap = _FIRST_GAP
        self._timer: asyncio.TimerHandle | None = None
        self._held = True
        """Whether the last probe has not been refused."""
        self._paced = False
        """Whether even one request after another is too fast, so that only the timer sends them."""
        self._paused_until = 0.0
        self._trouble = ""
        self._stalled_since: float | None = None

    @property
    def stalled_for(self) -> float:
        """The seconds for which requests have been refused, with none completed."""
        return 0.0 if self._stalled_since is None else self._loop.time() - self._stalled_since

    def waiting_for(self) -> str | None:
        """Return what holds requests back, as a phrase for the progress line, or None."""
        if self.stalled_for >= 1 and self._trouble != "rate_limited":
            return f"waiting for {self.name}, down for {self.stalled_for:.0f} s"
        if (pause := self._paused_until - self._loop.time()) > 0:
            return f"waiting {pause:.0f} s for the rate limit of {self.name}"
        if self._queue or self.stalled_for:
            return f"waiting for the rate limit of {self.name}, {self._in_flight:,} calls at once"
        return None

    async def acquire(self, *, patient: bool = True) -> Permit:
        """Wait until a request may be sent. Unless it is `patient`, it waits out no outage."""
        if self._in_flight < self._limit and not self._queue:
            self._in_flight += 1
            return Permit()
        self._queue.append(turn := self._loop.create_future())
        if not patient:
            self._impatient.add(turn)
        self._set_timer()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise
        finally:
            self._impatient.discard(turn)

    def release(self, *, completed: bool = False) -> None:
        """Give back the place of a request that was not refused."""
        self._in_flight -= 1
        if completed:
            if self._trouble != "rate_limited" and self.stalled_for > _LONGEST_GAP:
                self._limit, self._gap = math.inf, _FIRST_GAP
            self.completed += 1
            self._stalled_since, self.refusals = None, 0
        while self._in_flight < self._limit and self._admit(Permit()):
            pass

    def refused(self, permit: Permit, cause: str, retry_after: float) -> None:
        """Give back the place of a request that the server was too busy for, or did not get."""
        self._in_flight -= 1
        self.refusals += 1
        self._limit, self._trouble, now = self._in_flight, cause, self._loop.time()
        if self._stalled_since is None:
            self._stalled_since = now
        if permit.probe:
            self._gap, self._held = min(self._gap * _LATER, _LONGEST_GAP), False
        elif not self._in_flight and self.completed and cause == "rate_limited":
            self._paced = True
        if _ROUNDED_WAIT < retry_after <= LONGEST_RETRY_AFTER and not self._in_flight:
            self._paused_until = now + retry_after
        self._set_timer()

    def _admit(self, permit: Permit) -> bool:
        """Let the longest waiting request go, and return whether there was one."""
        while self._queue:
            if self._let_go(self._queue.popleft(), permit):
                return True
        return False

    def _let_go(self, turn: asyncio.Future[Permit], permit: Permit) -> bool:
        if waits := not turn.done():
            self._in_flight += 1
            turn.set_result(permit)
        return waits

    def _set_timer(self) -> None:
        if self._queue and not self._timer:
            self._timer = self._loop.call_later(self._gap, self._rise)

    def _rise(self) -> None:
        self._timer = None
        paused = self._loop.time() < self._paused_until
        slow = self._trouble == "rate_limited" and self.stalled_for < _LONGEST_GAP
        for turn in () if paused or slow or self._in_flight else self._impatient:
            self._let_go(turn, Permit())
        if not paused and self._admit(Permit(probe=True)):
            self._paced &= self._in_flight == 1
            self._limit = max(self._limit, self._in_flight - self._paced)
            if self._held:
                self._gap = max(self._gap * _SOONER, _SHORTEST_GAP)
            self._held = True
        self._set_timer()


_LIMITERS: WeakKeyDictionary[asyncio.AbstractEventLoop, WeakValueDictionary[str, Limiter]]
_LIMITERS = WeakKeyDictionary()


def limiter_for(address: str) -> Limiter:
    """Return the limiter that all the open models of this event loop share for an address."""
    shared = _LIMITERS.setdefault(asyncio.get_running_loop(), WeakValueDictionary())
    return shared.get(address) or shared.setdefault(address, Limiter(urlsplit(address).netloc))


def waiting_for() -> list[str]:
    """Return a phrase for each endpoint that holds this event loop's requests back."""
    shared = _LIMITERS.get(asyncio.get_running_loop())
    return [*filter(None, map(Limiter.waiting_for, shared.values()))] if shared else []
