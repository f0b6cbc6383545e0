import json
import math
import re
from copy import deepcopy
from enum import IntEnum
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, ValidationError

from rollyard import Call, Env, UsageError, make, tool
from rollyard.core.docstring import parted
from rollyard.core.tools import Tool
from tests.support import episode_of

REQUIRED = ...


class Box(BaseModel):
    """A crate."""

    size: int
    label: str = "plain"


class Gear(IntEnum):
    LOW = 1


class Shop(Env):
    """Shop."""

    def reset(self, seed):
        return ""


def taking(kind, default=REQUIRED, doc=None):
    def go(self, a): ...

    go.__annotations__, go.__doc__ = {"a": kind}, doc
    go.__defaults__ = None if default is REQUIRED else (default,)
    return Tool(go)


def said(cls, *calls):
    return [turn.steps[0].observation.text for turn in episode_of(cls, *calls).turns]


@pytest.mark.parametrize(
    ("kind", "default", "given", "meant"),
    [
        (int, None, None, None),
        (int, 3, None, 3),
        (int | None, 3, None, None),
        (int | None, 3, "null", None),
        (int, 3, "", 3),
        (Box, REQUIRED, '{"size": 1}', Box(size=1)),
        (Box | None, None, "{'size': '1', 'label': None}", Box(size=1)),
        (list[Box], REQUIRED, '["{\\"size\\": 1}"]', [Box(size=1)]),
        (list[int], REQUIRED, "[1, 2]", [1, 2]),
        (list[int], REQUIRED, 1, [1]),
        (list[int], REQUIRED, "1", [1]),
        (list[str], REQUIRED, "apple", ["apple"]),
        (list[str], REQUIRED, "2.50", ["2.50"]),
        (list[str], REQUIRED, "true", ["true"]),
        (tuple[int, int], REQUIRED, "(1, 2)", (1, 2)),
        (dict[str, int], REQUIRED, '{"a": 1}', {"a": 1}),
        (Literal[1, 2], REQUIRED, "2", 2),
        (list[Literal[1, 2]], REQUIRED, ["2"], [2]),
        (Literal["1", "2"], REQUIRED, 2, "2"),
        (Literal["up", "down"], REQUIRED, "UP", "up"),
        (Literal[True], REQUIRED, "true", True),
        (Gear, REQUIRED, "1", Gear.LOW),
        (str, REQUIRED, True, "true"),
        (str | list[int], REQUIRED, "[1]", "[1]"),
    ],
)
def test_an_argument_with_one_clear_meaning_is_taken(kind, default, given, meant):
    assert taking(kind, default).signature.validate({"a": given}) == {"a": meant}


