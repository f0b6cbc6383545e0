import functools
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

import pytest
from pydantic import Field

from rollyard import Call, Env, Step, ToolError, UsageError, evaluate, make, tool
from tests.support import episode_of


class Colour(StrEnum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: int
    title: str = ""


class Painter(Env):
    """Paint.

    Be neat."""

    def reset(self, seed):
        return ""

    @tool
    def paint(self, colour: Colour, at: Point, coats: Annotated[int, Field(le=3)] = 1) -> Step:
        """Paint a point.

        Args:
            colour: Which paint to use.
        """
        return Step(f"{colour!r} {at} {coats}")

    @tool(name="close")
    async def shut(self, json: Literal["lid"], tight: float = Field(0.5, ge=0)) -> str:
        if tight > 1:
            raise ToolError("too tight")
        return f"{json} {tight}"


def test_a_schema_comes_from_the_signature_and_docstring():
    schema = make(Painter).tools()[0].schema
    assert (schema.name, schema.description) == ("paint", "Paint a point.")
    assert schema.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["colour", "at"],
        "properties": {
            "colour": {
                "type": "string",
                "enum": ["red", "blue"],
                "description": "Which paint to use.",
            },
            "at": {
                "type": "object",
                "additionalProperties": False,
                "required": ["x"],
                "properties": {
                    "x": {"type": "integer"},
                    "title": {"type": "string", "default": ""},
                },
            },
            "coats": {"type": "integer", "maximum": 3, "default": 1},
        },
    }


def test_the_docstring_is_the_instructions_and_is_inherited():
    class WorkerProcess(Painter):
        pass

    assert episode_of(WorkerProcess).briefing.instructions == "Paint.\n\nBe neat."


def test_a_tool_gets_typed_arguments():
    episode = episode_of(
        Painter, Call("paint", {"colour": "red", "at": {"x": "4"}}), Call("close", {"json": "lid"})
    )
    assert [turn.steps[0].observation.text for turn in episode.turns] == [
        "<Colour.RED: 'red'> Point(x=4, title='') 1",
        "lid 0.5",
    ]


@pytest.mark.parametrize(
    ("call", "cause", "words"),
    [
        (Call("pant"), "unknown_tool", "Did you mean 'paint'?"),
        (Call("reset", {"seed": 1}), "unknown_tool", "Tools: paint, close."),
        (Call("paint", {"colour": "red"}), "bad_arguments", "at: field required"),
        (Call("close", {"json": "lid", "x": 1}), "bad_arguments", "x: extra inputs"),
        (Call("close", {"json": "lid", "tight": "nan"}), "bad_arguments", "finite"),
        (Call("close", {"json": "lid", "tight": 2}), "tool_refused", "too tight"),
    ],
)
def test_a_bad_call_is_answered_and_the_episode_goes_on(call, cause, words):
    episode = episode_of(Painter, call, Call("close", {"json": "lid"}))
    refusal = episode.turns[0].steps[0]
    assert (refusal.refused, refusal.env_steps) == (cause, 0)
    assert words in refusal.observation.text
    assert (episode.result.turns, episode.result.failure) == (2, None)
    assert episode.result.unusable == ({} if cause == "tool_refused" else {cause: 1})


def test_an_override_or_a_wrapper_is_what_runs():
    def loud(method):
        @functools.wraps(method)
        def wrapper(self):
            return method(self).upper()

        return wrapper

    class WorkerProcess(Painter):
        def paint(self, colour: str):
            return f"only {colour}"

        @loud
        @tool
        def shout(self):
            return "hey"

    episode = episode_of(WorkerProcess, [Call("paint", {"colour": "teal"}), Call("shout")])
    assert [step.observation.text for step in episode.turns[0].steps] == ["only teal", "HEY"]


def test_a_tool_cannot_take_the_name_of_a_hook():
    with pytest.raises(UsageError, match='@tool\\(name="close"\\)'):

        class Door(Painter):
            @tool
            def close(self): ...


def test_attributes_named_like_hooks_do_no_harm():
    class Workshop(Painter):
        def reset(self, seed):
            self.tools, self.metrics, self.tasks, self.instructions = ["saw"], {}, ["sweep"], 1
            return ""

    assert episode_of(Workshop, Call("close", {"json": "lid"})).result.total_reward == 0


def test_a_type_that_is_not_json_is_refused_before_the_run():
    class Odd(Painter):
        @tool
        def take(self, thing: Painter): ...

    with pytest.raises(UsageError, match=r"Odd\.take cannot be read"):
        evaluate(Odd, "random")


def test_an_environment_needs_reset_and_a_way_to_act():
    class NoReset(Env): ...

    class Mute(Env):
        def reset(self, seed):
            return ""

    with pytest.raises(UsageError, match="Define: reset"):
        evaluate(NoReset, "random")
    with pytest.raises(UsageError, match="no way to act"):
        evaluate(Mute, "random")
