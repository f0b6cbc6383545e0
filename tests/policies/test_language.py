import asyncio
import copy
import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard.core.errors import FatalFault
from rollyard.core.model import Exchange
from rollyard.core.policy import Decision, EnvPrompt, Seat, ToolSchema
from rollyard.core.step import Call, Observation, Step
from rollyard.models.replies import read_reply
from rollyard.models.settings import ModelSettings
from rollyard.models.tool_prompt import tool_prompt
from rollyard.models.view import View
from rollyard.policies.conversation import Conversation
from rollyard.policies.language import LanguagePolicy
from tests.model_server import ModelServer, calls, error, says, violation

KEY = "sk-proj-4f9Qx7Lm2Zr8Tb6Wc1Yd"
PARAMETERS = {
    "type": "object",
    "properties": {"number": {"type": "integer"}},
    "required": ["number"],
}
TOOLS = (ToolSchema("guess", "Try a number.", PARAMETERS),)
FIVE = ("guess", {"number": 5})
WRITTEN = '{"name": "guess", "arguments": {"number": 5}}'
FRAME = np.zeros((4, 4, 3), np.uint8)


def briefing(replies=False, history=None):
    return EnvPrompt("Find the number.", TOOLS, replies, 10, history)


def results(decision, turn, pictures=()):
    count = len(decision.calls) or decision.reply is not None
    return [Step(Observation(f"Result {turn}.{n}", pictures=pictures)) for n in range(count)]


def play(policy, turns, told=None, seed=1, pictures=()):
    """The decisions, and the exchanges as they were when recorded."""
    decisions, exchanges, copies = [], [], []

    def record(exchange):
        exchanges.append(exchange)
        copies.append(copy.deepcopy(exchange))

    async def run():
        await policy.open()
        player = policy.start(Seat(told or briefing(), seed, record, None))
        steps = [Step(Observation("Begin.", pictures=pictures))]
        try:
            for turn in range(turns):
                decisions.append(await player.act(steps))
                steps = results(decisions[-1], turn, pictures)
        finally:
            await policy.close()

    asyncio.run(run())
    assert exchanges == copies
    return decisions, exchanges


def contents(request):
    return [message["content"] for message in request["messages"]]


def test_tools_go_as_functions_and_results_as_tool_messages():
    with ModelServer(calls(FIVE)) as server:
        decisions, exchanges = play(server.policy(temperature=0, extra_body={"top_k": 3}), 2)
    assert decisions[0] == Decision([Call(*FIVE, "call_0")])
    assert [each.request for each in exchanges] == server.requests
    request = server.requests[1]
    assert (request["temperature"], request["top_k"]) == (0, 3)
    assert request["tools"][0]["function"]["parameters"] == PARAMETERS
    assert request["messages"] == [
        {"role": "system", "content": "Find the number."},
        {"role": "user", "content": "Begin."},
        calls(FIVE)["choices"][0]["message"],
        {"role": "tool", "tool_call_id": "call_0", "content": "Result 0.0"},
    ]


def test_in_the_prompt_style_everything_is_plain_text():
    with ModelServer(says(f"<think>Hm.</think>Five. {WRITTEN}"), calls(FIVE)) as server:
        play(server.policy(tool_style="prompt"), 3)
    request = server.requests[2]
    assert "tools" not in request
    assert "- guess(number: integer) Try a number." in contents(request)[0]
    assert contents(request)[1:] == [
        "Begin.",
        f"Five. {WRITTEN}",
        "Result 0.0",
        WRITTEN,
        "Result 1.0",
    ]


def test_history_only_grows_and_reuses_its_messages():
    with ModelServer(calls(FIVE), says("Hm."), says(WRITTEN)) as server:
        _, exchanges = play(server.policy(), 4)
    for before, after in pairwise(exchanges):
        old, new = before.request["messages"], after.request["messages"]
        assert len(new) == len(old) + 2
        assert all(a is b for a, b in zip(old, new, strict=False))


def test_seeds_and_made_up_ids_depend_only_on_the_seat_and_the_turn():
    def run(seed):
        with ModelServer(says(WRITTEN + WRITTEN)) as server:
            decisions, _ = play(server.policy(), 3, seed=seed)
        return [each["seed"] for each in server.requests], decisions

    seeds, decisions = run(1)
    assert run(1) == (seeds, decisions)
    assert len({*seeds, *run(2)[0]}) == 6
    assert len({call.id for decision in decisions for call in decision.calls}) == 6


