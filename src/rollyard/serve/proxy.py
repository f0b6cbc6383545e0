"""Passing a request on to a model server, with a key that the caller never sees."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias

import aiohttp
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from rollyard.core.errors import Fault
from rollyard.core.model import Exchange
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.requests import with_family_rules
from rollyard.models.endpoints import Endpoint
from rollyard.models.errors import diagnose, is_bad_call
from rollyard.models.gateway.replies import error_body
from rollyard.models.gateway.streams import error_event
from rollyard.models.json_repair import loads
from rollyard.models.prices import ListPrice, cost_of
from rollyard.models.transport import LARGEST_REPLY
from rollyard.models.view import View
from rollyard.serve.errors import ApiError
from rollyard.serve.responses import dumps
from rollyard.serve.url_policy import GuardedResolver
from rollyard.util.http import http_session
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redact

_DROPPED = ("stop_after_tool_calls", "thinking_mode", "thinking_budget", "reasoning")
_PASSED_ON = ("content-type", "retry-after", "x-request-id", "x-ratelimit-")
_SILENCE = 600.0
"""The seconds that a model server may send nothing for."""

Record: TypeAlias = Callable[[Exchange, Exception | None], Awaitable[None] | None]
"""Records a call, with the error that spoilt it. What it returns ends when the call is stored."""


def without_trainers_fields(body: JsonObject) -> JsonObject:
    """Return the body less the fields that synth-ai's trainers add and providers do not take."""
    return {key: value for key, value in body.items() if key not in _DROPPED}


def messages_of(body: JsonObject) -> list[JsonObject]:
    messages = body.get("messages")
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        raise ApiError(422, "invalid_request", "messages must be a list of objects.")
    return messages


def prepared(body: JsonObject, hint: str = "", *, replies: bool = False) -> JsonObject:
    """Return a request as a provider takes it, with `hint` added to its system message."""
    request, messages = without_trainers_fields(body), messages_of(body)
    if hint:
        request["messages"] = _hinted(messages, hint)
    return with_family_rules(request, replies=replies)


def _hinted(messages: list[JsonObject], hint: str) -> list[JsonObject]:
    system = [each for each in messages if each.get("role") in ("system", "developer")]
    if any(dumps(hint)[1:-1] in dumps(each.get("content")) for each in system):
        return messages
    # Some chat templates take one system message, and only at the start.
    if not system or system[0] is not messages[0]:
        return [{"role": "system", "content": hint}, *messages]
    content = system[0].get("content") or ""
    if isinstance(content, list):
        return [system[0] | {"content": [*content, {"type": "text", "text": hint}]}, *messages[1:]]
    return [system[0] | {"content": f"{content}\n\n{hint}".lstrip()}, *messages[1:]]


class Proxy:
    """Forwards chat requests over one pool of connections."""

    def __init__(self) -> None:
        self._http: aiohttp.ClientSession | None = None

    async def forward(
        self, to: Endpoint, request: JsonObject, record: Record | None = None
    ) -> Response:
        """Send the request on, and return its response, streamed or whole, with keys redacted."""
        self._http = self._http or http_session(resolver=GuardedResolver(), silence=_SILENCE)
        call = _Call(to, request, record)
        try:
            answer = await self._http.post(
                to.url,
                data=dumps(request),
                headers=to.headers,
                allow_redirects=False,
                proxy=to.proxy,
            )
            # With no Location among them, the caller cannot follow a redirect with its key either.
            headers = {k: v for k, v in answer.headers.items() if k.lower().startswith(_PASSED_ON)}
            if answer.status == 200 and answer.content_type == "text/event-stream":
                return _Relay(answer, _events(answer, to, call), headers)
            async with answer:
                body = _redacted(await _read(answer), to, thorough=answer.status != 200)
        except (aiohttp.ClientError, OSError) as error:
            status = 504 if isinstance(error, TimeoutError) else 502
            message = f"{to.shown} gave no answer ({type(error).__name__})."
            await call.failed(Fault("unreachable", message))
            raise ApiError(status, "provider_unreachable", message) from None
        except ApiError as api_error:
            await call.failed(Fault(api_error.code, str(api_error)))
            raise
        except asyncio.CancelledError:
            call.given_up()
            raise
        if record:
            await call.answered(answer.status, loads(body), body)
        return Response(body, answer.status, headers)

    async def close(self) -> None:
        http, self._http = self._http, None
        if http:
            await http.close()


