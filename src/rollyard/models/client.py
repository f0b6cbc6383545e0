"""A model behind an OpenAI-compatible server."""

import asyncio
import errno
import random
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from pydantic_core import to_json

from rollyard.core.errors import FatalFault, Fault, out_of
from rollyard.core.model import Exchange
from rollyard.models.endpoints import Endpoint
from rollyard.models.errors import PASSING, diagnose, is_bad_call, quote
from rollyard.models.json_repair import loads
from rollyard.util.http import http_session
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redacted

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 300.0
LARGEST_REPLY = 64 * 2**20
_RETRIES_TO_FIND = 2
"""A server that has never taken a connection is most likely not there."""
_GAVE_UP = ("error", "abort", "insufficient_system_resource")
_SAME_REJECTIONS = 3
"""A server that has completed nothing, and refuses this often in the same words, always will."""
_REAL_KEY = 12
"""A shorter key may be a placeholder such as `anything`, which a model is free to say."""

# Apart from the global generator, which an environment may have seeded.
_jitter = random.Random()


class ServerModel:
    """A `Model` on an OpenAI-compatible server, with retries.

    All the episodes of a run share its one pool of connections.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        timeout: float,
        retries: int,
        resolver: AbstractResolver | None = None,
    ) -> None:
        self._resolver = resolver
        self.endpoint = endpoint
        self._timeout = timeout
        self._retries = retries
        self._keys = [key for key in endpoint.secrets if len(key) >= _REAL_KEY]
        self._session: aiohttp.ClientSession | None = None
        self._has_answered = False
        self._has_completed = False
        self._rejections: Counter[str] = Counter()

    async def open(self) -> None:
        """Do nothing, as the first request connects."""

    async def complete(self, request: JsonObject) -> Exchange:
        payload = to_json(request)
        for attempt in count(1):
            asked = 0.0
            started = time.perf_counter()
            try:
                status, headers, body = await self._post(payload)
                latency = time.perf_counter() - started
                if status != 200:
                    asked = retry_after(headers, time.time())
                return Exchange(request, self._read(status, body), latency, attempt)
            except Fault as fault:
                self._raise_if_final(fault, attempt, asked)
            backoff = min(FIRST_BACKOFF * 2 ** (attempt - 1), LONGEST_BACKOFF)
            await asyncio.sleep(max(asked, backoff) * _jitter.uniform(1, 1.25))
        raise AssertionError("unreachable")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _post(self, payload: bytes) -> tuple[int, Mapping[str, str], bytes]:
        endpoint = self.endpoint
        self._session = self._session or http_session(
            endpoint.headers, self._resolver, total=self._timeout
        )
        try:
            async with self._session.post(
                endpoint.url, data=payload, allow_redirects=False, proxy=endpoint.proxy
            ) as response:
                self._has_answered = True
                body = bytearray()
                while chunk := await response.content.readany():
                    body += chunk
                    if len(body) > LARGEST_REPLY:
                        size = f"{LARGEST_REPLY:,} bytes"
                        raise Fault("reply_too_large", f"{endpoint.shown} sent more than {size}.")
                return response.status, response.headers, bytes(body)
        except (aiohttp.ClientError, OSError) as error:
            # Not chained, as aiohttp's errors hold the whole URL and the headers.
            raise self._connection_fault(error) from None

    def _connection_fault(self, error: Exception) -> Fault:
        shown = self.endpoint.shown
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
            return out_of("files")
        if isinstance(error, aiohttp.ClientResponseError):
            words = quote(error.message, self.endpoint)
        else:
            words = quote(str(error).replace(self.endpoint.url, shown), self.endpoint)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Fault("unreachable", f"{shown} could not be reached: {words}.")
        if isinstance(error, TimeoutError):
            late = f"sent no reply within the --request-timeout of {self._timeout:g} s"
            return Fault("request_timeout", f"{shown} {late}.")
        return Fault("connection_lost", f"the connection to {shown} broke: {words}.")

    def _read(self, status: int, body: bytes) -> JsonObject:
        """Return the completion in a response, or raise what its error means."""
        parsed: Any = loads(body)
        if status == 200 and is_completion(parsed):
            self._has_completed = True
            if any(key.encode() in body for key in self._keys):
                parsed = redacted(parsed, self._keys)
        elif isinstance(parsed, dict) and is_bad_call(parsed):
            parsed = redacted(parsed, self._keys)
        else:
            raise diagnose(status, parsed, body[:4000].decode(errors="replace"), self.endpoint)
        response: JsonObject = parsed
        return response

    def _raise_if_final(self, fault: Fault, attempt: int, asked: float) -> None:
        """Raise unless the request is worth another attempt.

        `asked` is the server's Retry-After.
        """
        if fault.cause == "forbidden" and self._has_completed:
            # The key works, so a filter has objected to this one conversation.
            raise Fault(fault.cause, fault.message) from None
        if fault.cause == "bad_request" and not self._has_completed:
            self._rejections[fault.message] += 1
            if self._rejections[fault.message] >= _SAME_REJECTIONS:
                raise FatalFault(fault.cause, f"{fault} Check the model's settings.") from None
        if fault.cause not in PASSING and fault.cause != "unreachable":
            raise fault
        if asked > LONGEST_RETRY_AFTER:
            wait = f"It asks for a wait of {asked:.0f} s, so resume the run after that."
            raise FatalFault(fault.cause, f"{fault} {wait}") from None
        absent = fault.cause == "unreachable" and not self._has_answered
        if attempt <= (min(self._retries, _RETRIES_TO_FIND) if absent else self._retries):
            return
        if not self._has_answered:
            remedy = "It has never answered: check the address, and that the server is running."
            raise FatalFault("unreachable", f"{fault} {remedy}") from None
        raise Fault(fault.cause, f"{fault} (Attempts: {attempt}.)") from None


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


def is_completion(body: object) -> bool:
    """Return whether a body is a chat completion that the server did not give up on."""
    match body:
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            reason = choice.get("finish_reason")
            return bool(message or reason) and reason not in _GAVE_UP
    return False
