"""An outside agent's model calls go on unchanged and are kept, and no fault is scored."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.model_server import DROP, HANG, ModelServer, Raw, error, says
from tests.serving import KEY
from tests.support import until

ASKED = {"model": "m", "messages": [{"role": "user", "content": "A guess?"}]}
CHUNK = b'data: {"choices": [{"index": 0, "delta": {"content": "Fif"}}]}\n\n'


def opened(server, model, env="guess"):
    """A function that posts to the session's routes, and one that posts to its chat address."""
    about = server.post(f"/env/{env}/initialize", policy={"inference_url": model.url})

    def send(verb, status=200, **body):
        return server.post(f"/env/{env}/{verb}", status, env_id=about["env_id"], **body)

    def chat(timeout=30, **more):
        url = f"{about['chat_url']}/chat/completions"
        return server.http.post(url, json=ASKED | more, timeout=timeout)

    return send, chat


@pytest.mark.parametrize(
    ("answer", "stream", "cause"),
    [
        (error(500, "Down."), False, "server_error"),
        (error(429, "Slow."), True, "rate_limited"),
        (Raw(200, b"<html>", kind="text/html"), False, "bad_response"),
        (DROP, False, "unreachable"),
        (Raw(200, CHUNK, kind="text/event-stream"), True, "connection_lost"),
        (
            Raw(200, CHUNK + b'data: {"error": {"message": "Oh."}}\n\n', kind="text/event-stream"),
            True,
            "server_error",
        ),
    ],
)
def test_an_agent_that_gives_up_after_its_model_failed_is_not_scored(server, answer, stream, cause):
    with ModelServer(answer) as model:
        send, chat = opened(server, model)
        send("step", action=1)
        chat(stream=stream)
    ending = send("terminate")
    assert (ending["status"], ending["ending"], ending["return"]) == ("failed", cause, None)
    assert "its model failed" in ending["failure"]
    [exchange] = server.store.episode(ending["episode_id"]).exchanges
    assert exchange.error
    assert exchange.request == ASKED | {"stream": stream}


def test_a_model_that_never_answers_is_a_fault_too(server):
    with ModelServer(HANG) as model:
        send, chat = opened(server, model)
        before = server.gauge("hang_ups_total")
        with pytest.raises(httpx.ReadTimeout):
            chat(timeout=0.5)
        until(lambda: server.gauge("hang_ups_total") > before)
    assert send("terminate")["ending"] == "request_timeout"


def test_leaving_while_the_model_has_not_answered_is_not_scored(server):
    with ModelServer(says("Late."), delay=1.0) as model, ThreadPoolExecutor() as pool:
        send, chat = opened(server, model)
        pool.submit(chat)
        until(lambda: model.count)
        ending = send("terminate")
    assert (ending["ending"], ending["return"]) == ("request_timeout", None)
    assert len(server.store.episode(ending["episode_id"]).exchanges) == 1


@pytest.mark.parametrize(("turns", "status"), [(0, "failed"), (1, "truncated")])
def test_an_overflow_fails_the_episode_only_if_the_model_never_played(server, turns, status):
    with ModelServer(error(400, "maximum context length is 9")) as model:
        send, chat = opened(server, model)
        for _ in range(turns):
            send("step", action=1)
        chat()
    assert send("terminate")["status"] == status


def test_a_refused_call_is_no_recovery(server):
    with ModelServer(error(500, "Down.")) as model:
        send, chat = opened(server, model)
        chat()
    send("step", 422, action={"tool_name": "guess", "arguments": {"number": ""}})
    assert send("terminate")["return"] is None


def test_giving_up_by_a_tool_is_not_scored_either(server):
    with ModelServer(error(500, "Down.")) as model:
        send, chat = opened(server, model, "crafter")
        chat()
    assert send("step", 502, action="terminate")["code"] == "server_error"


@pytest.mark.parametrize("recovery", ["asks again", "plays on"])
def test_an_agent_that_recovers_is_scored(server, recovery):
    with ModelServer(error(500, "Down."), says("Fifty.")) as model:
        send, chat = opened(server, model)
        assert chat().status_code == 500
        chat() if recovery == "asks again" else send("step", action=1)
    ending = send("terminate")
    assert (ending["status"], ending["return"]) == ("truncated", 0)
    assert "Down." in server.store.episode(ending["episode_id"]).exchanges[0].error


def test_a_request_for_any_model_is_passed_on_as_it_came(server):
    own = {"model": "gpt-5", "max_tokens": 9, "temperature": 0.3, "reasoning": {"effort": "low"}}
    with ModelServer(says("Fifty.")) as model:
        opened(server, model)[1](**own)
    assert model.requests == [ASKED | own]


@pytest.mark.parametrize("stream", [False, True])
def test_calls_after_the_end_are_kept_and_change_no_score(server, stream):
    with ModelServer(says("Fifty."), says("I won."), error(500, "Down.")) as model:
        send, chat = opened(server, model)
        chat()
        episode_id = send("step", action=50)["info"]["episode_id"]
        run_id = episode_id.partition("/")[0]
        before = server.store.tally(run_id)
        chat(stream=stream)
        chat()
    episode = server.store.episode(episode_id)
    assert [bool(each.error) for each in episode.exchanges] == [False, False, True]
    assert episode.exchanges[1].response["choices"][0]["message"]["content"] == "I won."
    assert (episode.result.total_reward, episode.result.usage.completion_tokens) == (1, 10)
    assert server.store.tally(run_id).episodes == before.episodes


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_session_takes_each_dialect_whichever_its_model_speaks(server, api, stream):
    import anthropic
    import openai

    with ModelServer(says("Fifty.", reasoning_content="Halve it.")) as model:
        policy = {"inference_url": model.url, "api": api, "model": "served"}
        opened = server.post("/env/guess/initialize", policy=policy)
        where = {"api_key": KEY, "default_headers": {"X-Rollyard-Role": "planner"}}
        claude = anthropic.Anthropic(base_url=opened["chat_url"].removesuffix("/v1"), **where)
        gpt = openai.OpenAI(base_url=opened["chat_url"], **where)
        asked = {"model": "own", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}
        with claude, gpt:
            if stream:
                with (
                    claude.messages.stream(**asked) as one,
                    gpt.responses.stream(model="own", input="Go.") as two,
                ):
                    said = one.get_final_text(), two.get_final_response().output_text
            else:
                said = (
                    claude.messages.create(**asked).content[-1].text,
                    gpt.responses.create(model="own", input="Go.").output_text,
                )
            assert said == ("Fifty.", "Fifty.")
            model.answers = [error(400, "maximum context length is 8")]
            with pytest.raises(anthropic.BadRequestError, match=r"too long|context length"):
                claude.messages.create(**asked)
        server.post("/env/guess/step", env_id=opened["env_id"], action={"number": 0})
        ended = server.post("/env/guess/terminate", env_id=opened["env_id"])
    kept = server.store.episode(ended["episode_id"]).exchanges
    assert [(each.dialect, each.agent, each.request["model"]) for each in kept] == [
        (api, "planner", "served")
    ] * 3
