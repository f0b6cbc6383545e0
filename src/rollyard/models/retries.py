"""Whether a failed request is sent again, and after how long."""

import random
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from rollyard.core.errors import FatalFault, Fault
from rollyard.models.limiter import LONGEST_RETRY_AFTER, Limiter

RETRIES = 6
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_OUTAGE = 600.0
_LONGEST_ERRORS = 150.0
"""For how long several requests that all get a 500 are taken for an outage, and not as bad."""
_RETRIES_TO_FIND = 2
"""A server that has never taken a connection is most likely not there."""

# Apart from the global generator, which an environment may have seeded.
_jitter = random.Random()


class Retries:
    """The failures of one request.

    Those that are the endpoint's, a rate limit or an outage, are waited out in its limiter. Only
    those that may be the request's own count against its retries. If the user has set a number of
    retries, all count, but for a rate limit that lets other requests through.
    """

    def __init__(self, limiter: Limiter, most: int | None) -> None:
        self._limiter, self._most = limiter, most
        self._failures = self._counted = 0
        self._completed = limiter.completed
        self._errors, self._fails_alone = 0, False
        self._completed_at_error: int | None = None

    def delay(self, fault: Fault, status: int | None, headers: Mapping[str, str]) -> float:
        """Return the seconds to wait before the next attempt, or raise if there is to be none."""
        limiter, asked = self._limiter, retry_after(headers, time.time())
        if asked > LONGEST_RETRY_AFTER:
            wait = f"It asks for a wait of {asked:.0f} s, so resume the run after that."
            raise FatalFault(fault.cause, f"{fault} {wait}") from None
        counts = self._counts(fault.cause, status)
        self._failures, self._completed = self._failures + 1, limiter.completed
        if not counts:
            if limiter.stalled_for > LONGEST_OUTAGE:
                lasted = f"That has gone on for {LONGEST_OUTAGE / 60:.0f} minutes."
                raise FatalFault(fault.cause, f"{fault} {lasted} Resume the run later.") from None
            return asked * _jitter.uniform(1, 1.1)
        self._counted += 1
        most = RETRIES if self._most is None else self._most
        if fault.cause == "unreachable" and not limiter.has_answered:
            most = min(most, _RETRIES_TO_FIND)
        if self._counted <= most:
            backoff = min(FIRST_BACKOFF * 2 ** (self._counted - 1), LONGEST_BACKOFF)
            return max(asked, backoff) * _jitter.uniform(1, 1.25)
        if not limiter.has_answered:
            remedy = "It has never answered: check the address, and that the server is running."
            raise FatalFault("unreachable", f"{fault} {remedy}") from None
        remedy = " Leave out --retries to wait for it." if fault.cause == "rate_limited" else ""
        raise Fault(fault.cause, f"{fault} (Attempts: {self._failures}.){remedy}") from None

    def _counts(self, cause: str, status: int | None) -> bool:
        limiter = self._limiter
        if self._most is not None:
            return not (cause == "rate_limited" and limiter.completed > self._completed)
        if cause in ("rate_limited", "unreachable") or status in (503, 529):
            return not limiter.has_answered
        if cause not in ("server_error", "connection_lost"):
            return True
        # It may be this request that the server cannot handle, or the server may be down.
        self._errors += 1
        self._fails_alone |= self._completed_at_error not in (None, limiter.completed)
        self._completed_at_error = limiter.completed
        if self._fails_alone:
            return True
        if status == 502 or (limiter.completed and status is None):
            return False
        others_fail = limiter.completed and limiter.refusals > self._errors
        return not others_fail or limiter.stalled_for > _LONGEST_ERRORS


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """Return the seconds that the server asks us to wait, given as a number or a date; or 0."""
    if (millis := headers.get("Retry-After-Ms", "").strip()).replace(".", "", 1).isdecimal():
        return float(millis) / 1000
    value = headers.get("Retry-After", "").strip()
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        moment = parsedate_to_datetime(value)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now)
    except (ValueError, OverflowError):
        return 0.0
