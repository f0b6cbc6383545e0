"""Another's OpenEnv server, played over its websocket: `openenv:http://localhost:8000`."""

import asyncio
import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import aiohttp
from pydantic import SecretStr
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from rollyard.core.adapters import Server
from rollyard.core.env import Env
from rollyard.core.errors import FatalFault, Fault, ToolError, UsageError
from rollyard.core.step import Observation, Step
from rollyard.core.tools import Tool
from rollyard.envs.mcp.results import observation_of, picture_in, without
from rollyard.mcp.reply_tool import REPLY
from rollyard.util.aio import run_blocking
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


@dataclass(frozen=True, slots=True)
class About:
    """What a server says of itself. `tools` is empty unless its actions are calls of tools."""

    metadata: JsonObject
    action: JsonObject
    tools: list[JsonObject]
    is_rollyard: bool

    @staticmethod
    async def of(session: Session) -> "About":
        schemas, metadata, tools = await session.get("schema"), {}, []
        if not isinstance(action := schemas.get("action"), dict):
            raise session.fault("server_error", "has no action's schema. Give its base URL")
        with suppress(Fault):
            metadata = await session.get("metadata")
        # It is the caller's notes, and no part of a move.
        fields = {k: v for k, v in action.get("properties", {}).items() if k != "metadata"}
        if not fields or fields.get("type", {}).get("const") in ("call_tool", "list_tools"):
            try:
                await session.open()
                tools = await session.list_tools()
            finally:
                await session.close()
        only_text = [*schemas.get("observation", {}).get("properties", ())] == ["text"]
        return About(metadata, action | {"properties": fields}, tools, only_text and bool(tools))


class OpenEnv(Env):
    """Play the environment for the most reward."""

    version = "1"
    tool_timeout = 1e6
    """A wait for a free session is no hang. Each message has the `timeout` option's limit."""
    about: ClassVar[About]

    def __init__(
        self,
        url: str,
        api_key: SecretStr | None = None,
        reset: Mapping[str, Any] = {},
        timeout: float = 60.0,
        wait: float = 900.0,
        exact: bool = True,
    ) -> None:
        """
        Args:
            url: The server's base URL.
            api_key: A bearer token.
            reset: Further arguments for the server's reset, beside the seed.
            timeout: Seconds for each of the server's answers.
            wait: Seconds for a full server to free a session, after which the run stops.
            exact: Whether the seed and the actions alone determine an episode.
        """
        self._session = Session({"url": url, "api_key": api_key, "timeout": timeout, "wait": wait})
        self._asked, self._listed, self._told = reset, self.about.tools, None

    @classmethod
    def __rollyard_attributes__(cls, options: Mapping[str, Any]) -> dict[str, object]:
        url = options["url"]
        if not url.lower().startswith(("http://", "https://", "ws://", "wss://")):
            raise UsageError(f"{url.shown} is not a URL. Write it as http://localhost:8000.")
        if not (0 < options["timeout"] < 1e9 and options["wait"] >= 0):
            raise UsageError("timeout or wait is out of range. Give seconds, above 0.")
        try:
            about = run_blocking(About.of(Session(options)))
        except Fault as fault:
            raise UsageError(fault.message) from None
        served = " ".join(str(about.metadata.get(key) or "") for key in ("name", "version")).strip()
        version = f"{cls.version} with {served}" if served else cls.version
        replies = about.is_rollyard and any(map(_is_reply, about.tools))
        decided = {"about": about, "exact": options["exact"], "version": version}
        return decided | ({"reply": _reply} if replies else {})

    def instructions(self) -> str:
        metadata = self.about.metadata
        if self.about.is_rollyard:
            return self._told or metadata.get("readme_content") or ""
        return f"{super().instructions()}\n\n{metadata.get('description') or ''}".strip()

    def tools(self) -> Sequence[Tool]:
        if not self.about.tools:
            step = {"name": "step", "description": "Take one action."}
            return [Tool.from_schema(step | {"parameters": self.about.action}, self._step)]
        offered = (each for each in self._listed if not _is_reply(each))
        return [Tool.from_schema(each, partial(self._call, each["name"])) for each in offered]

    async def reset(self, seed: int) -> Observation:
        await self._session.open()
        answer, failed = await self._session.ask("reset", {**self._asked, "seed": seed})
        if failed:
            raise self._session.failure("reset", answer)
        if self.about.tools:  # They may depend on the task.
            self._listed = await self._session.list_tools() or self._listed
        self._told = (answer.get("metadata") or {}).get("instructions")
        return self._observe(answer["observation"])

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, name: str, /, **arguments: Any) -> Step:
        return await self._step(type="call_tool", tool_name=name, arguments=arguments)

    async def _step(self, /, **action: Any) -> Step:
        answer, failed = await self._session.ask("step", action)
        if failed:
            if told := self._complaints(answer):
                raise ToolError(told)
            raise self._session.failure("a step", answer)
        fields, reward, done = answer["observation"], answer.get("reward") or 0, answer.get("done")
        if not (self.about.tools and (error := fields.get("error"))):
            seen = self._observe(fields)
        else:
            error = error if isinstance(error, dict) else {"message": error}
            if error.get("error_type") in ("timeout", "transport_error"):
                raise self._session.failure(f"tool {action['tool_name']}", error)
            told = str(error.get("message")).removeprefix("Error: ")
            if not (reward or done):
                raise ToolError(told)
            seen = Observation(f"Error: {told}")
        cut = bool(done and (answer.get("metadata") or {}).get("truncated") is True)
        return Step(seen, reward, bool(done) and not cut, truncated=cut)

    def _complaints(self, error: JsonObject) -> str | None:
        """Return why the server refused an action; or None if the error is the server's own."""
        if error.get("code") != "VALIDATION_ERROR":
            return None
        told = []
        for each in error.get("errors", ()):
            place = [*map(str, each.get("loc", ()))]
            # A bad observation gets the same code as a bad action.
            if place and place[0] not in self.about.action["properties"]:
                return None
            told.append(f"{'.'.join(place)}: {each.get('msg')}".removeprefix(": "))
        return "; ".join(told) or str(error.get("message"))

    def _observe(self, fields: JsonObject) -> Observation:
        if self.about.is_rollyard:
            own = ("text", "pictures", "tool_name", "result", "error")
            data = {key: value for key, value in fields.items() if key not in own}
            found = (picture_in(each.partition(",")[2]) for each in fields.get("pictures", ()))
            return Observation(fields["text"], data or None, [p for p in found if p is not None])
        if self.about.tools and "result" in fields:
            if isinstance(result := fields["result"], dict) and "content" in result:
                return observation_of(result)
            fields = {"result": result}
        # Metadata often holds ids and times, which would make each replay differ.
        data = {k: v for k, v in fields.items() if k != "metadata"} or fields.get("metadata") or {}
        match [*data.values()]:
            case [str(text)]:
                return Observation(text, data)
        return Observation(json.dumps(data, ensure_ascii=False), data)


def _is_reply(tool: JsonObject) -> bool:
    """Return whether this is the tool by which `rollyard serve` takes a plain answer."""
    return (tool["name"], tool.get("description")) == (REPLY.name, REPLY.description)


async def _reply(env: OpenEnv, text: str) -> Step:
    return await env._call(REPLY.name, text=text)
