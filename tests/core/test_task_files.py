import gzip
import json
import math
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import numpy
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field, create_model

from rollyard import Task, Tasks, UsageError
from rollyard.core.rows import read_rows
from rollyard.util import text


class Row(Task):
    question: str
    answer: str
    hint: str = "none given"


class Blank(Task):
    question: str = ""
    answer: str = ""


class Part(BaseModel):
    label: str = "?"
    weight: float = 1.0


def load(name, content, row=Row):
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.table(content), name)
    else:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(Tasks.load(name, row))


def value(kind, name, content):
    return load(name, content, create_model("One", __base__=Task, x=kind))[0].x


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        (str, "2.50", "2.50"),
        (str, "1E3", "1E3"),
        (str, "0.1234567890123456789012", "0.1234567890123456789012"),
        (str, "Infinity", "Infinity"),
        (str, "true", "true"),
        (list[str], "[2.50, false, 3]", ["2.50", "false", "3"]),
        (set[str], "[2.50]", {"2.50"}),
        (dict[str, str], '{"a": 0.00001}', {"a": "0.00001"}),
        (Part, '{"label": 1.10, "weight": 1.10}', Part(label="1.10", weight=1.1)),
        (Part, '{"label": NaN, "weight": null}', Part()),
        (Literal["2.50", "3"], "2.50", "2.50"),
        (Literal["easy", "hard"], '"Hard "', "hard"),
        (Decimal, "0.1234567890123456789012", Decimal("0.1234567890123456789012")),
        (str | None, "NaN", None),
        ((str | None, "x"), "null", None),
        ((int, 7), "NaN", 7),
        ((str, "x"), "NaN", "x"),
        ((list[str], []), "null", []),
        (str, '"nan"', "nan"),
    ],
)
def test_a_json_value_is_read_as_it_was_written(kind, written, expected):
    assert value(kind, "t.jsonl", f'{{"x": {written}}}\n') == expected
    assert value(kind, "t.json", f'[\n{{"x": {written}}}\n]') == expected


@pytest.mark.parametrize("kind", [float, Any, float | str])
def test_a_number_that_is_not_wanted_as_text_is_a_plain_float(kind):
    read = value(kind, "t.jsonl", '{"x": 2.50}')
    assert (type(read), read) == (float, 2.5)
    assert math.isnan(value(kind, "n.jsonl", '{"x": NaN}'))


@given(st.from_regex(r"-?[1-9][0-9]{0,25}(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,3})?", fullmatch=True))
def test_any_number_in_a_text_field_is_the_same_in_json_and_csv(tmp_path_factory, number):
    folder = tmp_path_factory.mktemp("number")
    assert value(str, f"{folder}/t.jsonl", f'{{"x": {number}}}') == number
    assert value(str, f"{folder}/t.csv", f"x\n{number}\n") == number


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([0.00001], "0.00001"),
        (pyarrow.array([0.1], pyarrow.float32()), "0.1"),
        ([True], "true"),
        ([date(2024, 3, 1)], "2024-03-01"),
        ([Decimal("2.50")], "2.50"),
        ([math.nan], "default"),
        (pyarrow.array([None], pyarrow.string()), "default"),
    ],
)
def test_a_parquet_value_in_a_text_field_is_written_as_people_write_it(column, expected):
    assert value((str, "default"), "t.parquet", {"x": column}) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", '{"question": "a", "answer": NaN}'),
        ("t.jsonl", '{"question": "a", "answer": null}'),
        ("t.csv", "question,answer\na,\n"),
        ("t.parquet", {"question": ["a"], "answer": [math.nan]}),
    ],
)
def test_a_missing_answer_is_refused_by_name(name, content):
    with pytest.raises(UsageError, match="'answer' is empty, null or NaN"):
        load(name, content)


def test_a_null_in_a_mapping_is_refused_and_not_dropped():
    with pytest.raises(UsageError, match=r"x\.a: input should be a valid string"):
        value(dict[str, str], "t.jsonl", '{"x": {"a": null, "b": "c"}}')


def test_an_empty_cell_is_none_where_that_is_allowed():
    assert value(str | None, "t.csv", "id,x\n1,\n") is None


@given(st.lists(st.text("ab '\",[]\\\n1é", max_size=5), max_size=4))
def test_a_list_is_read_as_json_python_or_numpy_wrote_it(tmp_path_factory, items):
    for written in (json.dumps(items), repr(items), repr(tuple(items)), str(numpy.array(items))):
        cell = written.replace('"', '""')
        name = f"{tmp_path_factory.mktemp('list')}/t.csv"
        assert value(list[str], name, f'x\n"{cell}"\n') == items


def test_a_cell_of_numbers_a_mapping_or_one_word_is_read():
    assert value(list[float], "a.csv", "x\n[ 1.  -2.5  3. ]\n") == [1, -2.5, 3]
    assert value(dict[str, bool], "b.csv", "x\n{'a': True}\n") == {"a": True}
    assert value(list[str], "c.csv", "x\nalgebra\n") == ["algebra"]
    for cell in ('"a, b"', "[1 2 ... 9]"):
        with pytest.raises(UsageError, match="Write a list as JSON"):
            value(list[str], "d.csv", f"x\n{cell}\n")


