import asyncio
import json
import os
import socket
import traceback
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web
from pydantic_core import to_json

from rollyard.core.errors import ContextOverflow, FatalFault, Fault
from rollyard.models import client, transport
from rollyard.models.open import open_model
from rollyard.models.retries import retry_after
from rollyard.models.settings import ModelSettings
from rollyard.models.view import View
from tests.model_server import DROP, HANG, ModelServer, Raw, error, says

KEY = "sk-proj-4f9Qx7Lm2Zr8Tb6Wc1Yd"
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
FINE = says("Hi.")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The waits between attempts, which are noted and skipped."""
    noted = []

    async def sleep(seconds):
        noted.append(seconds)

    monkeypatch.setattr(client, "asyncio", SimpleNamespace(sleep=sleep))
    return noted


def ask(url, times=1, together=1, timeout=30, retries=2, **settings):
    settings |= {"inference_url": url, "request_timeout": timeout, "retries": retries}
    model = open_model(ModelSettings(model="m", **settings))

    async def run():
        try:
            for _ in range(times):
                exchanges = await asyncio.gather(
                    *(model.complete(REQUEST) for _ in range(together))
                )
            return exchanges[0]
        finally:
            await model.close()

    return asyncio.run(run())


def test_an_exchange_holds_the_request_and_reply_exactly():
    answer = {**FINE, "prompt_token_ids": [1, 2], "unknown": {"a": [None, 1.5]}}
    with ModelServer(answer, key=KEY) as server:
        exchange = ask(f"{server.url}?cid=7", api_key=KEY, headers={"X-Team": "red"})
    assert exchange.request == server.requests[0] == REQUEST
    assert exchange.response == answer
    assert (exchange.attempts, View(exchange).tokens.input) == (1, 10)
    assert exchange.latency > 0
    assert server.paths == ["/v1/chat/completions?cid=7"]
    assert server.headers[0]["X-Team"] == "red"


def test_a_user_in_the_url_becomes_basic_authentication():
    with ModelServer(FINE) as server:
        ask(server.url.replace("//", "//me:p%40ss@"))
    assert server.headers[0]["Authorization"] == "Basic bWU6cEBzcw=="


def test_two_hundred_requests_are_in_flight_at_once():
    everyone = asyncio.Barrier(200)

    async def once_all_have_come(_):
        await everyone.wait()
        return FINE

    with ModelServer(once_all_have_come) as server:
        ask(server.url, together=200, retries=0)
    assert server.peak == 200


PASSING = [
    (error(429, "Rate limit reached for model `m`. Please try again in 4s."), "rate_limited"),
    (error(498, "Flex tier capacity exceeded"), "rate_limited"),
    (error(500, "Oops"), "server_error"),
    (error(503, "Loading model"), "server_error"),
    (error(408, "Timed out"), "server_error"),
    (error(529, "Overloaded", type="overloaded_error"), "server_error"),
    (error(400, "Try again", {"x-should-retry": "true"}), "bad_request"),
    (Raw(502, b"<html>Bad gateway</html>"), "server_error"),
    (Raw(200, {"error": {"code": 429, "message": "Upstream is busy"}}), "rate_limited"),
    (Raw(200, b"<html>Welcome</html>"), "bad_response"),
    (Raw(200, b""), "bad_response"),
    (Raw(200, b"[" * 100_000), "bad_response"),
    ({"choices": []}, "bad_response"),
    ({"choices": [{"message": None}]}, "bad_response"),
    (says("Generation failed", "error"), "bad_response"),
    (DROP, "connection_lost"),
    (Raw(200, FINE, cut=True), "connection_lost"),
]


@pytest.mark.parametrize("answer", [answer for answer, _ in PASSING])
def test_a_fault_that_may_pass_is_retried(answer):
    with ModelServer(answer, answer, FINE) as server:
        exchange = ask(server.url)
    assert (exchange.response, exchange.attempts) == (FINE, 3)


@pytest.mark.parametrize(("answer", "cause"), [*PASSING, (HANG, "request_timeout")])
def test_a_fault_that_lasts_fails_only_the_episode(answer, cause):
    with ModelServer(FINE, answer) as server, pytest.raises(Fault) as caught:
        ask(server.url, times=2, retries=1, timeout=1 if answer is HANG else 30)
    assert (type(caught.value), caught.value.cause, server.count) == (Fault, cause, 3)


def test_waits_double_and_honour_retry_after(waits):
    busy = error(503, "Busy")
    with ModelServer(busy, busy, error(429, "Slow", {"Retry-After": "3"}), busy, FINE) as server:
        ask(server.url, retries=4)
    for wait, least in zip(waits, [0.5, 1, 3, 4], strict=True):
        assert least <= wait <= least * 1.25


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("7", 7),
        ("0.25", 0.25),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu Jan  1 00:02:00 1970", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        *[(junk, 0) for junk in ("", "soon", "-5", "nan", "inf")],
    ],
)
def test_retry_after_is_seconds_or_a_date(value, seconds):
    assert retry_after({"Retry-After": value}, now=100) == seconds


def test_a_wait_in_milliseconds_comes_first(waits):
    with ModelServer(
        error(429, "Slow", {"retry-after-ms": "9000", "retry-after": "60"}), FINE
    ) as server:
        ask(server.url)
    assert 9 <= waits[0] <= 9 * 1.25


@pytest.mark.parametrize(
    ("answer", "cause", "words"),
    [
        (error(401, "Invalid API Key"), "bad_key", "Invalid API Key.*--inference-api-key"),
        (Raw(401, {"error": "Unauthorized"}), "bad_key", "Unauthorized"),
        (error(403, "Region not supported"), "forbidden", "Region"),
        (error(404, "The model `m` does not exist."), "unknown_model", "`m`.*model's name"),
        (error(404, 'model "m" not found, try pulling it first'), "unknown_model", "pulling"),
        (error(400, "Gone", code="model_decommissioned"), "unknown_model", "Gone"),
        (Raw(404, {"detail": "Not Found"}), "wrong_url", "Check the address"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "quota_spent", "credit"),
        (error(402, "Pay up"), "quota_spent", "Pay up"),
        (error(429, "Daily limit", {"Retry-After": "7200"}), "rate_limited", "7200 s"),
        (
            Raw(400, {"message": '"auto" tool choice requires --enable-auto-tool-choice'}),
            "tools_refused",
            "enable-auto-tool-choice.*--tool-style prompt",
        ),
        (error(500, "tools param requires --jinja flag"), "tools_refused", "--tool-style prompt"),
        (error(500, "Unsupported param: tools"), "tools_refused", "--tool-style prompt"),
        (error(400, "llama3 does not support tools"), "tools_refused", "--tool-style prompt"),
        (error(400, "`tool calling` is not supported with this model"), "tools_refused", "prompt"),
        (
            error(400, "Function tools with reasoning_effort are not supported for gpt-6-sol"),
            "tools_refused",
            '--api responses.*--tool-style prompt.*"reasoning_effort": "none"',
        ),
        (error(400, "Model only supports text input"), "pictures_refused", "--pictures off"),
        (error(400, "You have reached your specified API usage limits."), "quota_spent", "credit"),
        (error(404, "model: claude-x", type="not_found_error"), "unknown_model", "model's name"),
        (error(400, "m is not a multimodal model"), "pictures_refused", "--pictures off"),
        (error(400, "this model does not support image input"), "pictures_refused", "off"),
        (error(400, "messages[1].content must be a string"), "pictures_refused", "off"),
        (error(400, "Unsupported parameter: 'top_p'"), "bad_setting", "top_p.*--extra-body"),
        (Raw(400, [{"error": {"message": 'Unknown name "seed"'}}]), "bad_setting", "seed"),
    ],
)
def test_a_fault_that_all_would_meet_is_fatal_at_once(answer, cause, words):
    with ModelServer(answer) as server, pytest.raises(FatalFault, match=words) as caught:
        ask(server.url)
    assert (caught.value.cause, server.count) == (cause, 1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (error(400, "Your prompt was flagged", code="invalid_prompt"), "bad_request"),
        (error(403, "Blocked by a filter"), "forbidden"),
        (error(413, "Request too large for model `m` on tokens per minute"), "request_too_large"),
        (error(429, "Request too large for gpt-4o on tokens per min"), "request_too_large"),
        (error(500, "Oops", {"x-should-retry": "false"}), "server_error"),
        (says("x" * 2000), "reply_too_large"),
    ],
)
def test_a_fault_of_one_request_is_neither_retried_nor_fatal(monkeypatch, answer, cause):
    monkeypatch.setattr(transport, "LARGEST_REPLY", 1000)
    with ModelServer(FINE, answer) as server, pytest.raises(Fault) as caught:
        ask(server.url, times=2)
    assert (type(caught.value), caught.value.cause, server.count) == (Fault, cause, 2)


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Too long", code="context_length_exceeded"),
        error(400, "Please reduce the length of the messages or completion."),
        Raw(400, {"object": "error", "message": "This model's maximum context length is 16384"}),
        error(400, "The decoder prompt (length 9) is longer than the maximum model length of 8."),
        error(400, "The input (9 tokens) is longer than the model's context length (8 tokens)."),
        error(500, "Too long", type="exceed_context_size_error"),
        error(400, "the request exceeds the available context size. try increasing it"),
        error(400, "the input length exceeds the context length"),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(400, "Input tokens exceed the configured limit of 272000 tokens."),
        error(400, "Input length (9 tokens) exceeds the maximum allowed input length (8 tokens)."),
        error(400, "Your input exceeds the context window of this model."),
        error(
            400,
            "Provider returned error",
            metadata={"raw": json.dumps(error(400, "prompt is too long").body)},
        ),
        error(400, "Provider returned error", metadata={"raw": "maximum context length is 8"}),
        Raw(422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096"}),
    ],
)
def test_each_servers_way_of_saying_overflow_is_understood(answer):
    with ModelServer(answer) as server, pytest.raises(ContextOverflow, match="answered"):
        ask(server.url)
    assert server.count == 1


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Failed to call a function.", code="tool_use_failed", failed_generation="x{"),
        error(500, "error parsing tool call: raw='the maximum context length', err=EOF"),
        error(500, "XML syntax error on line 3: element <parameter> closed by </function>"),
        error(500, "Failed to parse input at pos 12: <tool_call>{"),
    ],
)
def test_a_call_that_the_server_could_not_parse_is_no_fault(answer):
    with ModelServer(answer) as server:
        assert ask(server.url).response == answer.body
    assert server.count == 1


def test_a_server_that_is_not_there_is_fatal_after_few_attempts(waits):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(FatalFault, match="never answered") as caught:
            ask(f"127.0.0.1:{held.getsockname()[1]}?key={KEY}", retries=9)
    assert (caught.value.cause, len(waits)) == ("unreachable", 2)
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_only_ever_hangs_is_fatal():
    with ModelServer(HANG) as server, pytest.raises(FatalFault, match="--request-timeout"):
        ask(server.url, timeout=0.05)


def test_a_redirect_is_never_followed():
    with ModelServer(FINE) as other:
        moved = Raw(307, b"", {"Location": f"{other.url}/chat/completions"})
        with ModelServer(moved) as server, pytest.raises(FatalFault, match="final address"):
            ask(server.url, api_key=KEY)
    assert other.count == 0


@pytest.mark.parametrize("same_host", [True, False])
def test_a_slow_reply_is_fetched_from_where_a_303_points_on_the_same_host(same_host):
    async def later(request):
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        waited = int(request.query["n"])
        again = web.Response(status=303, headers={"Location": "/later?n=1"})
        return web.json_response(FINE) if waited else again

    with ModelServer(FINE, gets={"/later": later}) as server, ModelServer(FINE) as other:
        place = (server if same_host else other).url.replace("/v1", "/later?n=0")
        server.answers = [Raw(303, b"", {"Location": place})]
        if same_host:
            assert ask(server.url, api_key=KEY).response == FINE
        else:
            with pytest.raises(FatalFault, match="final address"):
                ask(server.url, api_key=KEY)
    assert server.count == 1


def test_a_connection_that_waits_for_a_long_reply_is_kept_alive():
    probed = []

    def look(_):
        port = int(server.url.split(":")[2].split("/")[0])
        [ours] = (c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port)
        with socket.socket(fileno=os.dup(ours.fd)) as line:
            probed.append(line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
            probed.append(line.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE))
        return FINE

    with ModelServer(look) as server:
        ask(server.url)
    assert probed == [1, 60]


def test_a_masked_key_in_the_servers_words_is_hidden():
    with ModelServer(FINE, key="right") as server, pytest.raises(FatalFault) as caught:
        ask(server.url, api_key=KEY)
    assert "Incorrect API key provided: [hidden]" in str(caught.value)
    assert KEY[-4:] not in str(caught.value)


@pytest.mark.parametrize("place", ["api_key", "header", "query", "password"])
def test_a_key_that_the_server_echoes_reaches_no_message_or_record(place):
    with ModelServer(says(f"I got {KEY}"), error(400, f"\x1b[2JI got\n{KEY}")) as server:
        given = {
            "api_key": {"url": server.url, "api_key": KEY},
            "header": {"url": server.url, "headers": {"X-Gate": f"Bearer {KEY}"}},
            "query": {"url": f"{server.url}?sig={KEY}"},
            "password": {"url": server.url.replace("//", f"//me:{KEY}@")},
        }[place]
        assert ask(**given).response == says("I got [hidden]")
        with pytest.raises(Fault, match=r"I got \[hidden\]") as caught:
            ask(**given)
    told = "".join(traceback.format_exception(caught.value))
    assert KEY[8:16] not in told
    assert "\x1b" not in told


def test_a_placeholder_key_does_not_alter_what_the_model_said():
    with ModelServer(says("Ask me anything.")) as server:
        assert ask(server.url, api_key="anything").response == says("Ask me anything.")


@pytest.mark.parametrize("odd", [rb"\ud83d", b"\xff"])
def test_lone_surrogates_and_broken_utf8_never_reach_the_record(odd):
    body = json.dumps(says("a@b 😀")).encode().replace(b"@", odd)
    with ModelServer(Raw(200, body)) as server:
        response = ask(server.url).response
    content = json.loads(to_json(response))["choices"][0]["message"]["content"]
    assert content in ("a?b 😀", "a\ufffdb 😀")