def test_a_null_in_extra_body_removes_the_field():
    with ModelServer(says("Hi")) as server:
        play(server.policy(extra_body={"seed": None}, logprobs=True), 1)
    assert server.requests[0].keys() == {"model", "messages", "tools", "logprobs"}


def test_an_unusable_reply_gets_a_correction():
    with ModelServer(says(None, reasoning=WRITTEN), calls(FIVE)) as server:
        decisions, _ = play(server.policy(), 2)
    assert decisions[0] == Decision(unusable="call_in_reasoning")
    assert "inside your reasoning" in contents(server.requests[1])[-1]


def test_a_broken_call_is_answered_but_never_sent_back_as_it_came():
    with ModelServer(calls(("guess", "{oops"), FIVE)) as server:
        decisions, _ = play(server.policy(), 2)
    assert decisions[0] == Decision([Call(*FIVE, "call_1")])
    assert "oops" not in json.dumps(server.requests[1])
    broken, good = contents(server.requests[1])[-2:]
    assert ("could not be read" in broken, good) == (True, "Result 0.0")


def test_groqs_tool_use_failed_costs_a_turn_and_is_recorded():
    failed = error(400, "Failed.", code="tool_use_failed", failed_generation="guess five")
    with ModelServer(failed, calls(FIVE)) as server:
        decisions, exchanges = play(server.policy(), 2)
    assert [each.unusable for each in decisions] == ["rejected_call", None]
    assert exchanges[0].response == failed.body