def test_quotes_are_text_in_a_tsv_file_that_was_written_without_quoting():
    rows = load("t.tsv", 'question\tanswer\n"Hello"\t1\n"Ice" has?\t3\n"Open\t4\n')
    assert [each.question for each in rows] == ['"Hello"', '"Ice" has?', '"Open']
    [quoted] = load("q.tsv", 'question\tanswer\n"Two\nlines ""x"""\t1\n')
    assert quoted.question == 'Two\nlines "x"'
    with pytest.raises(UsageError, match="Check the quotes"):
        load("bad.tsv", 'question\tanswer\n"Two\nlines\t1\n')


def test_ids_that_start_again_in_each_split_are_told_apart():
    start = "id,split,question,answer\n1,train,a,b\n"
    assert [each.id for each in load("a.csv", start + "1,Test,c,d\n")] == ["train/1", "test/1"]
    assert [each.id for each in load("b.csv", start + "2,test,c,d\n")] == ["1", "2"]
    with pytest.raises(UsageError, match="two tasks with id '1'"):
        load("c.csv", start + "1,train,c,d\n")


def test_an_id_that_is_a_float_keeps_the_name_that_stored_runs_have():
    rows = '{"id": 1.50, "answer": 1.50}\n{"id": NaN, "answer": 1}\n{"id": NaN, "answer": 2}'
    assert [each.id for each in load("t.jsonl", rows, Blank)] == ["1.5", "1", "2"]


ONE, TWO = {"Question": "a", "answer": "1"}, {"Question": "b", "answer": "2"}


@pytest.mark.parametrize("row", [Row, Blank])
@pytest.mark.parametrize(
    "whole",
    [
        {"name": "set", "tags": [{"k": 1}], "examples": [ONE, TWO]},
        {"train": [ONE], "test": [TWO]},
        {"q1": ONE, "q2": TWO},
        {"question": ["a", "b"], "answer": ["1", "2"]},
        {"question": {"0": "a", "1": "b"}, "answer": {"0": 1, "1": 2}},
    ],
)
def test_rows_are_found_in_a_json_file_that_is_one_object(whole, row):
    for name, indent in (("a.json", None), ("b.json", 2)):
        tasks = load(name, json.dumps(whole, indent=indent), row)
        assert [(each.question, each.answer) for each in tasks] == [("a", "1"), ("b", "2")]
        assert [each.split for each in tasks] == ([*whole] if "test" in whole else [None, None])


@pytest.mark.parametrize("row", [Row, Blank])
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", "Two and two?,4\nThree and one?,4\n", "'Two and two?', '4'. Rename the columns"),
        ("t.csv", "Two and two?,4\n", "Give it a header"),
        ("t.tsv", "One, two?\t3\nOne, two, three?\t4\n", "add a header"),
        ("t.csv", "id,problem,solution\n1,a,b\n", "'problem', 'solution'"),
        ("t.jsonl", '{"problem": "a"}\n{"problem": "b"}', "Found instead: 'problem'"),
        ("t.json", json.dumps({"easy": [ONE], "hard": [TWO]}), "'easy', 'hard'"),
        ("t.parquet", {"problem": ["a"]}, "Found instead: 'problem'"),
    ],
)
def test_a_file_with_other_columns_is_refused_with_those_it_has(name, content, words, row):
    with pytest.raises(UsageError) as caught:
        load(name, content, row)
    assert words in str(caught.value)


def test_a_file_need_not_name_a_field_that_it_fills_otherwise_or_that_has_a_value():
    class Aliased(Task):
        question: str = Field("", validation_alias=AliasChoices("question", "problem"))

    class Level(Task):
        size: int = 5

    assert load("a.jsonl", '{"problem": "a"}', Aliased)[0].question == "a"
    assert load("b.csv", "id,notes\nx,y\n", Level)[0].id == "x"
    assert load("c.csv", "id\nx\n", Blank)[0].id == "x"


@pytest.mark.parametrize("name", ["t.jsonl.gz", "t.json", "t.csv.gz", "t.tsv.gz"])
def test_a_gzip_file_that_holds_one_vast_line_is_refused_before_it_is_unpacked(name):
    Path(name).write_bytes(gzip.compress(b"a" * 2**23) * 1024)
    for read in (lambda path: [*read_rows(path, ["a"])], text.read_text):
        with pytest.raises(UsageError, match="unpacks to over 128 MiB and 100 times its size"):
            read(Path(name))


def test_text_that_must_be_held_at_once_has_a_limit_and_a_file_of_lines_has_none(monkeypatch):
    monkeypatch.setattr(text, "LONGEST_TEXT", 100)
    line = json.dumps(ONE) + "\n"
    assert len(load("many.jsonl", line * 50)) == 50
    with pytest.raises(UsageError, match="line 2 is longer than"):
        load("long.jsonl", line + "x" * 101)
    with pytest.raises(UsageError, match=r"array\.json is longer than"):
        load("array.json", json.dumps([ONE] * 50, indent=1))


def test_the_line_that_is_not_utf8_is_named_however_far_down_it_is():
    with pytest.raises(UsageError, match="line 5001: this is not UTF-8"):
        load("t.jsonl", (json.dumps(ONE) + "\n").encode() * 5000 + b'{"question": "\xe9"}\n')


@pytest.mark.parametrize("name", ["t.txt", "t.gz", "t.xz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_is_read_by_its_content_whatever_its_name(name, encoding):
    for content, expected in (("\ufeffé\r\nb\rc", ["é\n", "b\n", "c"]), ("\ufeff", [])):
        for pack in (bytes, gzip.compress):
            Path(name).write_bytes(pack(content.encode(encoding)))
            assert [*text.read_lines(Path(name))] == expected
