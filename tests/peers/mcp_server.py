"""The `mcp` package's own server: over HTTP if it is given a socket's number, or else on stdio."""

import io
import json
import os
import socket
import sys
import time
from collections import Counter
from pathlib import Path

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from starlette.requests import Request
from starlette.responses import JSONResponse

KEY = "mk_Zr81Qw7LpXv30Tn5"
server = MCPServer("adder", instructions="Totals start at 0.", log_level="CRITICAL")
totals = Counter()


@server.tool()
def add(amount: int, context: Context) -> dict[str, int]:
    """Add to this session's total."""
    if amount < 0:
        raise ToolError("only upwards")
    request = context.request_context.request
    session = request and request.headers.get("mcp-session-id")
    totals[session] += amount
    return {"total": totals[session]}


@server.tool(name="photo.take")
def photo() -> Image:
    """Take a photo."""
    from PIL.Image import new

    new("RGB", (2, 2), "red").save(written := io.BytesIO(), "PNG")
    return Image(data=written.getvalue(), format="png")


@server.tool()
def surroundings() -> str:
    """Give the server's variables and arguments."""
    return json.dumps({**os.environ, "arguments": sys.argv[1:]})


@server.tool()
def crash() -> str:
    """End the server."""
    print("out of ink", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
async def hang() -> str:
    """Never return."""
    await anyio.to_thread.run_sync(time.sleep, 600)


async def guarded(scope, receive, send):
    """/keyed wants the key, and /new refuses the handshake that came before sessionless MCP."""
    if scope["type"] == "http":
        request = Request(scope, receive)
        given = request.headers.get("authorization", "") + request.url.query
        if scope["path"] == "/keyed" and KEY not in given:
            return await JSONResponse({}, 401)(scope, receive, send)
        if scope["path"] == "/new" and "mcp-protocol-version" not in request.headers:
            asked = await request.json()
            error = {"code": -32601, "message": "Method not found"}
            refusal = JSONResponse({"jsonrpc": "2.0", "id": asked["id"], "error": error})
            return await refusal(scope, receive, send)
        if scope["path"] in ("/keyed", "/new"):
            scope = scope | {"path": "/mcp"}
    return await app(scope, receive, send)


if sys.argv[1:] and sys.argv[1].isdigit():
    app = server.streamable_http_app()
    config = uvicorn.Config(guarded, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    Path(f"{os.getpid()}.pid").touch()
    server.run()