def test_plain_text_is_the_answer_where_answers_count():
    with ModelServer(says("<think>Hm.</think> Five. ")) as server:
        decisions, _ = play(server.policy(), 2, briefing(replies=True))
    assert decisions[0] == Decision(reply="Five.")
    assert contents(server.requests[1])[-2:] == ["Five.", "Result 0.0"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_that_a_server_wants_back_returns_with_its_call(field):
    answer = calls(FIVE)
    message = answer["choices"][0]["message"]
    message[field] = "Hm."
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    with ModelServer(answer) as server:
        play(server.policy(), 2)
    assert server.requests[1]["messages"][2] == message


def test_a_server_that_refuses_tools_stops_the_run_with_the_remedy():
    with (
        ModelServer(error(400, "m does not support tools")) as server,
        pytest.raises(FatalFault, match="--tool-style prompt"),
    ):
        play(server.policy(), 1)


@pytest.mark.parametrize(("ours", "environments"), [(1, None), (None, 1), (1, 3)])
def test_a_window_keeps_the_opening_and_the_last_turns(ours, environments):
    with ModelServer(calls(FIVE, FIVE)) as server:
        play(server.policy(history=ours), 4, briefing(history=environments))
    lead = "Begin.\n\n[Earlier turns are left out.]"
    assert contents(server.requests[3])[1:] == [lead, None, "Result 2.0", "Result 2.1"]


@pytest.mark.parametrize("history", [0, 1, 2])
def test_corrections_never_push_the_latest_observation_out_of_the_window(history):
    with ModelServer(calls(FIVE), says("Hm.")) as server:
        play(server.policy(history=history), 5)
    seen = " ".join(contents(server.requests[4]))
    assert "Result 0.0" in seen
    assert "no tool call" in seen


def test_pictures_go_as_data_urls_from_the_user():
    with ModelServer(calls(FIVE)) as server:
        play(server.policy(), 2, pictures=[FRAME])
        play(server.policy(pictures="off"), 2, pictures=[FRAME])
    _, opening, _, tool, after = server.requests[1]["messages"]
    assert tool["content"] == "Result 0.0"
    for message in (opening, after):
        assert message["content"][1]["image_url"]["url"].startswith("data:image/png;base64,")
    assert "image_url" not in json.dumps(server.requests[2:])


def text_only(request):
    refuses = "image_url" in json.dumps(request)
    return error(400, "m is not a multimodal model") if refuses else calls(FIVE)


@pytest.mark.parametrize("accepted", [0, 1])
def test_pictures_stop_with_a_warning_once_the_model_refuses_them(caplog, accepted):
    with ModelServer(*[calls(FIVE)] * accepted, text_only) as server:
        policy = server.policy()
        decisions, _ = play(policy, 3, pictures=[FRAME])
        play(policy, 1, pictures=[FRAME])
    assert all(each.calls for each in decisions)
    assert server.count == 5
    assert caplog.text.count("takes no pictures") == 1


def test_pictures_that_were_asked_for_are_never_dropped():
    with ModelServer(text_only) as server, pytest.raises(FatalFault, match="--pictures off"):
        play(server.policy(pictures="on"), 1, pictures=[FRAME])


def test_a_provider_is_reached_at_the_operators_address(monkeypatch):
    with ModelServer(calls(FIVE), key=KEY) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        policy = LanguagePolicy(ModelSettings(model="gpt-5", provider="openai"))
        play(policy, 1)
    assert policy.name == "openai:gpt-5"
    assert server.requests[0]["tool_choice"] == "required"


def test_settings_hold_what_shapes_play_and_nothing_secret():
    chosen = ModelSettings(
        model="m",
        inference_url=f"http://me:{KEY}@127.0.0.1:9?api-version=1&k={KEY}&{KEY}",
        headers={"X-Gate": KEY},
        temperature=0.5,
        retries=1,
        request_timeout=5,
    )
    assert KEY not in repr(chosen)
    assert LanguagePolicy(chosen).settings() == {
        "model": "m",
        "temperature": 0.5,
        "inference_url": "http://127.0.0.1:9/v1/chat/completions?api-version=1&k=[hidden]&[hidden]",
    }


@pytest.mark.parametrize("native", [True, False])
def test_a_scripted_episode_is_told_as_the_conversation_a_model_would_have_had(native):
    conversation = Conversation(briefing(), native=native, pictures=False)
    conversation.add_observations([Step("Begin.")])
    for turn in range(2):
        decision = conversation.add_reply(Decision([Call(*FIVE)]))
        conversation.add_observations(results(decision, turn))
    with ModelServer(says(WRITTEN)) as server:
        play(server.policy(tool_style="native" if native else "prompt"), 3)
    assert conversation.messages() == server.requests[2]["messages"]
    assert conversation.said() is conversation.messages()[-2]


ODD = [
    calls(FIVE),
    calls(FIVE, ("no such tool!", {}), ("guess", "{oops")),
    calls(("guess", '{"num'), finish_reason="length"),
    says(None, tool_calls=[{"function": {"name": "guess", "arguments": {}}}, {}]),
    says(f"<tool_call>{WRITTEN}</tool_call><tool_call>{{"),
    says(None),
    says("Hm."),
    {"error": {"code": "tool_use_failed"}},
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.tuples(st.sampled_from(ODD), st.sampled_from(["", "Lower.", "\ud83d"]), st.booleans())
    ),
    st.booleans(),
    st.booleans(),
    st.none() | st.integers(0, 3),
)
def test_any_episode_stays_valid_for_a_strict_server(turns, native, replies, history):
    conversation = Conversation(briefing(replies), native=native, pictures=True, history=history)
    conversation.add_observations([Step("")])
    for response, text, pictured in turns:
        decision = conversation.add_reply(
            read_reply(View(Exchange({}, response, 0)), {"guess": PARAMETERS}, replies=replies)
        )
        step = Step(Observation(text, pictures=[b"\x89PNG"] * pictured))
        conversation.add_observations([step] * len(results(decision, 0)))
        messages = conversation.messages()
        assert violation({"model": "m", "messages": messages}) is None
        assert json.dumps(messages, ensure_ascii=False).encode()
        assert history is None or sum(each["role"] == "assistant" for each in messages) <= history


def test_the_tool_prompt_says_all_that_the_schema_does():
    properties = {
        "way": {"enum": ["up", "down"], "type": "string", "description": "Where\nto go."},
        "steps": {"type": "integer", "minimum": 1, "default": 1},
        "via": {"anyOf": [{"type": "array", "items": PARAMETERS}, {"type": "null"}]},
    }
    tool = ToolSchema("go", "Walk.", {"properties": properties, "required": ["way"]})
    leave = ToolSchema("leave", "Give up.", {}, quits=True)
    assert tool_prompt([leave, tool], replies=False).splitlines()[1:] == [
        "- leave() Give up.",
        '- go(way: "up"|"down", steps: integer (minimum 1) = 1, '
        "via?: list[{number: integer}]|null) Walk.",
        "  way: Where to go.",
        "Reply with only a call in JSON, such as:",
        '{"name": "go", "arguments": {"way": "up"}}',
    ]