class _Call:
    """One forwarded call. It is recorded once, however it ends."""

    def __init__(self, to: Endpoint, request: JsonObject, record: Record | None) -> None:
        self.record = record
        self._to, self._request, self._began = to, request, time.perf_counter()

    async def answered(self, status: int, reply: object, body: bytes = b"") -> None:
        response = reply if isinstance(reply, dict) else {}
        if (status == 200 and DIALECTS[self._to.dialect].is_reply(reply)) or is_bad_call(reply):
            storing = self._record_once(response, None)
        else:
            text = body[:4000].decode(errors="replace")
            storing = self._record_once(response, diagnose(status, reply, text, self._to))
        if storing:
            await storing

    async def failed(self, fault: Fault) -> None:
        if storing := self._record_once({}, fault):
            await storing

    def given_up(self, completion: JsonObject | None = None) -> None:
        """Record a call whose caller has left, perhaps once it had all of the completion."""
        message = f"the agent hung up before {self._to.shown} had answered."
        self._record_once(
            completion or {}, None if completion else Fault("request_timeout", message)
        )

    def _record_once(self, response: JsonObject, error: Exception | None) -> Awaitable[None] | None:
        record, self.record = self.record, None
        if record is None:
            return None
        exchange = Exchange(self._request, response, time.perf_counter() - self._began)
        exchange.dialect = self._to.dialect
        exchange.cost = 0.0 if error else cost_of(View(exchange), None, self._price())
        exchange.error = str(error) if error else None
        return record(exchange, error)

    def _price(self) -> ListPrice:
        return ListPrice(str(self._request.get("model")), self._to)


class _Relay(StreamingResponse):
    """A streamed response that hangs up on the model server when it ends, to stop generation."""

    def __init__(
        self,
        answer: aiohttp.ClientResponse,
        events: AsyncGenerator[bytes, None],
        headers: dict[str, str],
    ) -> None:
        super().__init__(events, headers=headers)
        self._answer, self._events = answer, events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._answer, aclosing(self._events):
            await self.stream_response(send)


async def _read(answer: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in answer.content.iter_any():
        body += chunk
        if len(body) > LARGEST_REPLY:
            raise ApiError(502, "reply_too_large", f"the reply is over {LARGEST_REPLY:,} bytes.")
    return bytes(body)


async def _events(
    answer: aiohttp.ClientResponse, to: Endpoint, call: _Call
) -> AsyncGenerator[bytes, None]:
    """Yield a stream's bytes in whole lines, so that a key cannot slip through in two halves."""
    accumulator, rest = DIALECTS[to.dialect].Stream(), b""
    broken = Fault("connection_lost", f"the stream from {to.shown} broke off.")

    async def record_reply() -> None:
        reply = accumulator.whole()
        await (call.answered(200, reply) if reply else call.failed(broken))

    try:
        async for chunk in answer.content.iter_any():
            lines, newline, rest = (rest + chunk).rpartition(b"\n")
            if len(rest) > LARGEST_REPLY:
                raise OSError
            lines = _redacted(lines + newline, to, thorough=b'"error"' in lines)
            for line in lines.splitlines() if call.record else ():
                accumulator.add(line)
            # Before the caller hears the end, as it may act on the reply at once.
            if call.record and accumulator.ended:
                await record_reply()
            yield lines
        rest = _redacted(rest, to, thorough=True)
        if call.record:
            accumulator.add(rest)
            await record_reply()
        yield rest
    except (aiohttp.ClientError, OSError):
        await call.failed(broken)
        said = error_body(to.dialect, 502, broken.cause, str(broken))
        yield b"\n" + error_event(to.dialect, said)
    finally:
        reply = accumulator.whole() if call.record else None
        call.given_up(reply if DIALECTS[to.dialect].is_reply(reply) else None)


def _redacted(body: bytes, to: Endpoint, *, thorough: bool) -> bytes:
    """Return the body with the endpoint's keys hidden.

    An error may quote a part of the key. A completion is touched only if it holds all of it.
    """
    if thorough or any(len(key) > 11 and key.encode() in body for key in to.secrets):
        return redact(body.decode(errors="replace"), to.secrets).encode()
    return body
