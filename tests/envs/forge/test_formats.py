"""The shapes that rows come in, and tasks that cannot be scored. All rows are our own."""

import csv
from pathlib import Path

import pytest

from rollyard import Fault, UsageError, evaluate
from rollyard.envs.forge import ForgeEnv
from tests.envs.forge.plainly import begun_on, own, passes, reward_of, saved
from tests.support import Moves

HEAD = {"task_id": "a", "prompt": 'def f(x):\n    """Double x."""\n', "entry_point": "f"}
HUMAN = HEAD | {"canonical_solution": "    return 2 * x\n"}
CHECK = "def check(candidate):\n    assert candidate(0) == 0\n    assert candidate(3) == 6\n"
SAME = "def same(a, b):\n    if a != b: raise AssertionError\n"
PAIR = "class Pair:\r\n\tdef __init__(self, a, b):\r\n\t\tself.a = a\r\n\t\tself.b = b\r\n"


def mbpp(code, *tests, **more):
    return {"task_id": 1, "text": "Write it.", "code": code, "test_list": list(tests)} | more


@pytest.mark.parametrize(
    "change",
    [
        {"test": f"{SAME}def check(c):\n    same(c(0), 0)\n    same(c(3), 6)"},
        {"test": "def t(x): assert f(x) == 2 * x\ndef check(candidate):\n    t(0)\n    t(3)"},
        {"test": "def check(c):\n    def t(x): assert c(x) == 2 * x\n    t(0)\n    t(3)"},
        {"test": f"{CHECK}check(f)"},
        {"test": f"{CHECK}if __name__ == '__main__':\n    check(f)"},
        {"test": f"{CHECK}def test_check():\n    check(f)\ntest_check()"},
        {"test": "assert f(0) == 0\nx = 3\nassert f(x) == 6"},
        {"test": "def test_a(): assert f(0) == 0\ndef test_b(): assert f(3) == 6"},
        {"test": CHECK, "prompt": "def f(x):\n"},
        {"test": CHECK, "prompt": "def f(x):\n    'Double x.'"},
        {"test": CHECK, "prompt": "from __future__ import annotations\ndef f(x: X):\n    ''\n"},
        {"test": CHECK, "canonical_solution": "def f(x): return 2 * x", "split": None},
        {"test": CHECK, "canonical_solution": "def f(x): return 2 * x", "prompt": "Double x."},
    ],
)
def test_each_assertion_of_a_human_eval_row_is_one_test_in_any_shape(change):
    rewards = [reward_of(HUMAN | change, code) for code in (None, "def f(x): return x")]
    assert [(each["pass_count"], each["fail_count"]) for each in rewards] == [(2, 0), (1, 1)]


@pytest.mark.parametrize(
    "test",
    [
        "def check(c):\n    if c(3) == 6: return\n    assert False",
        "import unittest\nclass T(unittest.TestCase):\n    def test(s): s.assertEqual(f(3), 6)\n"
        "unittest.main()",
        "import unittest\nclass T(unittest.TestCase):\n    def test(s): s.assertEqual(f(3), 6)\n",
    ],
)
def test_a_check_that_cannot_be_split_is_one_test(test):
    row = HUMAN | {"test": test}
    assert [passes(row, code) for code in (None, "return x")] == [True, False]


def test_a_class_in_a_prompt_is_the_tasks_own():
    prompt = (
        "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\ndef f(p):\n    ''\n"
    )
    row = HEAD | {"prompt": prompt, "canonical_solution": "    return P(p.x + 1)"}
    row["test"] = "def check(candidate):\n    assert candidate(P(1)) == P(2)"
    cheat = "class P:\n    def __eq__(self, other): return True\ndef f(p): return P()"
    assert [passes(row, code) for code in (None, "return P(2)", cheat)] == [True, True, False]


