import json
import re
import socket
import stat
from urllib.parse import quote

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from websockets.exceptions import InvalidStatus

from rollyard import Client, create_app
from rollyard.serve.errors import ApiError
from rollyard.serve.url_policy import check_inference_url
from tests.model_server import ModelServer, Raw, calls, error, says
from tests.serve.conftest import PROVIDER_KEY
from tests.serving import HEADERS, KEY, serving
from tests.support import FULL, GUESS, cli

OPEN = {"/", "/health", "/health/rollout", "/docs", "/openapi.json"}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def routes_in(routes):
    for route in routes:
        inner = getattr(route, "original_router", None)
        yield from routes_in(inner.routes) if inner else [route]


def test_every_route_but_the_open_ones_refuses_a_missing_or_wrong_key(server):
    routes = [*routes_in(create_app(GUESS, keys=[KEY]).routes)]
    assert len(routes) > 30
    for headers in (
        {},
        {"X-API-Key": KEY[:-1]},
        {"Authorization": f"Basic {KEY}", "X-API-Keys": ","},
    ):
        with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
            for route in routes:
                path = re.sub(r"\{.*?\}", "guess", route.path)
                for method in getattr(route, "methods", ()):
                    expected = 200 if path in OPEN else 401
                    assert http.request(method, path).status_code == expected, (method, path)
                if not hasattr(route, "methods"):
                    with pytest.raises(InvalidStatus, match="401"):
                        server.socket(path, headers)
            assert http.get("/health").json()["authorized"] is False


@pytest.mark.parametrize(
    "headers",
    [{"Authorization": f"bearer {KEY}"}, {"X-API-Keys": "other, ry_Al11asTwo000"}, HEADERS],
)
def test_a_key_or_an_alias_may_come_in_any_of_three_headers(server, headers):
    assert httpx.get(f"{server.url}/test_auth", headers=headers, trust_env=False).json()["ok"]


@pytest.mark.parametrize(("key", "status"), [("wrong", b"401"), (KEY, b"413")])
def test_a_refusal_comes_before_the_body_is_sent(server, key, status):
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30) as line:
        head = f"POST /rollout HTTP/1.1\r\nHost: x\r\nX-API-Key: {key}\r\nContent-Length: {10**9}"
        line.sendall(f"{head}\r\n\r\n".encode())
        assert line.recv(100).split()[1] == status


def test_with_no_key_set_the_server_makes_one_that_our_client_finds(tmp_path):
    with serving(tmp_path, GUESS, ENVIRONMENT_API_KEY="") as server, Client(server.url) as client:
        assert client.health()["authorized"]
        assert not server.http.get("/health").json()["authorized"]
    file = tmp_path / ".rollyard" / "server.key"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert str(file) in server.log()
    assert file.read_text().strip() not in server.log()


