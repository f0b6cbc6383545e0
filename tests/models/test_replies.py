import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from rollyard.core.model import Exchange
from rollyard.models.replies import read_reply
from rollyard.models.view import View
from tests.model_server import calls, says

SCHEMAS = {
    "guess": {"properties": {"number": {"type": "integer"}}},
    "note": {"properties": {"text": {"type": "string"}, "loud": {"type": "boolean"}}},
    "look": {"properties": {}},
}
CALL = '{"name": "guess", "arguments": {"number": 5}}'
GUESS = ("guess", {"number": 5})


def read(response, replies=False):
    return read_reply(View(Exchange({}, response, 0)), SCHEMAS, replies=replies)


def made(response, replies=False):
    return [(each.tool, each.arguments) for each in read(response, replies).attempts]


def rejected(generation):
    return {"error": {"code": "tool_use_failed", "failed_generation": generation}}


@pytest.mark.parametrize("replies", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"I will try five.\n```json\n{CALL}\n```\nLet us see.",
        f'The set {{1, 2}} and {{"a": 1}} hint at it. {CALL}',
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
        f"<tool_call>```json\n{CALL}\n```</tool_call>",
        f"I will send {CALL} now. <tool_call>{CALL}</tool_call>",
        f'<think>Perhaps {{"name": "look", "arguments": {{}}}}?</think>\n{CALL}',
        f'Perhaps {{"name": "look", "arguments": {{}}}}?</think>{CALL}',
        f"<think>One.</think><think>Two.</think>{CALL}",
        '{"name": "guess", "parameters": {"number": 5}}',
        '{"tool": "guess", "args": {"number": 5}}',
        r'{"name": "guess", "arguments": "{\"number\": 5}"}',
        f'{{"tool_calls": [{{"id": "a", "type": "function", "function": {CALL}}}]}}',
        "<tool_call>\n<function=guess>\n<parameter=number>\n5\n</parameter></function></tool_call>",
        "<tool_call>guess\n<arg_key>number</arg_key>\n<arg_value>5</arg_value>\n</tool_call>",
        "<tool_call><name>guess</name><arguments><number>5</number></arguments></tool_call>",
        '<tool_call><name>guess</name><arguments>{"number": 5}</arguments></tool_call>',
        '<tool_call><invoke name="guess"><parameter name="number">5</parameter></invoke>',
        '<function=guess>{"number": 5}</function>',
        '<function=guess{"number": 5}</function>',
    ],
)
def test_a_call_written_in_the_text_is_read(text, replies):
    assert made(says(text), replies) == [GUESS]


@pytest.mark.parametrize(
    "response",
    [
        calls(GUESS),
        calls(GUESS, content=CALL),
        calls(GUESS, finish_reason="length"),
        calls(("guess", json.dumps('{"number": 5}'))),
        says(None, tool_calls=[{"function": {"name": "guess", "arguments": {"number": 5}}}]),
        says(None, function_call={"name": "guess", "arguments": '{"number": 5}'}),
        says([{"type": "text", "text": CALL}], tool_calls=[]),
        says('{"tool": "guess", "number": 5}'),
        says(f'{CALL}\n{{"name": "guess", "argu', "length"),
        rejected('<function=guess>{"number": 5}'),
    ],
)
def test_each_odd_form_of_reply_gives_its_call(response):
    assert made(response) == [GUESS]
    assert read(response).unusable is None


@pytest.mark.parametrize("arguments", ["", " ", "null", "{}", "[]", '""'])
def test_empty_arguments_are_no_arguments(arguments):
    assert made(calls(("look", arguments))) == [("look", {})]


@pytest.mark.parametrize(
    "response",
    [
        calls(GUESS, ("look", {})),
        says(f'[{CALL}, {{"name": "look"}}]'),
        says(f"<tool_call>{CALL}</tool_call>\n<tool_call><function=look></function></tool_call>"),
    ],
)
def test_several_calls_keep_their_order(response):
    assert made(response) == [GUESS, ("look", {})]


def test_an_unknown_tool_is_passed_on_for_the_episode_to_refuse():
    assert made(says('{"name": "fly", "arguments": {}}')) == [("fly", {})]
    assert made(says('<tool_call>{"name": "fly"}</tool_call>'), replies=True) == [("fly", {})]


def test_xml_values_take_their_types_from_the_schema():
    parameters = "<parameter=text>\n 42 <b>\n</parameter><parameter=loud>True</parameter>"
    text = f"<function=note>{parameters}</function>"
    assert made(says(text)) == [("note", {"text": " 42 <b>", "loud": True})]