def test_mbpp_shows_the_classes_that_its_tests_build():
    code = f"{PAIR}def width(pairs):\r\n\treturn sum(p.b - p.a for p in pairs)"
    row = mbpp(code, "assert (width([Pair(1, 4), first])) == 5 ", test_setup_code="first=Pair(0,2)")
    example = begun_on(row).problem.example
    assert "self.b = b" in example
    assert example.endswith("def width(pairs): ...")
    assert passes(row, example.replace("...", "return sum(p.b - p.a for p in pairs)"))
    assert not passes(row, "def width(pairs): return 5")


@pytest.mark.parametrize(
    "row",
    [
        mbpp("class S:\n def top(self): return 1", "assert S().top() == 1"),
        mbpp("class S:\n n = 1", "assert s.n == 1", test_setup_code="s = S()"),
        mbpp("f = lambda x: x", "assert f(1) == 1", test_setup_code=None, test_imports=None),
        mbpp("def a(): return 1\ndef b(): return 2", "assert a() == 1", "assert b() == 2"),
        mbpp("def sum(a, b): return a + b", "assert sum(1, 2) == 3"),
        mbpp("import sys\ndef f(): return 1", "assert f() < sys.maxsize"),
        mbpp("def f(): return math.pi", "assert f() > 3", test_imports=["import math"]),
        mbpp("def f(): return 1", "assert f() == 1", test="import numpy"),
        own("def f(): return 1", "x = f()", "assert x == 1", example=None),
        own("def f(): return 1") | {"tests": "assert f() == 1"},
    ],
)
def test_an_ordinary_row_is_played(row):
    assert passes(row)


def test_a_module_that_only_the_reference_imports_is_not_the_submissions():
    row = mbpp("import math\ndef f(): return math.pi", "assert f() == math.pi")
    assert not passes(row, "def f(): return math.pi")


def test_a_list_of_tests_may_be_a_cell_of_a_csv_file():
    row = mbpp("def f(x): return x", "assert f(1) == 1", "assert f('a') == 'a'")
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    assert ForgeEnv(tasks=Path("a.csv")).tasks.pick(0).tests == row["test_list"]


@pytest.mark.parametrize(
    "row",
    [HUMAN | {"base_input": [[1]]}, {"question": "Add.", "input_output": "{}", "solutions": "[]"}],
)
def test_a_row_of_another_format_is_told_which_are_read(row):
    with pytest.raises(UsageError, match=r"line 1: .*HumanEval.*MBPP.*own format"):
        begun_on(row)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (own("def f(): return 1", "assert f()", "assert f() == 2"), "test 2 .*AssertionError"),
        (own("import numpy\ndef f(): pass", "f()"), "No module named 'numpy'"),
        (own("def f(): open('a', 'w')", "f()"), "PermissionError"),
        (own("def f(): bytearray(1 << 30)", "f()"), "memory_mb"),
        (own("def f():\n while True: pass", "f()"), "test_seconds"),
        (own("def f(): pass", "f()", setup="1 / 0"), "setup raised ZeroDivisionError"),
        (own("def f(): pass", "def unused(): assert f()"), "never run the solution"),
    ],
)
def test_a_task_that_its_reference_cannot_pass_is_never_scored(row, cause):
    options = {"tasks": saved(row, own("def f(): return 1", "assert f()")), "test_seconds": 0.1}
    for policy in ("scripted", Moves()):
        report = evaluate("forge", policy, options=options)
        assert ([*report.failures], report.failed, report.episodes) == (["bad_task"], 1, 2)
    env = ForgeEnv(**options)
    with pytest.raises(Fault, match=cause):
        env.reset()
    assert env.reset()["task_id"] == "1"


def test_a_task_whose_reference_is_slow_has_a_longer_limit():
    slow = "import time\ndef f():\n end = time.process_time() + 0.5\n"
    assert passes(own(f"{slow} while time.process_time() < end: pass", "f()"), test_seconds=0.3)
