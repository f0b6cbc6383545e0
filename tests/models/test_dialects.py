"""Policies, judges and `Ask` in each dialect, against a stand-in as strict as the real servers."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollyard
from rollyard import Ask, Criterion, Env, Judge, Observation, Rubric, Step, Store, evaluate, tool
from rollyard.core.errors import FatalFault, UsageError
from rollyard.core.model import Exchange
from rollyard.exports.conversations import conversations
from rollyard.models.dialects import DIALECTS
from rollyard.models.encoding import Encoder, Form
from rollyard.models.providers import PROVIDERS
from rollyard.models.quirks import Quirks
from rollyard.models.view import View
from tests.model_dialects import BINDING_BETA, as_message, as_response, events
from tests.model_server import ModelServer, Raw, calls, error, says
from tests.support import GUESS, ROOT, cli, cli_json

APIS = ["chat", "responses", "messages"]
THINKS = calls(("guess", {"number": 0}), content="Low first.", reasoning_content="Start low.")
VERDICT = says('{"kind": {"reason": "It was.", "score": 1}}')


class Chat(Env):
    """Talk to the host."""

    rubric = Rubric(Criterion("kind", "The agent was kind."))

    def __init__(self, url: str = ""):
        self.url = url

    def reset(self, seed):
        return "Speak."

    def reply(self, text):
        messages = [{"role": "system", "content": "Be a host."}, {"role": "user", "content": text}]
        said = yield Ask("host", "host", messages, {"inference_url": self.url, "temperature": 0})
        return Step(said, done=True)


class Gallery(Env):
    """Look around."""

    def reset(self, seed):
        return Observation("A hall.", pictures=[np.zeros((2, 2, 3), np.uint8)])

    @tool
    def look(self) -> Step:
        """Look."""
        return Step(Observation("A room.", pictures=[np.ones((2, 2, 3), np.uint8)]))


def played(policy, env=GUESS, turns=3, **choices):
    report = evaluate(env, policy, seeds=[0], max_turns=turns, **choices)
    return Store().episode(f"{report.run.id}/0")


def hosted(monkeypatch, name, server, *, home=False):
    """Point a provider at the stand-in: as its own host, or as an overridden address."""
    monkeypatch.setenv(f"{name.upper()}_API_KEY", "stand-in")
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", server.url)
    if home:
        monkeypatch.setitem(PROVIDERS, name, replace(PROVIDERS[name], home=server.url))


def paths(server):
    return [path.rpartition("/")[2].replace("completions", "chat") for path in server.paths]


@pytest.mark.parametrize("api", APIS)
def test_each_dialect_plays_records_exports_replays_and_forks(api):
    answers = (THINKS, says("Hm.", reasoning_content="Stuck."), says(None, "length"), THINKS)
    with ModelServer(*answers) as server:
        episode = played(server.policy(api=api), turns=5)
        fork = ("fork", episode.result.id, "--turn", 3, "--model", "m", "--api", api)
        assert cli_json(*fork, "--inference-url", server.url)["failed"] == 0
    assert set(paths(server)) == {api}
    assert [each.request for each in episode.exchanges] == server.requests[:5]
    assert episode.result.unusable == {"no_call": 1, "cut_off": 1}
    assert episode.result.roles["policy"].input_tokens == 50
    assert View(episode.exchanges[0]).reply.reasoning == "Start low."
    *_, told = conversations(episode)
    assert [each["role"] for each in told["messages"][:4]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert told["tools"][0]["function"]["name"] == "guess"
    assert "sealed" not in json.dumps(told)
    assert cli("replay", episode.result.id).returncode == 0
    assert "Low first." in cli("show", episode.result.id).stdout


@pytest.mark.parametrize("api", APIS)
def test_the_runs_api_covers_the_policy_the_judge_and_the_environments_models(api):
    with ModelServer(says("Hello."), says("Welcome."), VERDICT) as server:
        judge = Judge("judge", inference_url=server.url)
        choices = {"options": {"url": server.url}, "judge": judge, "api": api}
        episode = played(server.policy(), Chat, **choices)
    assert paths(server) == [api] * 3
    assert (episode.turns[0].steps[0].observation.text, episode.result.total_reward) == (
        "Welcome.",
        1,
    )
    assert "json_schema" in str(server.requests[2])


def test_a_role_that_names_its_api_keeps_it():
    with ModelServer(says("Hello."), says("Welcome."), VERDICT) as server:
        judge = Judge("judge", inference_url=server.url, api="chat")
        played(server.policy(), Chat, options={"url": server.url}, judge=judge, api="messages")
    assert paths(server) == ["messages", "messages", "chat"]


def test_the_stand_ins_replies_are_of_the_sdks_types():
    from anthropic.types import Message
    from openai.types.responses import Response

    body = {"model": "m", "messages": [], "input": []}
    assert Message.model_validate(as_message(THINKS, body)).content[0].signature
    assert Response.model_validate(as_response(THINKS, body)).output_text == "Low first."


@pytest.mark.parametrize("history", [None, 1, 2])
def test_reasoning_items_go_back_as_they_came(history):
    with ModelServer(THINKS) as server:
        episode = played(server.policy(api="responses", history=history), turns=5)
    for before, after in zip(episode.exchanges, server.requests[1:], strict=False):
        assert after["input"][-4:-1] == before.response["output"]
        assert (after["store"], after["tools"][0]["strict"]) == (False, False)
    assert len({request["prompt_cache_key"] for request in server.requests}) == 1


@pytest.mark.parametrize("history", [None, 1, 2])
def test_signed_thinking_goes_back_as_it_came_even_with_no_text(history):
    with ModelServer(calls(("guess", {"number": 0}), reasoning_content="")) as server:
        headers = {"anthropic-beta": "own-beta"}
        episode = played(server.policy(api="messages", history=history, headers=headers), turns=5)
    for before, after in zip(episode.exchanges, server.requests[1:], strict=False):
        assert after["messages"][-2]["content"] == before.response["content"]
    betas = "own-beta" if history is None else f"own-beta,{BINDING_BETA}"
    assert (server.count, server.headers[-1]["anthropic-beta"]) == (5, betas)
    assert all("cache_control" in json.dumps(request) for request in server.requests)


def test_thinking_is_left_out_of_a_window_where_a_server_knows_no_block_binding():
    def older(body):
        unknown = error(400, "thinking.block_binding: Extra inputs are not permitted")
        return unknown if "thinking" in body else THINKS

    with ModelServer(older) as server:
        episode = played(server.policy(api="messages", history=1), turns=5)
    assert (episode.result.turns, server.count) == (5, 6)


@pytest.mark.parametrize("api", APIS)
def test_pictures_are_sent_and_stored_once_in_each_dialect(api):
    with ModelServer(calls(("look", {}))) as server:
        episode = played(server.policy(api=api), Gallery)
    assert [each.request for each in episode.exchanges] == server.requests
    assert str(View(episode.exchanges[-1]).chat).count("data:image/png;base64,") == 3
    assert b"iVBOR" not in zlib.decompress(Store().played(episode.result.id).trace)


def test_a_long_reply_is_streamed_and_put_together():
    with ModelServer(THINKS) as server:
        episode = played(server.policy(api="messages", max_tokens=64_000))
    assert server.requests[0]["stream"] is True
    assert episode.exchanges[0].response == as_message(THINKS, server.requests[0])
    assert episode.result.unusable == {}


@pytest.mark.parametrize(
    ("api", "fault"),
    [
        ("messages", events({"type": "error", "error": {"type": "overloaded_error"}})),
        ("messages", events({"type": "message_start", "message": {"content": []}})),
        ("responses", events({"type": "error", "code": "server_error", "message": "Oops"})),
        ("responses", {"output": [], "status": "failed", "error": {"code": "rate_limit_exceeded"}}),
    ],
)
def test_a_fault_after_the_200_is_retried(api, fault):
    first = Raw(200, fault, kind="text/event-stream") if isinstance(fault, bytes) else fault
    with ModelServer(first, THINKS) as server:
        episode = played(server.policy(api=api), turns=1)
    assert (episode.exchanges[0].attempts, episode.result.unusable) == (2, {})


@pytest.mark.parametrize(
    ("reason", "unusable", "ending"),
    [
        ("max_tokens", {"cut_off": 1}, "max_turns"),
        ("refusal", {"refusal": 1}, "max_turns"),
        ("schema_enforcement_failed", {"rejected_call": 1}, "max_turns"),
        ("model_context_window_exceeded", {}, "context_overflow"),
    ],
)
def test_a_call_is_not_run_after_a_stop_reason_that_spoils_it(reason, unusable, ending):
    with ModelServer(THINKS, calls(("guess", {}), finish_reason=reason), THINKS) as server:
        result = played(server.policy(api="messages")).result
    assert (result.unusable, result.ending) == (unusable, ending)


@pytest.mark.parametrize(
    ("model", "home", "settings", "api"),
    [
        ("gpt-6-sol", True, {}, "responses"),
        ("gpt-5.6-luna", True, {}, "responses"),
        ("gpt-5.5-pro", True, {"tool_style": "prompt"}, "responses"),
        ("gpt-5.4-mini", True, {}, "chat"),
        ("gpt-6-sol", True, {"tool_style": "prompt"}, "chat"),
        ("gpt-6-sol", True, {"extra_body": {"reasoning_effort": "none"}}, "chat"),
        ("gpt-6-sol", False, {}, "chat"),
        ("gpt-6-sol", False, {"api": "responses"}, "responses"),
    ],
)
def test_openai_gets_responses_only_where_chat_would_fail(monkeypatch, model, home, settings, api):
    with ModelServer(THINKS) as server:
        hosted(monkeypatch, "openai", server, home=home)
        played(rollyard.language_model(f"openai:{model}", **settings), turns=1)
    assert paths(server) == [api]


def test_openais_refusal_of_tools_while_reasoning_moves_the_run_to_responses(monkeypatch):
    refusal = error(400, "Function tools with reasoning_effort are not supported for gpt-5.4.")
    with ModelServer(refusal, THINKS) as server:
        hosted(monkeypatch, "openai", server, home=True)
        effort = {"reasoning_effort": "high"}
        played(rollyard.language_model("openai:gpt-5.4", extra_body=effort), turns=2)
    assert paths(server) == ["chat", "responses", "responses"]
    assert server.requests[1]["reasoning"] == {"effort": "high"}


def test_the_runs_api_is_not_forced_on_a_provider_that_lacks_it(monkeypatch):
    with ModelServer(THINKS) as server:
        hosted(monkeypatch, "anthropic", server, home=True)
        played("anthropic:claude-haiku-5-5", turns=1, api="responses")
    assert paths(server) == ["messages"]


@pytest.mark.parametrize(("name", "seeds"), [("gemini", set()), ("mistral", {"random_seed"})])
def test_gemini_and_mistral_are_sent_no_seed(monkeypatch, name, seeds):
    with ModelServer(THINKS) as server:
        hosted(monkeypatch, name, server)
        played(f"{name}:m", turns=1)
    assert {key for key in server.requests[0] if "seed" in key} == seeds


@pytest.mark.parametrize(
    "refusal",
    [
        Raw(400, [{"error": {"message": 'Invalid JSON payload received. Unknown name "seed"'}}]),
        Raw(422, {"message": {"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs"}]}}),
        error(400, "That is not supported.", param="seed"),
    ],
)
def test_a_seed_that_is_refused_is_dropped_once_for_the_run_and_recorded(refusal):
    with ModelServer(lambda body: refusal if "seed" in body else THINKS) as server:
        flags = ("--model", "m", "--inference-url", server.url, "--max-turns", 2, "--parallel", 1)
        report = cli_json("eval", GUESS, *flags, "--count", 3)
    assert (report["failed"], server.count, report["dropped"]) == (0, 7, {"policy": ["seed"]})
    assert (
        "seed, which the model of the policy does not take" in cli("show", report["run_id"]).stdout
    )


@pytest.mark.parametrize("settings", [{"extra_body": {"seed": 1}}, {"temperature": 0}])
def test_a_setting_that_the_user_chose_is_never_dropped(settings):
    refusal = error(
        400, f"Unsupported parameter: '{'temperature' if 'temperature' in settings else 'seed'}'"
    )
    with ModelServer(refusal) as server, pytest.raises(FatalFault, match="Change that setting"):
        played(server.policy(**settings))


@pytest.mark.parametrize(("model", "refusals"), [("claude-opus-4-7", 0), ("unheard-of", 2)])
def test_judges_do_without_a_temperature_that_is_refused(monkeypatch, model, refusals):
    def answer(body):
        if "temperature" in body:
            return error(400, "`temperature` is deprecated for this model.")
        return VERDICT

    class Hosted(Chat):
        def reply(self, text):
            yield Ask(
                "host",
                f"anthropic:{model}",
                [{"role": "user", "content": text}],
                {"temperature": 0.0},
            )
            return Step("", done=True)

    with ModelServer(answer) as server:
        hosted(monkeypatch, "anthropic", server)
        name = f"anthropic:{model}"
        report = evaluate(Hosted, name, seeds=[0, 1], parallel=1, judge=Judge(name))
        greedy = rollyard.language_model(name).greedy()
    assert (report.mean_return, server.count) == (1, 6 + refusals)
    assert report.dropped == {"host": ["temperature"], "judge": ["temperature"]}
    assert (greedy is None) == (not refusals)


@pytest.mark.parametrize("known", [True, False])
def test_deepseek_gets_reasoning_content_on_every_assistant_message(monkeypatch, known):
    answers = iter([says("Hm.", reasoning_content="Stuck."), calls(("guess", {"number": 0}))] * 2)

    def answer(body):
        said = [each for each in body["messages"] if each["role"] == "assistant"]
        if any("reasoning_content" not in each for each in said):
            return error(400, "The `reasoning_content` in the thinking mode must be passed back.")
        return next(answers)

    with ModelServer(answer) as server:
        hosted(monkeypatch, "deepseek", server)
        played("deepseek:deepseek-reasoner" if known else server.policy())
    sent = [each.get("reasoning_content") for each in server.requests[-1]["messages"][2::2]]
    assert (sent, server.count) == (["Stuck.", ""], 3 + (not known))


@pytest.mark.parametrize("known", [True, False])
def test_mistral_gets_its_signed_thinking_and_no_user_straight_after_a_tool(monkeypatch, known):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "signature": "s"}
    content = [thinking, {"type": "text", "text": "Looking."}]

    def answer(body):
        if "tool user" in " ".join(each["role"] for each in body["messages"]):
            return Raw(400, {"message": "Unexpected role 'user' after role 'tool'"})
        return calls(("look", {}), content=content)

    monkeypatch.setattr("tests.model_server.mismatch", lambda *_: None)  # OpenAI has no such part.
    with ModelServer(answer) as server:
        hosted(monkeypatch, "mistral", server)
        assert played("mistral:magistral" if known else server.policy(), Gallery).result.turns == 3
    assert (server.requests[-1]["messages"][2]["content"], server.count) == (
        content,
        3 + (not known),
    )


def test_ollama_needs_no_key_and_its_default_temperature_is_pointed_out(monkeypatch, caplog):
    with ModelServer(THINKS) as server:
        monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
        played("ollama:mistral:7b", turns=1)
    assert (server.requests[0]["model"], "Authorization" in server.headers[0]) == (
        "mistral:7b",
        False,
    )
    assert "temperature 1" in caplog.text


def test_a_call_that_the_server_cannot_parse_costs_a_turn():
    with ModelServer(error(500, "XML syntax error on line 2"), THINKS) as server:
        result = played(server.policy()).result
    assert (result.unusable, result.total_reward, server.count) == ({"rejected_call": 1}, 0, 3)


@pytest.mark.parametrize(("name", "refused"), [("functions.guess", None), ("x.y", "unknown_tool")])
def test_a_namespace_before_a_tools_name_is_ignored(name, refused):
    with ModelServer(calls((name, {"number": 0}))) as server:
        assert played(server.policy(), turns=1).turns[0].steps[0].refused == refused


def test_no_doc_or_example_names_a_retired_model():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.toml")]
    assert [
        f.name for f in files if "gpt-4o" in f.read_text() or "qwen3-32b" in f.read_text()
    ] == []


def test_what_a_dialect_cannot_do_is_refused_before_the_run():
    with pytest.raises(UsageError, match="no log probabilities"):
        rollyard.language_model("m", inference_url="localhost:1", api="messages", logprobs=True)
    with pytest.raises(UsageError, match="Did you mean 'responses'"):
        evaluate(GUESS, "random", api="response")


TURNS = st.lists(st.tuples(st.text(max_size=3), st.integers(0, 2), st.booleans()), max_size=6)


@given(TURNS, st.sampled_from(APIS), st.booleans())
def test_an_encoder_writes_what_a_fresh_one_would(turns, api, quirky):
    form = Form(api, Quirks(reasoning_everywhere=quirky, no_user_after_tool=quirky))
    messages = [{"role": "system", "content": "Play."}, {"role": "user", "content": "Go."}]
    kept = Encoder()
    for text, made, slides in turns:
        said = calls(*[("look", {})] * made, content=text)["choices"][0]["message"]
        heard = [
            {"role": "tool", "tool_call_id": f"call_{n}", "content": text} for n in range(made)
        ]
        messages = [
            *messages[: 2 if slides else None],
            said,
            *heard,
            {"role": "user", "content": text},
        ]
        request, fresh = {"model": "m", "messages": messages}, Encoder()
        assert kept.begin(request) == fresh.begin(request)
        sent, payload = kept.encode(form)
        assert sent == json.loads(payload) == fresh.encode(form)[0]


NAMES = st.sampled_from(
    [
        *("type", "content", "output", "text", "usage", "role", "input", "summary", "stop_reason"),
        *("output_tokens", "status", "tools", "source", "choices", "message", "system", "messages"),
    ]
)
WORDS = st.sampled_from(
    ["text", "tool_use", "tool_result", "reasoning", "function_call", "assistant", "max_tokens"]
)
JUNK = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)


@given(st.sampled_from(APIS), st.dictionaries(NAMES, JUNK), st.dictionaries(NAMES, JUNK))
def test_any_json_can_be_viewed(api, request, response):
    view = View(Exchange(request | {DIALECTS[api].MESSAGES: []}, response, 0, dialect=api))
    assert min(view.tokens) >= 0
    assert all(isinstance(each.text, str) for each in (*view.messages, view.reply) if each)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (error(500, "Failed to parse input at pos 12"), "host_server_error"),
        (says("Wel", "model_context_window_exceeded"), "host_overflow"),
        (says(None, "refusal"), "host_refusal"),
    ],
)
def test_an_environments_model_that_gives_no_answer_fails_the_episode(answer, cause):
    with ModelServer(says("Hello."), answer) as server:
        choices = {"options": {"url": server.url}, "judge": Judge("j", inference_url=server.url)}
        assert played(server.policy(), Chat, api="messages", **choices).result.ending == cause


@pytest.mark.parametrize(("given", "ending"), [(None, "max_turns"), (16_000, "prompt_too_long")])
def test_our_own_limit_on_tokens_is_lowered_where_it_counts_against_the_context(given, ending):
    def answer(body):
        said = "'max_tokens' is too large. This model's maximum context length is 2048 tokens."
        return error(400, said) if body["max_tokens"] > 2000 else THINKS

    with ModelServer(answer) as server:
        assert played(server.policy(api="messages", max_tokens=given)).result.ending == ending
