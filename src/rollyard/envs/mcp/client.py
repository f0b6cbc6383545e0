"""An MCP server's tools, for any environment to offer."""

import os
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import SecretStr

from rollyard.core.adapters import Server
from rollyard.core.errors import UsageError, needing
from rollyard.core.step import Observation
from rollyard.core.tools import Tool
from rollyard.util.files import expanded
from rollyard.util.redaction import keys_in, remember

with needing("mcp", "McpClient"):
    from rollyard.envs.mcp.connection import Connection, result_of
    from rollyard.envs.mcp.transport import Http, Stdio


class McpClient:
    """A session with an MCP server: a command that speaks on stdio, or a URL.

    It connects when first used. It ends, with its process, on `close` or when it is dropped.
    A URL is sent `api_key` as a bearer token, and `headers`. A command runs in `cwd`, with
    `variables` and with none of this process's keys.
    """

    def __init__(
        self,
        server: str,
        *,
        api_key: str | SecretStr | None = None,
        headers: Mapping[str, str | SecretStr] = {},
        variables: Mapping[str, str | SecretStr] = {},
        cwd: str | os.PathLike[str] = ".",
    ) -> None:
        self._connection: Connection | None = None
        server = Server(server.strip())
        if server.is_url and variables:
            raise UsageError("a server at a URL gets no variables. Give api_key or headers.")
        if not server.is_url and (api_key or headers):
            raise UsageError("a command gets no api_key or headers. Pass its key in variables.")
        bearer = {"Authorization": f"Bearer {_plain(api_key)}"} if api_key else {}
        given = {**bearer, **headers, **variables}
        sent = {name: _plain(value) for name, value in given.items()}
        # A value may also hold a key among other words, as a database's URL does.
        within = (key for text in (server, *sent.values()) for key in Server(text).keys)
        self._keys = [*keys_in(given), *within]
        remember(self._keys)
        folder = expanded(cwd).absolute()
        self._transport = Http(server, sent) if server.is_url else Stdio(server, sent, folder)

    def tools(self) -> list[Tool]:
        """Return the server's tools, for `Env.tools` to give."""
        listed = self._connected().definitions
        return [Tool.from_schema(each, partial(self.call, each["name"])) for each in listed]

    def instructions(self) -> str:
        """Return what the server says about how to use it, which may be nothing."""
        return self._connected().instructions

    def call(self, name: str, /, **arguments: Any) -> Observation:
        """Call a tool yourself, to set a task up or to score it. A refusal is a `ToolError`."""
        return result_of(self._connected().call(name, arguments))

    def close(self) -> None:
        """End the session, and wait for its process to end."""
        if self._connection:
            self._connection.close()

    def _connected(self) -> Connection:
        if self._connection is None:
            self._connection = Connection(self._transport, self._keys)
            weakref.finalize(self, self._connection.stop)
        result_of(self._connection.ready)
        return self._connection


def _plain(value: str | SecretStr) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else value
