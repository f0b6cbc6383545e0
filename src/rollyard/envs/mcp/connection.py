"""One session with an MCP server, on a thread of its own.

The `mcp` package's client must be opened and closed by one task, and an episode's calls come from
many, or from plain code.
"""

import asyncio
import atexit
import json
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from typing import TypeVar

import anyio
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION

from rollyard.core.errors import Fault, ToolError, first_of
from rollyard.core.step import Observation
from rollyard.envs.mcp.results import observation_of, without
from rollyard.envs.mcp.transport import Http, Stdio
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redact

T = TypeVar("T")

_THREAD = "rollyard-mcp"
_CLOSE_SECONDS = 10
"""Longer than the `mcp` package takes to close a server's input, signal it and kill it."""

_open: set["Connection"] = set()

# These log whole URLs, keys and all, and the tracebacks of faults that are reported here.
for _name in ("httpx2", "client", "mcp.client.stdio", "mcp.client.streamable_http"):
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD)


class Connection:
    """A session, which starts to open at once. `ready` says when it has, or why it has not."""

    def __init__(self, transport: Stdio | Http, keys: Sequence[str]) -> None:
        self.ready: Future[None] = Future()
        self.definitions: list[JsonObject] = []
        self.instructions = ""
        self._transport, self._keys = transport, keys
        self._loop = asyncio.new_event_loop()
        self._stopped = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=_THREAD, daemon=True)
        _open.add(self)
        self._thread.start()

    def call(self, name: str, arguments: JsonObject) -> Future[Observation]:
        if self not in _open:
            raise self._fault("server_down", "is no longer connected")
        # The caller's context holds its environment, which the session would then keep alive.
        work = self._call(name, arguments)
        return Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def stop(self) -> None:
        """Begin to end the session, and its process if it has one."""
        with suppress(RuntimeError):  # It has ended already.
            self._loop.call_soon_threadsafe(self._stopped.set)

    def close(self) -> None:
        self.stop()
        self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._until_stopped())
            reason = "it was closed"
        except Exception as error:  # noqa: BLE001  (all that the client raises, from any library)
            reason = _reason(first_of(error))
        _open.discard(self)
        if not self.ready.done():
            self.ready.set_exception(self._fault("server_down", f"did not answer ({reason})"))

    async def _until_stopped(self) -> None:
        # anyio's own cancelling, as only that lets the client finish ending its process.
        async with anyio.create_task_group() as group:
            group.start_soon(self._hold)
            await self._stopped.wait()
            group.cancel_scope.cancel()

    async def _hold(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                # The newest protocol has no sessions, by which a server keeps episodes apart.
                client = await stack.enter_async_context(self._new_client("legacy"))
            except Exception as error:
                code = getattr(first_of(error), "code", None)
                if code not in (METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION):
                    raise
                client = await stack.enter_async_context(self._new_client("auto"))
            self._client = client
            self.instructions = without(self._keys, client.instructions or "")
            cursor = None
            while True:
                page = await client.list_tools(cursor=cursor)
                written = (each.model_dump_json(by_alias=True) for each in page.tools)
                self.definitions += (self._parsed(each) for each in written)
                if not (cursor := page.next_cursor):
                    break
            self.ready.set_result(None)
            await anyio.sleep_forever()

    def _new_client(self, mode: str) -> Client:
        return Client(self._transport.open(), mode=mode, validate_tool_results=False)

    async def _call(self, name: str, arguments: JsonObject) -> Observation:
        try:
            result = await self._client.call_tool(name, arguments)
        except ConnectionClosedError as error:
            raise self._fault("server_down", f"was lost in {name} ({_reason(error)})") from None
        except MCPError as error:
            if error.code == INVALID_PARAMS:
                raise ToolError(without(self._keys, error.message)) from None
            raise self._fault("server_error", f"failed in {name} ({error})") from None
        written = result.model_dump_json(by_alias=True, exclude_none=True)
        seen = observation_of(self._parsed(written))
        if result.is_error:
            raise ToolError(seen.text or f"{name} failed.")
        return seen

    def _parsed(self, written: str) -> JsonObject:
        """Return some JSON without the keys, which it may hold escaped, and more than once."""
        once = [json.dumps(key, ensure_ascii=False)[1:-1] for key in self._keys]
        twice = [json.dumps(key, ensure_ascii=False)[1:-1] for key in once]
        return json.loads(without([*twice, *once], written))

    def _fault(self, cause: str, what: str) -> Fault:
        return Fault(cause, redact(f"the MCP server {what}. {self._transport.advice()}"))


def result_of(future: Future[T]) -> T:
    """Wait for a result in short spells, as a time limit can interrupt only between them."""
    while not wait([future], 0.1).done:
        pass
    return future.result()


def _reason(error: BaseException) -> str:
    error = error.__cause__ or error if isinstance(error, ConnectionClosedError) else error
    return str(error).rstrip(".") or type(error).__name__


@atexit.register
def _close_all() -> None:
    left = [*_open]
    for each in left:
        each.stop()
    for each in left:
        each.close()
