"""The checks on every request: its origin, its key, its body's limits, and its caller's leaving."""

import asyncio
import codecs
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollyard.mcp.jsonrpc import INVALID_REQUEST, failure
from rollyard.serve.bodies import check_size, parse
from rollyard.serve.errors import ApiError
from rollyard.serve.origins import is_foreign
from rollyard.serve.responses import Json
from rollyard.serve.service import Service
from rollyard.util.fairness import yield_to_loop

OPEN_PATHS = frozenset({"/", "/health", "/health/rollout", "/docs", "/openapi.json"})
"""Every other path needs the key, whether or not a route has it."""

METADATA_PATHS = frozenset({"/metadata", "/schema"})
"""Those that an operator may open too, for OpenEnv's validator."""

STATELESS_PATHS = frozenset(
    {"/rollout", "/info", "/task_info", "/actions", "/schema", "/metadata", "/metrics"}
    | {"/test_auth", "/done", "/proxy/v1/chat/completions", "/proxy/groq/v1/chat/completions"}
)
"""With the open ones, those that any of several servers can answer."""

_NO_SESSIONS = (
    "this address is spread over several containers, so it serves /rollout and /info but keeps no "
    "sessions. Use the app's other address for this."
)
_NO_KEY = "the key is missing or wrong. Send it as X-API-Key, or as Authorization: Bearer."
_FOREIGN = "a page from this Origin may not call. Start the server with --cors-origin ORIGIN."
_EMPTY = "the message is empty. Send initialize, with the server's key."


class RequestMiddleware:
    """ASGI middleware that checks each request before any route sees it."""

    def __init__(
        self, app: ASGIApp, service: Service, origins: Collection[str], open_metadata: bool
    ) -> None:
        self._app = app
        self._origins = origins
        self._open_metadata = open_metadata
        self._open_paths = OPEN_PATHS | METADATA_PATHS if open_metadata else OPEN_PATHS
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        service = self._service
        # Here and not at start-up, as an app that is mounted in another is never started.
        service.wake()
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        if path in self._open_paths and scope["type"] == "http":
            return await self._app(scope, receive, send)

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "none")
                service.metrics.count("requests", route=route, status=message["status"])
            await send(message)

        try:
            speaks_mcp = scope["type"] == "websocket" or path.endswith("/mcp")
            if speaks_mcp and is_foreign(scope, self._origins):
                raise ApiError(403, "foreign_origin", _FOREIGN)
            if not service.keys.admit(scope):
                if self._open_metadata and path == "/mcp" and await self._is_probe(scope, receive):
                    answer = Json(failure(None, INVALID_REQUEST, _EMPTY))
                    return await answer(scope, receive, counted)
                raise ApiError(401, "unauthorised", _NO_KEY)
            if service.stateless and path not in STATELESS_PATHS:
                raise ApiError(409, "no_sessions", _NO_SESSIONS)
            body = await self._read(scope, receive) if scope.get("method") == "POST" else None
        except ApiError as api_error:
            if scope["type"] == "websocket" and not _can_deny(scope):
                return await send({"type": "websocket.close", "code": 1008})
            return await service.refuse(api_error)(scope, receive, counted)
        if body is None:
            return await self._app(
                scope, receive, send if scope["type"] == "websocket" else counted
            )
        await yield_to_loop()
        return await self._while_caller_stays(scope, body, receive, counted)

    async def _is_probe(self, scope: Scope, receive: Receive) -> bool:
        """Return whether the body is the `{}` of OpenEnv's validator. A longer one is not read."""
        if scope.get("method") != "POST" or (b"content-length", b"2") not in scope["headers"]:
            return False
        try:
            return await self._read(scope, receive) == b"{}"
        except ApiError:
            return False

    async def _read(self, scope: Scope, receive: Receive) -> bytes:
        """Return the request's body, once it is known to be JSON within the limits."""
        limits, headers = self._service.limits, dict(scope["headers"])
        if (length := headers.get(b"content-length", b"")).isdigit():
            check_size(int(length[:20]), limits)
        read, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ApiError(400, "hung_up", "the body was cut short.")
            read += message.get("body", b"")
            more = message.get("more_body", False)
            check_size(len(read), limits)
        body = bytes(read).removeprefix(codecs.BOM_UTF8) or b"{}"
        parse(body, limits)
        # It is JSON, whatever `curl -d` calls it.
        others = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        return body

    async def _while_caller_stays(
        self, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        """Handle the request, and cancel it if its caller hangs up."""
        unread = [{"type": "http.request", "body": body}]
        begun = answered = False

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.get_running_loop().create_future()

        async def noted(message: Message) -> None:
            nonlocal begun, answered
            begun = True
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def watch() -> None:
            await receive()
            if not answered:
                self._service.metrics.count("hang_ups")
                cut()

        async with self._service.cut_off() as cut:
            watcher = asyncio.create_task(watch())
            try:
                await self._app(scope, replay, noted)
            finally:
                watcher.cancel()
        if self._service.stopping and not begun:
            api_error = ApiError(503, "shutting_down", "the server stopped before this was done.")
            await self._service.refuse(api_error)(scope, receive, send)


def _can_deny(scope: Scope) -> bool:
    """Return whether the ASGI server can reject a websocket with an HTTP response."""
    return "websocket.http.response" in scope.get("extensions", {})
