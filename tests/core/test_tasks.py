import csv
import gzip
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import Task, Tasks, UsageError, evaluate, make
from tests.support import QUIZ, Dice, Moves


class Question(Task):
    the_question: str
    answer: str
    tags: tuple[str, ...] = ()


ROWS = [
    {"id": "a", "the_question": "Two, or three?", "answer": "2", "tags": ["x"]},
    {"id": "b", "the_question": "Café?", "answer": "yes", "tags": []},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'id,the_question,answer,tags\na,"Two, or three?",2,"[""x""]"\nb,Café?,yes,\n'


def load(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Tasks.load(name, Question)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", JSONL),
        ("Q.JSONL", "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("q.jsonl", JSONL.encode("utf-16")),
        ("q.jsonl", JSONL.replace('"answer": "2"', '"Answer": 2, "more": 1')),
        ("q.jsonl.gz", gzip.compress(JSONL.encode())),
        ("q.json", json.dumps(ROWS, indent=2)),
        ("q.csv", CSV),
        ("q.csv", "\ufeff" + CSV.replace("\n", "\r\n,,,\r\n")),
        ("q.csv", "My questions\n\n" + CSV.replace("the_question", " The Question ")),
        ("q.csv", 'ID;The-Question;Answer;Tags\na;Two, or three?;2;["x"]\nb;Café?;yes\n'),
        ("q.tsv", 'id\tthe_question\tanswer\ttags\na\tTwo, or three?\t2\t["x"]\nb\tCafé?\tyes\n'),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_file_gives_the_same_tasks_however_it_was_saved(name, content):
    tasks, expected = load(name, content), Tasks(Question(**row) for row in ROWS)
    assert list(tasks) == list(expected)
    assert tasks.digest == expected.digest


def test_parquet_gives_the_same_tasks():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), "q.parquet")
    assert list(Tasks.load("q.parquet", Question)) == [Question(**row) for row in ROWS]


CELL = st.text('ab ,;"\n=é\u2028', min_size=1).map(lambda text: f"<{text}>")


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("csv") / "q.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("the_question", "answer"), *rows])
    assert [(task.the_question, task.answer) for task in Tasks.load(path, Question)] == rows


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("q.jsonl", JSONL + '{"id": "c"\n' + JSONL, "line 3: not valid JSON"),
        ("q.jsonl", JSONL + '\n{"answer": "1"}', "line 4: the_question: field required"),
        ("q.jsonl", JSONL + "7", "line 3: a row must be an object"),
        ("q.jsonl", JSONL * 2, "two tasks with id 'a'"),
        ("q.jsonl", "\n", "holds no tasks"),
        ("q.jsonl", "[" * 100_000, "not valid JSON"),
        ("q.jsonl", JSONL.encode("latin-1"), "line 2: this is not UTF-8"),
        ("q.jsonl.gz", gzip.compress(JSONL.encode())[:-9], "damaged gzip"),
        ("q.csv", CSV + "c,Two, or three?,2,,x\n", "line 4: more cells"),
        ("q.csv", CSV + 'c,"open,2\nd,e,f\n', "line 4: unexpected end"),
        ("q.csv", "answer,the_question,Answer\n1,2,3", "two columns are named 'answer'"),
        ("q.parquet", "not parquet", "cannot be read as Parquet"),
        ("q.xlsx", "", "is not named .jsonl"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_refused_with_its_place(name, content, words):
    with pytest.raises(UsageError) as caught:
        load(name, content)
    assert words in str(caught.value)


def test_a_file_is_read_once_until_it_changes():
    first = load("q.jsonl", JSONL)
    assert Tasks.load("q.jsonl", Question) is first
    assert load("q.jsonl", JSONL.replace("yes", "no")).digest != first.digest


def test_a_task_without_an_id_keeps_its_position_in_any_split():
    tasks = Tasks([Task(split="train"), Task(split=" Test "), Task(split="test")])
    assert [tasks.split("TEST").pick(seed).id for seed in range(3)] == ["1", "2", "1"]


def test_a_run_plays_each_task_of_its_split_once():
    report = evaluate(QUIZ, Moves("tokyo."), split="test")
    assert [(r.task_id, r.total_reward) for r in report.results()] == [("japan", 1), ("gold", 0)]


def test_an_unknown_split_is_refused():
    with pytest.raises(UsageError, match="It has: test, train"):
        make(QUIZ, split="dev")
    with pytest.raises(UsageError, match="has no tasks"):
        make(Dice, split="dev")
