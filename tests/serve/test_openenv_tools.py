import json

import httpx
import pytest

from tests.peers import with_peer
from tests.serving import KEY, serving
from tests.support import GUESS, until


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("opened"), GUESS, "--open-metadata") as running:
        yield running


def rpc(server, method, **params):
    return server.post("/mcp", jsonrpc="2.0", id=1, method=method, params=params)


def exchange(socket, kind, **data):
    socket.send(json.dumps({"type": kind, "data": data}))
    return json.loads(socket.recv(30))["data"]


@pytest.mark.parametrize("path", ["", "/env/guess"])
def test_the_real_tool_client_plays_one_episode_over_http_and_its_socket(opened, path):
    seen = with_peer("openenv", "openenv_tool_client.py", opened.url + path, KEY)
    assert seen["tools"] == ["guess"]
    assert (seen["before_reset"], seen["called"]) == ("Higher.", "Higher.")
    assert "Tool 'guess' failed" in seen["refused"]
    assert (seen["last"], seen["steps"]) == (["Correct.", 1, True], 3)
    assert opened.gauge("sessions_open") == 0


def test_the_address_chooses_among_several_environments(server):
    listed = server.post("/env/guess/mcp", id=1, method="tools/list")["result"]["tools"]
    assert [tool["name"] for tool in listed] == ["guess"]


def test_a_session_takes_one_socket_at_a_time_and_outlives_it(opened):
    session_id = rpc(opened, "openenv/session/create")["result"]["session_id"]
    path = f"/ws?session_id={session_id}"
    with opened.socket(path) as first:
        exchange(first, "reset", seed=0)
        with opened.socket(path) as second:
            assert json.loads(second.recv(30))["data"]["cause"] == "session_in_use"
        first.send(json.dumps({"type": "close"}))
        assert [*first] == []
    with opened.socket(path) as again:
        assert exchange(again, "step", number=50)["done"]
        assert rpc(opened, "openenv/session/close", session_id=session_id)["result"]["closed"]
        assert [*again] == []
    until(lambda: opened.gauge("sessions_open") == 0)
    with opened.socket(path) as late:
        assert json.loads(late.recv(30))["data"]["code"] == "SESSION_ERROR"


@pytest.mark.parametrize("session_id", ["gone", None, 5, ["x"]])
@pytest.mark.parametrize("method", ["tools/call", "openenv/session/close"])
def test_a_bad_session_id_is_a_json_rpc_error(opened, method, session_id):
    assert rpc(opened, method, name="guess", session_id=session_id)["error"]["code"] == -32602


def test_the_real_validator_passes_only_once_the_metadata_is_open(opened, server):
    assert with_peer("openenv", "openenv_validator.py", opened.url)["passed"]
    failed = with_peer("openenv", "openenv_validator.py", server.url)["summary"]["failed_criteria"]
    assert failed == ["metadata_endpoint", "schema_endpoint", "mcp_endpoint"]


def test_open_metadata_opens_nothing_that_plays_or_tells_of_tasks(opened):
    with httpx.Client(base_url=opened.url, trust_env=False) as http:
        for path in ("/info", "/task_info", "/state", "/metrics", "/mcp"):
            assert http.get(path).status_code == 401
        for method in ("initialize", "tools/list", "openenv/session/create"):
            assert http.post("/mcp", json={"id": 1, "method": method}).status_code == 401
        for path, body in (("/reset", b"{}"), ("/mcp", b"[]"), ("/mcp", b"{{")):
            assert http.post(path, content=body).status_code == 401
    assert opened.gauge("sessions_open") == 0
