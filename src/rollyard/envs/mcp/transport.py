"""The two ways to reach an MCP server, each of which can say why it failed."""

import os
import shlex
import shutil
import ssl
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, TextIO, cast

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from rollyard.core.adapters import Server
from rollyard.core.errors import UsageError

_KEPT_LOG = 400
_CONNECT_SECONDS = 20

_tls = cache(ssl.create_default_context)
"""Shared, as to load the certificates takes longer than to open a session."""


class Stdio:
    """A server that is a process. Of our variables it gets only a few, such as PATH and HOME."""

    def __init__(self, server: Server, variables: Mapping[str, str], folder: Path) -> None:
        try:
            program, *arguments = shlex.split(server, posix=os.name != "nt")
        except ValueError as error:
            raise UsageError(
                f"'{server.shown}' is not a command: {error}. Write it as for a shell."
            ) from None
        if not folder.is_dir():
            raise UsageError(f"the server cannot run in {folder}, as that is no folder. Make it.")
        beside = str(folder / program) if Path(program).name != program else program
        if not shutil.which(beside, path=variables.get("PATH")):
            raise UsageError(
                f"there is no program '{Server(program).shown}' to run. Install it, or give the "
                "whole command, such as 'python server.py', or a URL with http://."
            )
        self._command = StdioServerParameters(
            command=beside, args=arguments, env=dict(variables), cwd=folder
        )
        self._log: IO[bytes] | None = None
        self._said = ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        # Appended to, so that to read it does not move the place where the server writes.
        with tempfile.TemporaryFile("a+b") as log:
            self._log = log
            try:
                async with stdio_client(self._command, cast(TextIO, log)) as streams:
                    yield streams
            finally:
                self.advice()

    def advice(self) -> str:
        if (log := self._log) and not log.closed:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 10 * _KEPT_LOG))
            words = log.read().decode(errors="replace").split()
            self._said = " ".join(words)[-_KEPT_LOG:]
        return f"Its log ends: {self._said}" if self._said else "Try its command by hand."


class Http:
    """A server at a URL, which speaks streamable HTTP."""

    def __init__(self, server: Server, headers: Mapping[str, str]) -> None:
        if not server.lower().startswith(("http://", "https://")):
            raise UsageError(f"{server.shown} is not an http or https URL. Give one, or a command.")
        self._url, self._headers = str(server), dict(headers)
        self._status = 200

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        http = httpx2.AsyncClient(
            headers=self._headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            event_hooks={"response": [self._note]},
            verify=_tls(),
            trust_env=False,
        )
        transport = streamable_http_client(
            self._url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        )
        async with http, transport as streams:
            yield streams

    def advice(self) -> str:
        if self._status in (401, 403):
            return f"It answered {self._status}. Give its key as api_key, or in headers."
        answered = f"It answered {self._status}. " * (self._status >= 300)
        return f"{answered}Check that it is running, and its URL, which often ends in /mcp."

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code
