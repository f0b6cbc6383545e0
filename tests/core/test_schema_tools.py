"""Tools from JSON definitions, and openings that are chat messages."""

import json
from pathlib import Path

import pytest

from rollyard import Call, Env, Step, Store, Tool, UsageError, evaluate, export
from rollyard.models.view import View
from tests.model_server import ModelServer, says
from tests.support import cli_json, episode_of

POINT = {
    "type": "object",
    "properties": {"x": {"type": "integer", "minimum": 0}},
    "required": ["x"],
}
SCHEMA = {
    "type": "object",
    "properties": {"to": {"$ref": "#/definitions/point"}, "env": {"type": ["string", "null"]}},
    "required": ["to", "env"],
    "definitions": {"point": POINT},
}
ABOUT = {"name": "go.to", "description": "Walk."}
FORMS = [
    {"type": "function", "function": ABOUT | {"parameters": SCHEMA}},
    {"type": "function", "parameters": SCHEMA} | ABOUT,
    ABOUT | {"input_schema": SCHEMA},
    ABOUT | {"inputSchema": SCHEMA},
]
SHOTS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "1+1?"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "2+2?"},
]


class Walk(Env):
    """Walk."""

    def reset(self, seed):
        return "Go."

    def tools(self):
        return [Tool.from_schema(FORMS[0], self.go)]

    async def go(self, to, env):
        return Step("There.", reward=to.pop("x"), done=True)


class Sums(Env):
    """Add."""

    def __init__(self, shots: list = SHOTS):
        self.shots = shots

    def reset(self, seed):
        return self.shots

    def reply(self, text):
        return Step("Again.", reward=float(text == "4"), done=text == "4")


@pytest.mark.parametrize("form", FORMS)
def test_each_librarys_definition_gives_the_same_tool(form):
    schema = Tool.from_schema(form, print).schema
    assert (schema.name, schema.description) == ("go_to", "Walk.")
    assert schema.parameters["properties"]["to"] == POINT


def test_what_fits_the_schema_and_not_the_function_is_refused_or_made_to_fit():
    made = Tool.from_schema(FORMS[0], lambda to, env: "")
    assert repr(made.validate({"to": {"x": 2.0}, "env": None})["to"]) == "{'x': 2}"
    with pytest.raises(ValueError, match="units"):
        made.validate({"to": {"x": 2}, "env": None, "units": "m"})


def test_arguments_are_checked_and_the_call_is_kept_as_it_was_made():
    moves = (Call("go.to", {"to": {"x": x}, "env": None}) for x in (-1, 3))
    episode = episode_of("tests.core.test_schema_tools:Walk", *moves, run_id="r")
    refused, played = episode.turns
    assert "to.x: -1 is less than the minimum" in refused.steps[0].observation.text
    assert (played.reward, played.decision.calls[0].arguments["to"]) == (3, {"x": 3})
    assert cli_json("replay", "r")["same"] == 1
    assert evaluate(Walk, "random").usable_turns == 10


@pytest.mark.parametrize(
    "form",
    [
        {"parameters": SCHEMA},
        ABOUT | {"parameters": {"type": "array"}},
        ABOUT | {"parameters": {"properties": {"a": {"type": "whole"}}}},
        ABOUT | {"parameters": {"properties": {"a": {"$ref": "other.json"}}}},
        "go",
    ],
)
def test_a_bad_definition_is_refused(form):
    with pytest.raises(UsageError, match="tool"):
        Tool.from_schema(form, print)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_few_shot_opening_is_sent_as_messages_under_any_window(api):
    with ModelServer(says("5"), says("3"), says("4")) as server:
        assert (
            evaluate(Sums, server.policy(api=api, history=1), seeds=[0], run_id="r").mean_return
            == 1
        )
    first, _, last = (View(each).messages for each in Store().episode("r/0").exchanges)
    assert [each.text for each in first] == ["Add.\n\nBe brief.", "1+1?", "2", "2+2?"]
    assert [each.role for each in last] == ["system", *["user", "assistant"] * 2, "user"]


def test_any_player_reads_it_as_text_and_exports_it_as_messages():
    episode = episode_of(Sums, "4", run_id="r")
    assert episode.opening.text.endswith("assistant: 2\n\nuser: 2+2?")
    export("r", "sft", "out")
    assert json.loads(Path("out").read_text())["messages"][1:4] == SHOTS[1:]
    failure = episode_of(Sums, "4", options={"shots": SHOTS[:3]}).result.failure
    assert "the user first and last" in failure.message