def test_no_part_of_any_key_reaches_a_reply_the_log_or_the_store(server, provider):
    theirs, in_url, in_header = "sk-Ca11erKey0099Zq", "Qx81Lm0XwPa7Rt55", "Hd44Tz8aQmL1wX39"
    replies = []
    with ModelServer(error(500, f"Oops {theirs} {in_url} {in_header}")) as model:
        config = {"model": "m", "inference_url": f"{model.url}?token={in_url}", "retries": 0}
        config |= {"api_key": theirs, "extra_headers": {"X-Secret": in_header}}
        record = {"return_trace": True, "trace_format": "full", "config": {"episodes": True}}
        replies.append(server.rollout("guess", policy=config, status=502, record=record))
        model.key = "another"
        replies.append(server.rollout("guess", policy=config, status=502))
        model.key, model.answers = None, [says(f"It is {theirs}")]
        replies.append(server.rollout("quiz", policy=config, record=record))
    replies.append(server.rollout("guess", policy=config | {"top_p": [theirs]}, status=422))
    replies.append(server.rollout(KEY, status=404))
    provider.key = "rotated"
    replies.append(server.http.post("/proxy/v1/chat/completions", json=CHAT).text)
    replies.append(server.rollout("guess", policy={"model": "openai:m"}, status=502))
    stored = [
        server.store.episode(r.id)
        for run in server.store.runs()
        for r in server.store.results(run.id)
    ]
    everything = f"{replies}{server.log()}{stored}{server.store.runs()}"
    assert "Incorrect API key" in everything
    for key in (KEY, PROVIDER_KEY, theirs, in_url, in_header):
        assert not [at for at in range(len(key) - 6) if key[at : at + 7] in everything], key


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("/rollout", b'{"run_id": ', 400, "malformed_json"),
        ("/rollout", b'{"a": NaN}', 400, "malformed_json"),
        ("/rollout", b"\xff\xfe", 400, "malformed_json"),
        ("/rollout", b"[" * 1_000_000, 422, "too_deep"),
        ("/rollout", b'{"a":' * 70 + b"1" + b"}" * 70, 422, "too_deep"),
        ("/rollout", iter([b" " * 2**20] * 9), 413, "body_too_large"),
        ("/rollout", [], 422, "invalid_request"),
        ("/rollout", {}, 422, "environment_needed"),
        ("/rollout", {"env": {"env_name": GUESS}}, 404, "unknown_environment"),
        ("/rollout", {"env": {"env_name": "os:system"}}, 404, "unknown_environment"),
        ("/rollout", {"env": {"env_name": "guess"}, "ops": ["env"]}, 422, "bad_ops"),
        ("/rollout", {"env": {"env_name": "guess"}, "ops": ["env"] * 100_001}, 422, "too_many_ops"),
        ("/env/craftr/initialize", {}, 404, "unknown_environment"),
        ("/env/quiz/initialize", {"env_config": {"questions": "q.csv"}}, 403, "closed_option"),
        ("/env/quiz/initialize", {"env_config": {"split": "dev"}}, 422, "unknown_split"),
        ("/env/crafter/initialize", {"env_config": {"view": 4}}, 422, "invalid_request"),
        ("/env/guess/step", {"env_id": "none", "action": "a"}, 404, "unknown_session"),
        ("/proxy/v1/chat/completions", {"messages": "Hi"}, 422, "invalid_request"),
        ("/proxy/groq/v1/chat/completions", CHAT, 503, "missing_provider_key"),
        ("/nowhere", {}, 404, "not_found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, code):
    content = json.dumps(body) if isinstance(body, dict | list) else body
    reply = server.http.post(path, content=content)
    assert (reply.status_code, reply.json()["detail"]["error"]["code"]) == (status, code)


def test_a_bad_action_and_a_finished_session_are_refused(server):
    session = server.session("crafter")
    assert "move_left" in session("step", 422, action="move_lft")["message"]
    assert session("step", 422, action={"tool_name": "fly"})["code"] == "unknown_tool"
    assert session("step", 422, action={"actions": ["fly"]})["code"] == "bad_arguments"
    assert session("restore", 404)["code"] == "unknown_snapshot"
    assert session("step", action="terminate")["done"]
    assert session("step", 409, action="noop")["code"] == "session_finished"


@pytest.mark.parametrize(
    "policy", ["hf:model", "/some/checkpoint", {"model": "m", "provider": "hf"}]
)
def test_a_caller_cannot_name_a_local_model(server, policy):
    api_error = server.rollout("guess", policy=policy, status=422)
    assert api_error["code"] in ("unknown_policy", "inference_url_needed")


@pytest.mark.parametrize(
    ("url", "allowed", "admitted"),
    [
        ("http://127.0.0.1:8000/v1", [], True),
        ("https://a.example.com/v1", ["*.Example.com"], True),
        ("http://127.0.0.1:8000/v1", ["127.0.0.1:8000"], True),
        ("http://127.0.0.1:8001/v1", ["127.0.0.1:8000"], False),
        ("https://example.com.evil.example/v1", ["example.com"], False),
        ("https://example.com@evil.example/v1", ["example.com"], False),
        ("file:///v1", [], False),
        ("http://169.254.0.7/v1", [], False),
        ("http://169.254.0.7./v1", [], False),
        ("http://2851995655/v1", [], False),
        ("http://0xa9.0xfe.0.7/v1", [], False),
        ("http://[::ffff:169.254.0.7]/v1", [], False),
        ("http://[fe80::1%25eth0]/v1", [], False),
    ],
)
def test_the_inference_url_guard(url, allowed, admitted):
    """A pure function: nothing here is connected to."""
    try:
        check_inference_url(url, allowed)
    except ApiError:
        assert not admitted
    else:
        assert admitted


def test_the_proxy_shapes_the_request_and_adds_the_hint_once(server, provider):
    tools = [{"type": "function", "function": {"name": "guess"}}]
    body = CHAT | {"model": "gpt-5", "tools": tools, "temperature": 1, "max_tokens": 5}
    path = "/proxy/v1/chat/completions?env_name=guess"
    server.post(path, **body, thinking_mode="on", reasoning={})
    server.post(path, **provider.requests[0])
    hint = {"role": "system", "content": "Find the hidden number from 1 to 100."}
    expected = {"model": "gpt-5", "messages": [hint, *CHAT["messages"]], "tools": tools}
    expected |= {"max_completion_tokens": 16000, "parallel_tool_calls": False}
    assert provider.requests == [expected | {"tool_choice": "required"}] * 2


def test_the_proxy_passes_on_a_status_and_follows_no_redirect(server, provider):
    with ModelServer(calls()) as elsewhere:
        moved = Raw(307, {}, {"Location": f"{elsewhere.url}/chat/completions"})
        provider.answers = [error(429, "Slow down.", {"Retry-After": "7"}), moved]
        slow, redirected = (server.http.post("/proxy/v1/chat/completions", json=CHAT) for _ in "ab")
    assert (slow.status_code, slow.headers["retry-after"]) == (429, "7")
    assert slow.json() == {"error": {"message": "Slow down."}}
    assert (redirected.status_code, "location" in redirected.headers, elsewhere.count) == (
        307,
        False,
        0,
    )


def test_requests_made_from_the_schema_raise_no_5xx(tmp_path):
    # Only a host that nothing can name is allowed, so no drawn URL is ever connected to.
    flags = ("--allow-inference-host", "none/none", "--max-ops", 40, "--max-sessions", 100_000)
    with ModelServer(says("Hi")) as model:
        model.violations = _Forgetful()
        provider = {f"{name}_BASE_URL": model.url for name in ("OPENAI", "GROQ")}
        provider |= {f"{name}_API_KEY": PROVIDER_KEY for name in ("OPENAI", "GROQ")}
        with serving(tmp_path, "crafter", *flags, **provider) as server:
            schema = server.http.get("/openapi.json").json()
            for path, methods in schema["paths"].items():
                for method, operation in methods.items():
                    fuzz(server, method, path, operation, schema["components"])


class _Forgetful(list):
    def append(self, item):
        """Drawn conversations are not meant to be valid."""


def fuzz(server, method, path, operation, components):
    def of(schema):
        return from_schema(schema | {"components": components})

    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    in_query = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
    query = st.fixed_dictionaries(
        {}, optional={each["name"]: of(each["schema"]) for each in in_query}
    )

    @settings(max_examples=(60 if FULL else 25) if body else 10)
    @given(of(body["schema"]) if body else st.none(), query, st.booleans())
    def send(drawn, params, real):
        env_id = server.session("crafter").opened["env_id"] if real else quote("no such")
        if real and isinstance(drawn, dict):
            drawn |= {"env_id": env_id, "episode_id": env_id}
            if path == "/rollout":
                drawn |= {"env": drawn.get("env", {}) | {"env_name": "crafter"}}
                drawn |= {"policy": {"policy_name": "random"}}
        url = path.format(name="crafter", env_id=env_id)
        reply = server.http.request(
            method, url, params=params, content=(body and json.dumps(drawn)) or None
        )
        assert reply.status_code < 500, reply.text

    send()


def test_the_app_can_be_mounted_in_another(store):
    ours = create_app(GUESS, keys=[KEY], cors_origins=["https://page.example"])
    theirs = FastAPI(lifespan=ours.router.lifespan_context)
    theirs.mount("/game", ours)
    with TestClient(theirs) as http:
        assert [http.get(f"/game/{path}").status_code for path in ("health", "info")] == [200, 401]
        opened = http.post("/game/env/guess/initialize", headers=HEADERS).json()
        assert opened["mcp_url"].startswith("http://testserver/game/sessions/")
        body = {"env_id": opened["env_id"], "action": 3}
        assert http.post("/game/env/guess/step", json=body, headers=HEADERS).json()["reward"] == 0
        asked = {"Origin": "https://page.example", "Access-Control-Request-Method": "POST"}
        assert http.options("/game/rollout", headers=asked).status_code == 200
    assert store.report(store.runs()[0].id).endings == {"abandoned": 1}


def test_cors_is_off_unless_asked_for(server):
    reply = server.http.get("/health", headers={"Origin": "https://page.example"})
    assert "access-control-allow-origin" not in reply.headers


def test_a_busy_port_gets_one_line(server):
    port = server.url.rpartition(":")[2]
    done = cli("serve", GUESS, "--port", port)
    expected = f"error: port {port} is already in use. Choose another with --port.\n"
    assert (done.returncode, done.stderr) == (2, expected)
