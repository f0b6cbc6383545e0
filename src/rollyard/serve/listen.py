"""Running the application on a port, or its MCP side on standard input and output."""

import asyncio
import errno
import gc
import signal
import socket
import threading
from collections.abc import Callable
from typing import BinaryIO

import uvicorn
from fastapi import FastAPI

from rollyard.core.errors import UsageError
from rollyard.serve import mcp
from rollyard.serve.bodies import parse
from rollyard.serve.limits import Limits
from rollyard.serve.refusals import Refusal, dumps
from rollyard.serve.service import Service

_BACKLOG = 4096
_KEEP_ALIVE = 75
"""Longer than clients keep an idle connection, so that none is closed just as it is used."""


def bind(host: str, port: int) -> socket.socket:
    """Done first, so that a busy port is told of before any environment has loaded."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UsageError(
                f"port {port} is already in use. Choose another with --port."
            ) from None
        raise UsageError(
            f"cannot listen on {host}:{port} ({error}). Check --host and --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def listen(app: FastAPI, listener: socket.socket, limits: Limits) -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        # A line for each request would hold its URL, where a careless caller may put a key.
        access_log=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=limits.grace_seconds,  # type: ignore[arg-type]
        ws="websockets-sansio",
        ws_max_size=limits.max_body_bytes,
        ws_per_message_deflate=False,
        # A client whose model is generating may not answer a ping for minutes.
        ws_ping_timeout=None,
    )
    _allow_many_files()
    # Else each full collection walks all that was imported, and holds up every request meanwhile.
    gc.freeze()
    # uvicorn raises the signal again once it has stopped, which would make a clean stop a failure.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    uvicorn.Server(config).run([listener])


async def converse(service: Service, requests: BinaryIO, answers: BinaryIO) -> None:
    """One MCP session, a message on each line, until the input ends."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()
    put: Callable[[bytes], object] = lambda line: loop.call_soon_threadsafe(lines.put_nowait, line)  # noqa: E731
    threading.Thread(target=lambda: [*map(put, requests), put(b"")], daemon=True).start()
    signal.signal(signal.SIGTERM, lambda number, frame: put(b""))
    live = service.sessions.open(service.offers.find(None), None)
    try:
        while line := await lines.get():
            try:
                message = parse(line, service.limits) if line.strip() else {}
                answer = await mcp.answer(service, live, message)
            except Refusal as refusal:
                answer = mcp.failure(None, mcp.PARSE_ERROR, str(refusal))
            if answer:
                answers.write(dumps(answer) + b"\n")
                answers.flush()
    finally:
        await service.close()


def _allow_many_files() -> None:
    """A rollout holds two sockets, and the usual soft limit is 1,024 or fewer."""
    try:
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    except (ImportError, ValueError, OSError):
        return
