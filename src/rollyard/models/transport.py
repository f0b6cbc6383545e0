"""One HTTP request to a model server, and its whole answer, streamed or not."""

import errno
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin

import aiohttp
from aiohttp.abc import AbstractResolver

from rollyard.core.errors import Fault, out_of
from rollyard.models.dialects import DIALECTS
from rollyard.models.endpoints import Endpoint, origin
from rollyard.models.errors import quote
from rollyard.models.json_repair import loads
from rollyard.models.relay import Relay
from rollyard.util.http import http_session, timeouts
from rollyard.util.redaction import redact, redacted

LARGEST_REPLY = 64 * 2**20
_MOST_REDIRECTS = 20
_REAL_KEY = 12
"""A shorter key may be a placeholder such as `anything`, which a model is free to say."""


class Answer(NamedTuple):
    """What a server sent. `parsed` is the body's JSON without any key, or None."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    parsed: object


class Transport:
    """A pool of connections to one endpoint, made when it is first used."""

    def __init__(
        self, endpoint: Endpoint, timeout: float, resolver: AbstractResolver | None = None
    ) -> None:
        self.endpoint = endpoint
        self.has_answered = False
        self._timeout, self._resolver = timeout, resolver
        self._keys = [key for key in endpoint.secrets if len(key) >= _REAL_KEY]
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self,
        payload: bytes,
        headers: Mapping[str, str] | None = None,
        *,
        streams: bool = False,
        relay: Relay | None = None,
    ) -> Answer:
        """Send a request. Raises `Fault` if no whole answer comes.

        The time limit is for all of it; or, if it `streams`, for each silence.
        """
        endpoint = self.endpoint
        session = self._session = self._session or http_session(
            endpoint.headers, self._resolver, total=self._timeout
        )
        limit = timeouts(silence=self._timeout) if streams else session.timeout
        method, url, data = "POST", endpoint.url, payload or None
        try:
            for _ in range(_MOST_REDIRECTS):
                async with session.request(
                    method,
                    url,
                    data=data,
                    headers=headers,
                    allow_redirects=False,
                    proxy=endpoint.proxy,
                    timeout=limit,
                ) as response:
                    self.has_answered = True
                    answer = await self._read(response, relay)
                if answer.status != 303 or not (url := _same_host(url, answer.headers)):
                    break
                method, data = "GET", None  # Modal's way to say that the reply is still coming.
        except (aiohttp.ClientError, OSError) as error:
            # Not chained, as aiohttp's errors hold the whole URL and the headers.
            raise self._connection_fault(error) from None
        return answer

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _read(self, response: aiohttp.ClientResponse, relay: Relay | None) -> Answer:
        endpoint, chunks, size, unsent = self.endpoint, [], 0, b""
        streamed = response.headers.get("Content-Type", "").startswith("text/event-stream")
        if relay:
            relay.reset()
        while chunk := await response.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > LARGEST_REPLY:
                most = f"{LARGEST_REPLY:,} bytes"
                raise Fault("reply_too_large", f"{endpoint.shown} sent more than {most}.")
            if relay and streamed and response.status == 200:
                # In whole events, so that a key cannot slip through in two halves.
                events, gap, unsent = (unsent + chunk.replace(b"\r", b"")).rpartition(b"\n\n")
                await relay.add(self._without_keys(events + gap))
        if relay and unsent:
            await relay.add(self._without_keys(unsent + b"\n\n"))
        body = b"".join(chunks)
        if streamed:
            stream = DIALECTS[endpoint.dialect].Stream()
            for line in body.splitlines():
                stream.add(line)
            parsed = stream.whole() or loads(body)
            if parsed is None and response.status == 200:
                raise Fault("connection_lost", f"the stream from {endpoint.shown} broke off.")
        else:
            parsed = loads(body)
        # An error may quote a part of the key. A reply is touched only if it holds all of it.
        text = str(parsed).encode() if streamed and self._keys else body
        if self._keys and (response.status != 200 or any(k.encode() in text for k in self._keys)):
            parsed = redacted(parsed, self._keys)
        return Answer(response.status, response.headers, body, parsed)

    def _without_keys(self, events: bytes) -> bytes:
        if any(key.encode() in events for key in self._keys):
            return redact(events.decode(errors="replace"), self._keys).encode()
        return events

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


def _same_host(url: str, headers: Mapping[str, str]) -> str:
    """Return where a redirect leads, or "" if that is elsewhere, as the key would go along."""
    try:
        target = urljoin(url, headers["Location"])
        return target if origin(target) == origin(url) and "@" not in target.split("/")[2] else ""
    except (KeyError, ValueError):
        return ""