def test_raw_line_breaks_pass_and_lone_surrogates_do_not():
    assert made(calls(("note", '{"text": "a\nb\\ud83d"}'))) == [("note", {"text": "a\nb?"})]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (says("I think it is five."), "no_call"),
        (says('{"name": "Ada", "age": 36}'), "no_call"),
        (says(None), "empty_reply"),
        (says("<think>Hm.</think>"), "empty_reply"),
        (says("Let me", "length"), "cut_off"),
        (says(f"<think>Perhaps {CALL}", "length"), "cut_off"),
        (says(CALL[:-3], "length"), "cut_off"),
        (calls(("guess", '{"numb'), finish_reason="length"), "cut_off"),
        (calls(("guess", ""), finish_reason="length"), "cut_off"),
        (says("<tool_call><function=guess><parameter=number>5", "length"), "cut_off"),
        (calls(("guess", "{number: 5}")), "broken_call"),
        (calls(("guess", "[5]")), "broken_call"),
        (calls(("guess", '{"number": NaN}')), "broken_call"),
        (calls(("guess", '{"number": 1e999}')), "broken_call"),
        (calls(("guess", '{"a":' * 100 + "1" + "}" * 100)), "broken_call"),
        (says(None, tool_calls=[7, {"function": {"name": None}}]), "broken_call"),
        (says("<tool_call>guess five</tool_call>"), "broken_call"),
        (says(CALL.replace('"', "'")), "broken_call"),
        (says(None, reasoning=f"<tool_call>{CALL}</tool_call>"), "call_in_reasoning"),
        (says("", reasoning_content=CALL), "call_in_reasoning"),
        (says(f"<think>{CALL}</think>"), "call_in_reasoning"),
        (says(None, refusal="I cannot."), "refusal"),
        (rejected("guess five"), "rejected_call"),
        ({"error": "error parsing tool call"}, "rejected_call"),
    ],
)
def test_an_unusable_reply_has_its_cause(response, cause):
    assert read(response).unusable == cause


@pytest.mark.parametrize(
    "answer",
    [
        "42",
        '{"name": "Ada", "arguments": ["for", "against"]}',
        '{"name": "guess"}',
        '{"name": "guess", "arguments": {}, "language": "en"}',
        f'```json\n{{"example": {CALL}}}\n```',
        '{"name": "Ada", oops}',
        r"\boxed{\frac{1}{2}}",
    ],
)
def test_json_in_an_answer_is_not_a_call(answer):
    reply = read(says(f"<think>Hm.</think>\n{answer}"), replies=True)
    assert (reply.text, reply.attempts, reply.unusable) == (answer, [], None)


def test_a_broken_call_is_not_handed_in_as_the_answer():
    assert read(says(CALL[:-1]), replies=True).unusable == "broken_call"
    assert read(says("<tool_call>{"), replies=True).unusable == "broken_call"


def test_without_tools_everything_is_an_answer():
    text = f"<tool_call>{CALL}</tool_call>"
    reply = read_reply(View(Exchange({}, says(text), 0)), {}, replies=True)
    assert (reply.text, reply.attempts, reply.unusable) == (text, [], None)


PIECES = [
    *["{", "}", '{"', '"', "\\", '\\"', "[", " ", "a", '{"a":', '{"a"}', '"name":', "```", CALL],
    *["<", "<a>", "<think>", "</think>", "<tool_call>", "</tool_call>", "<function=", "<name>"],
    *["<function=guess>", "</function>", "<parameter=number>", "</parameter>", "<arg_key>"],
]


@pytest.mark.parametrize("lead", ["", '{"', "<tool_call>", "<tool_call><function=guess>"])
def test_a_long_run_of_any_piece_is_read_without_stalling(lead):
    # A quadratic scan would take minutes on these.
    for piece in PIECES:
        reply = read(says(lead + piece * (200_000 // len(piece)) + "</tool_call>"))
        assert reply.unusable or reply.attempts


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(PIECES),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "function", "arguments", "id", "text"]), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES)).map("".join) | JSON.map(json.dumps) | JSON,
    JSON,
    st.booleans(),
)
def test_any_reply_gives_calls_an_answer_or_a_cause(content, tool_calls, replies):
    reply = read(says(content, tool_calls=tool_calls), replies)
    usable = [each.arguments for each in reply.attempts if each.arguments is not None]
    is_answer = replies and reply.text and not reply.attempts and not reply.lost_call
    assert bool(reply.unusable) != bool(usable or is_answer)
    assert json.loads(to_json(usable)) == usable


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.dictionaries(st.text(), JSON, max_size=3),
    st.sampled_from(["{}", "<tool_call>{}</tool_call>"]),
)
def test_any_arguments_survive_being_written_in_the_text(arguments, form):
    text = form.format(json.dumps({"name": "note", "arguments": arguments}))
    assert made(says(text)) == [("note", arguments)]
