import asyncio
import sys
import warnings
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from fastapi.testclient import TestClient
from mcp.client.streamable_http import streamable_http_client
from websockets.exceptions import InvalidStatus

from rollyard import Env, create_app, tool
from rollyard.serve.origins import is_foreign
from tests.serving import HEADERS, KEY
from tests.support import GUESS, ROOT, environment

STATELESS = "2026-07-28"
INITIALIZE = {"id": 1, "method": "initialize"}


@asynccontextmanager
async def connected(url, mode):
    async with (
        httpx2.AsyncClient(headers=HEADERS, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


def ask(http, method, version=STATELESS, headers=(), path="/mcp?stateless=true", **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    sent = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    sent |= {"Mcp-Name": str(params.get("name")), **HEADERS, **dict(headers)}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"_meta": meta} | params}
    return http.post(path, json=body, headers=sent)


@pytest.mark.parametrize(
    ("path", "mode"),
    [("/mcp?env_name=guess", STATELESS), ("/env/guess/mcp?stateless=true", "auto")],
)
def test_a_stateless_client_plays_two_episodes_at_once_by_their_ids(server, path, mode):
    async def play():
        async with connected(server.url + path, mode) as client:
            assert client.protocol_version == STATELESS
            reset, guess = (await client.list_tools()).tools
            assert (reset.input_schema["required"], guess.name) == ([], "guess")
            assert guess.input_schema["required"] == ["number", "env_id"]
            begun = [await client.call_tool("reset", {"seed": seed}) for seed in (0, 3)]
            ids = [each.structured_content["env_id"] for each in begun]
            assert ids[0] in begun[0].content[-1].text
            said = [await client.call_tool("guess", {"number": 50, "env_id": i}) for i in ids]
            assert [each.content[0].text for each in said] == ["Correct.", "Lower."]
            again = await client.call_tool("reset", {"seed": 0, "env_id": ids[1]})
            assert again.structured_content["env_id"] == ids[1]
            for given, cause in (({}, "not_started"), ({"env_id": "x"}, "unknown_session")):
                lost = await client.call_tool("guess", {"number": 50} | given)
                assert (lost.is_error, lost.structured_content["error"]) == (True, cause)

    asyncio.run(play())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_can_keep_a_session_is_given_one(server, mode):
    async def play():
        async with connected(f"{server.url}/env/guess/mcp", mode) as client:
            await client.call_tool("reset", {"seed": 0})
            return client.protocol_version, await client.call_tool("guess", {"number": 50})

    version, won = asyncio.run(play())
    assert (version, won.content[0].text) == ("2025-11-25", "Correct.")


@pytest.mark.parametrize("mode", ["auto", "legacy", STATELESS])
@pytest.mark.parametrize("transport", ["session", "stdio"])
def test_where_the_address_names_the_session_every_revision_plays_alike(server, transport, mode):
    def client_of():
        if transport == "session":
            return connected(server.session("guess", seed=0).opened["mcp_url"], mode)
        arguments = ["-P", "-m", "rollyard", "serve", str(ROOT / GUESS), "--stdio"]
        command = mcp.StdioServerParameters(
            command=sys.executable, args=arguments, env=environment()
        )
        return mcp.Client(mcp.stdio_client(command, errlog=sys.__stderr__), mode=mode)

    async def play():
        async with client_of() as client:
            assert (client.protocol_version == STATELESS) == (mode != "legacy")
            if mode != STATELESS:
                assert "hidden number" in client.instructions
                assert client.server_info.name == "rollyard Guess"
            with warnings.catch_warnings(action="ignore"):  # The stateless revision has no ping.
                await client.send_ping()
            *_, guess = (await client.list_tools()).tools
            assert [*guess.input_schema["properties"]] == ["number"]
            if transport == "stdio":
                await client.call_tool("reset", {"seed": 0})
            return await client.call_tool("guess", {"number": 50})

    assert asyncio.run(play()).structured_content["reward"] == 1


@pytest.mark.parametrize(
    ("method", "more", "status", "code"),
    [
        ("tools/list", {"_meta": {}}, 400, -32602),
        ("tools/list", {"headers": {"Mcp-Method": "tools/call"}}, 400, -32020),
        ("tools/list", {"headers": {"MCP-Protocol-Version": "2025-11-25"}}, 400, -32020),
        ("tools/call", {"name": "reset", "headers": {"Mcp-Name": "=?base64?!?="}}, 400, -32020),
        ("tools/call", {"name": "reset", "arguments": [1]}, 200, -32602),
        ("server/discover", {"version": "2099-01-01"}, 400, -32022),
        ("prompts/list", {}, 404, -32601),
    ],
)
def test_a_bad_stateless_request_gets_the_revisions_error(server, method, more, status, code):
    reply = ask(server.http, method, **more)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    if code == -32022:
        assert STATELESS in reply.json()["error"]["data"]["supported"]


class Lookup(Env):
    def reset(self, seed):
        return "Go."

    @tool
    def find(self, env_id: str) -> str:
        return f"Found {env_id}."


def test_the_sessions_id_takes_no_argument_from_a_tool_and_a_failed_reset_keeps_no_session():
    with TestClient(app := create_app(Lookup, keys=[KEY])) as http:
        failed = ask(http, "tools/call", name="reset", arguments={"seed": -1}).json()["result"]
        assert (failed["isError"], len(app.state.service.sessions)) == (True, 0)
        named = {"Mcp-Name": "=?base64?cmVzZXQ=?="}
        begun = ask(http, "tools/call", name="reset", headers=named).json()["result"]
        arguments = {"env_id": "a", "env_id_": begun["structuredContent"]["env_id_"]}
        found = ask(http, "tools/call", name="find", arguments=arguments).json()["result"]
    assert found["content"][0]["text"] == "Found a."


def test_a_foreign_origin_is_refused_on_every_route_that_speaks_mcp(server):
    session = server.session("guess").opened["mcp_url"]
    rebound = {"Origin": "http://page.example:80", "Host": "page.example:80"}
    for headers in ({"Origin": "https://page.example"}, {"Origin": "null"}, rebound):
        for path in ("/mcp", "/env/guess/mcp", session):
            assert server.http.post(path, json=INITIALIZE, headers=headers).status_code == 403
        assert server.http.delete("/mcp", headers=headers).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        server.socket("/ws", HEADERS | {"Origin": "https://page.example"})
    local = {"Origin": "http://localhost:6274"}
    assert server.http.post(session, json=INITIALIZE, headers=local).status_code == 200
    with server.socket("/ws", HEADERS | local):
        pass


def test_a_cors_origin_is_not_foreign():
    with TestClient(create_app(GUESS, keys=[KEY], cors_origins=["https://page.example"])) as http:
        for origin, status in (("https://page.example", 200), ("https://page.example.org", 403)):
            reply = http.post("/mcp", json=INITIALIZE, headers=HEADERS | {"Origin": origin})
            assert reply.status_code == status


@pytest.mark.parametrize(
    ("kind", "origin", "host", "reached_at", "foreign"),
    [
        ("http", "http://[::1]:3000", "localhost", "::1", False),
        ("http", "http://localhost.page.example", "localhost", "127.0.0.1", True),
        ("http", "http://[", "localhost", "127.0.0.1", True),
        ("http", "http://192.0.2.1:80", "192.0.2.1:80", "192.0.2.1", False),
        ("http", "http://192.0.2.9:80", "192.0.2.1:80", "192.0.2.1", True),
        ("http", "http://name.example", "name.example", "192.0.2.1", True),
        ("websocket", "http://name.example", "name.example", "192.0.2.1", False),
        ("websocket", "http://name.example", "name.example", "127.0.0.1", True),
    ],
)
def test_an_origin_that_matches_the_host_counts_only_if_rebinding_cannot_use_it(
    kind, origin, host, reached_at, foreign
):
    headers = [(b"origin", origin.encode()), (b"host", host.encode())]
    scope = {"type": kind, "headers": headers, "server": (reached_at, 80)}
    assert (is_foreign(scope, ()), is_foreign(scope, ["*"])) == (foreign, False)