@pytest.mark.parametrize(
    ("kind", "default", "given"),
    [
        (int, REQUIRED, None),
        (int, 1, "many"),
        (int, 1, math.nan),
        (float, 1.0, "nan"),
        (list[float], [], "[NaN]"),
        (list[str], REQUIRED, "a, b"),
        (dict[str, int], REQUIRED, {"a": None}),
        (Literal["ab", "AB"], REQUIRED, "Ab"),
        (Literal["up", "down"], "up", "none"),
        (Literal["up", "down"], "up", ""),
        (Annotated[str, Field(min_length=1)], "x", ""),
        (Literal[1, 2], REQUIRED, "3"),
        (list[int], REQUIRED, "[" * 100_000),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_argument_with_no_clear_meaning_is_refused(kind, default, given):
    with pytest.raises(ValidationError):
        taking(kind, default).signature.validate({"a": given})


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(0, 9)
    | st.text("[]{}'\"1, a", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["size", "label", "int"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=5,
)
ODD = taking(list[Box] | Box | tuple[int, Literal["a"]] | dict[str, list[int]] | None).signature


@given(JSON)
def test_any_argument_is_taken_or_refused_and_the_call_is_left_as_it_was(value):
    arguments = {"a": deepcopy(value)}
    try:
        assert ODD.validate(arguments).keys() == {"a"}
    except ValidationError:
        assert value is not None
    assert arguments == {"a": value}


@pytest.mark.parametrize(
    "doc",
    [
        "Look.\n\nArgs:\n    a (int): Its\n        number.\n    other: Unknown.\n\nFrom 500.\n\n"
        "Returns:\n    Pennies.\n\nRaises:\n    ToolError: If sold.\n\nExample:\n    go(512)",
        "Look.\n\nFrom 500.\n\nParameters\n----------\na : int\n    Its\n    number.\nother : str\n"
        "    Unknown.\n\nReturns\n-------\nint\n    Pennies.\n\nNotes\n-----\nIf sold. go(512)",
        "Look.\n\nFrom 500. go(512)\n\n:param int a: Its\n    number.\n:param other: Unknown.\n"
        ":returns: Pennies.\n:raises ToolError: If sold.",
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_all_of_a_docstring_reaches_the_model_once(doc):
    schema = taking(int, doc=doc).schema
    assert schema.parameters["properties"]["a"]["description"].split() == ["Its", "number."]
    for words in ("Look.", "Unknown.", "From 500.", "Pennies.", "If sold.", "go(512)"):
        assert schema.description.count(words) == 1
    assert "number" not in schema.description


LINES = [
    *("", "Args:", "Returns:", "Parameters\n----------", "Note:", "Plain {}.", "    deep {}"),
    *("    a: {}", "    b (int): {}", "    a (in {}): x", "a : int", ":param a: {}", "    - a: {}"),
    *("        more {}", "@param b: {}", ":type a: in {}", "    a, b: {}", "    a:", ":bad {}"),
]


@given(st.lists(st.sampled_from(LINES), max_size=8))
def test_no_word_of_any_docstring_is_lost(lines):
    doc = "\n".join(["Look.", *(line.format(f"word{n}") for n, line in enumerate(lines))])
    description, notes = parted(doc, ["a", "b"])
    kept = " ".join([description, *notes.values()])
    assert {*re.findall(r"word\d", kept)} == {*re.findall(r"word\d", doc)}


def test_each_way_to_describe_an_argument_reaches_the_model():
    kind = Annotated[Box, "To ship.", Field(description="Not too big.")]
    schema = taking(kind, doc="Go.\n\nArgs:\n    a: The box.").schema
    assert schema.description == "Go."
    notes = schema.parameters["properties"]["a"]["description"]
    assert notes == "To ship.\nNot too big.\nThe box.\nA crate."


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    if isinstance(schema, dict | list):
        for each in schema.values() if isinstance(schema, dict) else schema:
            yield from nodes(each)


@pytest.mark.parametrize(
    ("kind", "default", "example"),
    [
        (tuple[int, int], REQUIRED, [1, 2]),
        (list[tuple[str, int]] | None, None, [["a", 1]]),
        (dict[str, tuple[()]], REQUIRED, {"a": []}),
        (tuple, REQUIRED, [1]),
        (float, math.inf, 1),
        (float, math.nan, 1),
        (tuple[float, float], (-math.inf, math.inf), [1, 2]),
        (Annotated[float, Field(le=math.inf)], REQUIRED, 1),
        (int, object(), 1),
    ],
)
def test_a_schema_is_strict_json_in_which_every_array_has_items(kind, default, example):
    schema = json.loads(json.dumps(taking(kind, default).schema.parameters, allow_nan=False))
    jsonschema.validate({"a": example}, schema)
    assert all("items" in each for each in nodes(schema) if each.get("type") == "array")


def test_a_default_that_json_lacks_is_told_in_words():
    shown = taking(float, math.inf).schema.parameters["properties"]["a"]
    assert shown == {"type": "number", "description": "Default: inf."}


def test_a_tool_is_offered_under_a_name_that_hosted_servers_accept():
    written = ["fs.read", "look up", "搜索", "读取", "x" * 70, "x" * 71, "plain-name_1"]
    names = [Tool(Shop.reset, name).schema.name for name in written]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert (names[0], names[-1], len({*names})) == ("fs_read", "plain-name_1", len(written))


def test_a_tool_answers_to_its_offered_name_and_to_its_written_one():
    class Files(Shop):
        @tool(name="fs.read")
        def read(self):
            return "read"

    assert said(Files, Call("fs_read"), Call("fs.read")) == ["read", "read"]


def test_a_name_given_without_its_keyword_is_explained():
    with pytest.raises(UsageError, match='Write @tool\\(name="go"\\)'):
        tool("go")


def test_positional_only_static_and_class_methods_are_tools_like_any_other():
    class Kinds(Shop):
        @tool
        async def only(self, a: int, b: int = 2, /, c: int = 3, *rest, **more):
            return f"{a} {b} {c} {more}"

        @staticmethod
        @tool
        def static(a: int, /):
            return f"{a}"

        @tool
        @classmethod
        def named(cls, a: int):
            return f"{cls.__name__} {a}"

    calls = [Call(name, {"a": 1}) for name in ("only", "static", "named")]
    assert said(Kinds, *calls, Call("only", {"c": 5, "a": 4, "d": 6})) == [
        *("1 2 3 {}", "1", "Kinds 1", "4 2 5 {'d': 6}")
    ]


def test_a_hint_written_as_text_may_name_what_its_class_or_function_defines():
    class Local(BaseModel):
        size: int

    class Late(Shop):
        Way = Literal["up"]

        @tool
        def list(self) -> "OnlyForCheckers":  # noqa: F821
            return "listed"

        @tool
        def go(self, way: "Way", boxes: "list[Local]"):
            return f"{way} {boxes[0].size}"

    calls = Call("go", {"way": "up", "boxes": [{"size": 1}]}), Call("list")
    assert said(Late, *calls) == ["up 1", "listed"]


class Sized(Shop):
    class Size(IntEnum):
        BIG = 2

    def __init__(self, size: "Size" = Size.BIG) -> "OnlyForCheckers":  # noqa: F821
        self.size = size


def test_an_options_hint_may_name_a_type_inside_the_class():
    assert make(Sized, size="2").size is Sized.Size.BIG


def test_an_argument_whose_type_is_only_imported_for_checkers_is_explained():
    with pytest.raises(UsageError, match=r"'Absent' is not defined.*TYPE_CHECKING"):
        _ = taking("Absent").schema
