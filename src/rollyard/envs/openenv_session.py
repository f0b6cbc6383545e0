"""A session on an OpenEnv server, and the wait for one when the server is full."""

import asyncio
import json
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import aiohttp
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from rollyard.core.adapters import Server
from rollyard.core.errors import FatalFault, Fault
from rollyard.envs.mcp.results import without
from rollyard.util.http import http_session
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redact

log = logging.getLogger(__name__)

_UNHEARD = logging.Logger("unheard", logging.CRITICAL + 1)
"""For `websockets`, whose own log holds keys."""
_LONGEST_MESSAGE = 256 << 20
_POLL_SECONDS = 0.1

_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
"""The episodes that wait for a session, for each event loop and server."""


class Session:
    """A websocket, for which the server keeps one instance of its environment."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._url, self._seconds, self._wait = (options[n] for n in ("url", "timeout", "wait"))
        key = options["api_key"] and options["api_key"].get_secret_value()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._keys = [*Server(self._url).keys, key or ""]
        self._socket: ClientConnection | None = None

    async def get(self, route: str) -> JsonObject:
        """Return what one of the server's HTTP routes gives."""
        try:
            async with (
                http_session(self._headers, total=self._seconds) as http,
                http.get(self._at("http", route)) as answer,
            ):
                if answer.status in (401, 403):
                    raise self.fault("server_error", "wants its key. Give it as --set api_key=KEY")
                if answer.status != 200:
                    told = f"answered {answer.status} for /{route}. Give the server's base URL"
                    raise self.fault("server_error", told)
                return self._read(await answer.read())
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._down(error) from None

    async def open(self) -> None:
        """Connect. If the server is full, wait in turn for one of its sessions to end."""
        queue = _queues.setdefault((asyncio.get_running_loop(), self._url), asyncio.Lock())
        if not queue.locked() and await self._is_admitted():
            return
        _warn_full(Server(self._url).shown)
        async with queue:
            deadline = time.monotonic() + self._wait
            while not await self._is_admitted():
                if time.monotonic() > deadline:
                    told = f"had no free session for {self._wait:g} s. Raise its limit"
                    raise FatalFault(*self.fault("server_full", f"{told}, or --set wait").args)
                await asyncio.sleep(_POLL_SECONDS)

    async def ask(self, kind: str, data: JsonObject | None = None) -> tuple[JsonObject, bool]:
        """Send a message. Return the data of its answer, and whether that is an error."""
        assert self._socket
        message = {"type": kind} if data is None else {"type": kind, "data": data}
        try:
            async with asyncio.timeout(self._seconds):
                with suppress(ConnectionClosed):  # Its last words may still be there to read.
                    await self._socket.send(json.dumps(message))
                answer = self._read(await self._socket.recv())
        except (ConnectionClosed, TimeoutError) as error:
            raise self._down(error) from None
        return answer.get("data") or {}, answer.get("type") == "error"

    async def list_tools(self) -> list[JsonObject]:
        # As an action, this would count as a step.
        answer, _ = await self.ask("mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        listed = (answer.get("result") or {}).get("tools", ())
        return [each for each in listed if each["name"] != "reset"]  # OpenEnv reserves that name.

    async def close(self) -> None:
        if socket := self._socket:
            self._socket = None
            # The server hangs up once the session is free, so the next episode finds room.
            with suppress(ConnectionClosed, TimeoutError):
                await socket.send('{"type": "close"}')
                await asyncio.wait_for(socket.wait_closed(), 1)
            await socket.close()

    def fault(self, cause: str, what: str) -> Fault:
        return Fault(cause, redact(f"the OpenEnv server at {Server(self._url).shown} {what}."))

    def failure(self, doing: str, error: JsonObject) -> Fault:
        said = str(error.get("errors") or error.get("message"))[:500].rstrip(".")
        return self.fault("server_error", f"failed in {doing}: {said}")

    async def _is_admitted(self) -> bool:
        try:
            self._socket = await connect(
                self._at("ws", "ws"),
                additional_headers=self._headers,
                proxy=None,
                open_timeout=self._seconds,
                close_timeout=1,
                ping_interval=None,  # A server may answer none during a long step.
                max_size=_LONGEST_MESSAGE,
                logger=_UNHEARD,
            )
        except (WebSocketException, OSError) as error:
            raise self._down(error) from None
        answer, failed = await self.ask("state")
        code = answer.get("code") if failed else None
        if code == "FACTORY_ERROR":
            raise self.failure("making its environment", answer)
        if code == "CAPACITY_REACHED":
            await self.close()
        return code != "CAPACITY_REACHED"

    def _at(self, scheme: str, route: str) -> str:
        parts = urlsplit(self._url)
        path = f"{parts.path.rstrip('/').removesuffix('/ws')}/{route}"
        secure = "s" * (parts.scheme in ("https", "wss"))
        return parts._replace(scheme=scheme + secure, path=path, fragment="").geturl()

    def _read(self, written: str | bytes) -> JsonObject:
        text = written if isinstance(written, str) else written.decode(errors="replace")
        with suppress(ValueError):
            if isinstance(value := json.loads(without(self._keys, text)), dict):
                return value
        raise self.fault("server_error", "did not answer in JSON. Give the server's base URL")

    def _down(self, error: Exception) -> Fault:
        if isinstance(error, TimeoutError):
            remedy = "If it is only slow, raise --set timeout=SECONDS"
            return self.fault("timeout", f"did not answer within {self._seconds:g} s. {remedy}")
        return self.fault("server_down", f"cannot be reached ({error}). Check that it is running")


@cache
def _warn_full(url: str) -> None:
    log.warning("%s has no free session, so episodes wait for one.", url)
