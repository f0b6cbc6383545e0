"""Running the application on a port, or its MCP side on standard input and output."""

import asyncio
import gc
import logging
import math
import signal
import socket
import threading
from itertools import chain
from types import FrameType
from typing import Any, BinaryIO

import uvicorn
from fastapi import FastAPI

from rollyard.mcp import jsonrpc, protocol
from rollyard.serve import mcp
from rollyard.serve.bodies import parse
from rollyard.serve.errors import ApiError
from rollyard.serve.responses import dumps
from rollyard.serve.service import Service
from rollyard.util import heartbeat, supervisor
from rollyard.util.machine import allow_many_files
from rollyard.util.sockets import BACKLOG

log = logging.getLogger(__name__)

_REPLY_TIMEOUT_S = 10
"""The seconds that requests get to answer once they have been cut off."""
_STALLED = 2.0
_KEEP_ALIVE = 75
"""Longer than clients keep an idle connection, so that none is closed just as it is used."""


def listen(app: FastAPI, listener: socket.socket) -> None:
    """Serve the application on a bound socket, until a signal stops it."""
    service: Service = app.state.service
    config = uvicorn.Config(
        app,
        log_level="warning",
        # A line for each request would hold its URL, where a careless caller may put a key.
        access_log=False,
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=math.ceil(service.limits.grace_seconds) + _REPLY_TIMEOUT_S,
        ws="websockets-sansio",
        ws_max_size=service.limits.max_body_bytes,
        ws_per_message_deflate=False,
        # A client whose model is generating may not answer a ping for minutes.
        ws_ping_timeout=None,
    )
    allow_many_files()
    # Else each full collection walks all that was imported, and holds up every request meanwhile.
    gc.freeze()
    gc.set_threshold(20_000)
    _Server(config, service).run([listener])


class _Server(uvicorn.Server):
    """Ends late requests itself, so that they are answered and their episodes kept."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    def capture_signals(self) -> Any:
        self._loop = asyncio.get_running_loop()
        heartbeat.beat(self._loop)
        return supervisor.on_stop(self.handle_exit, signal.SIGINT, signal.SIGTERM)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            self._loop.call_soon_threadsafe(self._service.stop_now)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        grace = self._service.limits.grace_seconds
        if running := self._service.gauges()["rollouts_running"]:
            log.warning("Waiting up to %g s for %d rollouts. Ctrl-C ends them now.", grace, running)
        asyncio.get_running_loop().call_later(grace, self._service.stop_now)
        dropping = asyncio.create_task(self._drop_stalled())
        try:
            await super().shutdown(sockets)
        finally:
            dropping.cancel()

    async def _drop_stalled(self) -> None:
        """Drop each connection whose caller has stopped reading, as it would never close."""
        unsent: dict[object, int] = {}
        while True:
            transports = [each.transport for each in self.server_state.connections]
            before, unsent = unsent, {each: each.get_write_buffer_size() for each in transports}
            for transport in transports:
                ending = transport.is_closing() or self._service.stopping
                if ending and 0 < unsent[transport] == before.get(transport):
                    transport.abort()
            await asyncio.sleep(_STALLED)


async def converse(service: Service, requests: BinaryIO, answers: BinaryIO) -> None:
    """Serve one MCP session, a message on each line, until the input ends."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def put(line: bytes) -> None:
        loop.call_soon_threadsafe(lines.put_nowait, line)

    def read() -> None:
        for line in chain(requests, [b""]):
            put(line)

    async def answer(line: bytes) -> None:
        try:
            said = await protocol.answer(
                mcp.SessionTools(service, client_session), parse(line, service.limits)
            )
        except ApiError as api_error:
            said = jsonrpc.failure(None, jsonrpc.PARSE_ERROR, str(api_error))
        if said:
            answers.write(dumps(said) + b"\n")
            answers.flush()

    client_session = service.sessions.open(service.registry.find(None), None)
    threading.Thread(target=read, daemon=True).start()
    heartbeat.beat(loop)
    try:
        with supervisor.on_stop(lambda number, frame: put(b""), signal.SIGTERM):
            # A task for each, so that a ping need not wait for a tool. Calls keep their order.
            async with asyncio.TaskGroup() as group:
                while line := await lines.get():
                    if line.strip():
                        group.create_task(answer(line))
    finally:
        await service.close()
