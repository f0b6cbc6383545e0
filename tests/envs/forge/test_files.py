import ast
import gzip
import json
import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from rollyard import UsageError, evaluate
from rollyard.envs.forge import ForgeEnv
from tests.support import ROOT

DATA = ROOT.parent / "shared" / "data" / "forge"
SETS = {"HumanEval.jsonl.gz": 164, "sanitized-mbpp.json": 427}
SLOW_SECONDS = 30
SLOW = {"123"}
SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Lt: ast.LtE,
    ast.Gt: ast.GtE,
    ast.Eq: ast.NotEq,
}
OWN = {
    "id": "a",
    "description": "Double.",
    "entry_point": "twice",
    "reference": "def twice(x): return 2 * x",
}
OWN["tests"] = ["assert twice(2) == 4", "assert candidate('a') == 'aa'"]


@pytest.fixture(params=SETS)
def published(request):
    if not (DATA / request.param).exists():
        pytest.skip(f"{DATA / request.param} is not here")
    return DATA / request.param


def solves(file, seed, code, **options):
    env = ForgeEnv(tasks=file, **options)
    env.reset(seed)
    return env.step({"coder_code": code})["last_pass_rate"] == 1


def tasks_in(file):
    return [*ForgeEnv(tasks=file).tasks]


def test_every_published_reference_is_solved(published):
    options = {"tasks": published, "stop_when_solved": True, "test_seconds": SLOW_SECONDS}
    report = evaluate("forge", "scripted", options=options)
    unsolved = [each.task_id for each in report.results() if not each.metrics.get("solved")]
    assert (report.episodes, unsolved) == (SETS[published.name], [])


def test_an_empty_body_solves_none(published):
    empty = [f"def {task.entry_point}(*a, **k): pass" for task in tasks_in(published)]
    assert [seed for seed, code in enumerate(empty) if solves(published, seed, code)] == []


def mutated(source, rng):
    tree = ast.parse(source)
    sites = [
        n for n in ast.walk(tree) if type(getattr(n, "op", getattr(n, "ops", [None])[0])) in SWAPS
    ]
    if sites and isinstance(site := rng.choice(sites), ast.Compare):
        site.ops[0] = SWAPS[type(site.ops[0])]()
    elif sites:
        site.op = SWAPS[type(site.op)]()
    return sites and ast.unparse(tree)


PLAINLY = """
import json, os, random, resource, signal, sys, typing
for program in json.load(sys.stdin):
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))
        signal.setitimer(signal.ITIMER_PROF, 0.3)
        random.seed(0)
        sys.stdout = None
        try:
            exec(program, {})
            os._exit(0)
        finally:
            os._exit(1)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def plain_verdicts(programs):
    """The published way: solution and tests as one program. These are our own small mutations."""
    command, given = [sys.executable, "-S", "-c", PLAINLY], json.dumps(programs)
    said = subprocess.run(
        command, input=given, capture_output=True, text=True, env={"PYTHONHASHSEED": "0"}
    )
    return [status == "0" for status in said.stdout.split()]


def test_on_mutated_solutions_verdicts_are_those_of_the_published_tests(published):
    text = (
        gzip.decompress(published.read_bytes())
        if published.suffix == ".gz"
        else published.read_bytes()
    )
    rows = (
        json.loads(text) if published.suffix == ".json" else [*map(json.loads, text.splitlines())]
    )
    rng, cases = random.Random(0), []
    with warnings.catch_warnings(action="ignore"):
        for seed, (row, task) in enumerate(zip(rows, tasks_in(published), strict=True)):
            if len(cases) < 150 and task.id not in SLOW and (code := mutated(task.reference, rng)):
                tests = (
                    [row["test"], f"check({task.entry_point})"]
                    if "test" in row
                    else [*row["test_imports"], *row["test_list"]]
                )
                cases.append((seed, code, "\n".join((code, *tests))))
    plainly = plain_verdicts([program for _, _, program in cases])
    ours = [solves(published, seed, code, test_seconds=0.3) for seed, code, _ in cases]
    assert [case[0] for case, a, b in zip(cases, plainly, ours, strict=True) if a != b] == []
    assert len(cases) > 120
    assert 10 < sum(ours) < 100


def test_human_eval_takes_a_body_alone_and_its_helpers_are_the_tasks():
    if not (file := DATA / "HumanEval.jsonl.gz").exists():
        pytest.skip(f"{file} is not here")
    assert solves(file, 2, "    return number % 1.0")
    assert solves(file, 2, "```python\nreturn number % 1.0\n```")
    assert solves(file, 2, "whole = int(number)\n    return number - whole")
    assert not solves(file, 32, "def poly(xs, x): return 0\ndef find_zero(xs): return 0")


def test_our_own_format_is_read_however_it_was_saved():
    shouted = {name.upper(): value for name, value in OWN.items()}
    Path("a.JSONL").write_text(f"\r\n{json.dumps(shouted)}\r\n\r\n", encoding="utf-8-sig")
    assert evaluate("forge", "scripted", options={"tasks": "a.JSONL"}).metrics["solved"].value == 1


@pytest.mark.parametrize(
    ("row", "told"),
    [
        ("{", "not valid JSON"),
        (json.dumps(OWN | {"tests": []}), "tests"),
        (json.dumps(OWN | {"tests": ["assert twice(("]}), "not Python"),
        (json.dumps(OWN | {"tests": ["assert True"]}), "never uses twice"),
        (json.dumps({"task_id": 1, "prompt": "", "test": ""}), "entry_point"),
        (json.dumps({"task_id": 1, "code": "", "test_list": ["assert f()"]}), "no function"),
    ],
)
def test_a_malformed_task_gets_an_error_with_its_line(row, told):
    Path("bad.jsonl").write_text(f"{json.dumps(OWN)}\n\n{row}\n")
    with pytest.raises(UsageError, match=f"line 3: .*{told}"):
        evaluate("forge", "scripted", options={"tasks": "bad.jsonl"})


def test_an_answer_that_is_too_large_to_pass_on_is_the_submissions_error():
    Path("a.jsonl").write_text(json.dumps(OWN))
    env = ForgeEnv(tasks=Path("a.jsonl"))
    env.reset()
    code = "def twice(x): return 'a' * 40_000_000 if x == 2 else x * 2"
    reward = env.step({"coder_code": code})["coder_reward"]
    assert (reward["error_count"], reward["pass_count"]) == (1, 1)


def test_a_last_assertion_on_a_kept_answer_is_not_dropped():
    test = "def check(candidate):\n    x = candidate()\n    assert x > 0\n    assert x < 2"
    row = {"task_id": 1, "prompt": "def f():\n    ''\n", "entry_point": "f", "test": test}
    Path("a.jsonl").write_text(json.dumps(row | {"canonical_solution": "    return 1"}))
    assert [solves(Path("a.jsonl"), 0, f"return {x}") for x in (1, 2)] == [True, False]
