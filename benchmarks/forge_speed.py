"""Submissions judged a second, against starting a fresh Python for each, one at a time.

Each is a built-in family's reference, on its eight hidden tests. The fresh Python is as plain and
quick as can be: no sandbox, no site packages, and one start for all eight tests.
"""

import json
import statistics
import subprocess
import sys
import time
from contextlib import closing

from rollyard import Sandbox
from rollyard.envs.forge.judging import Record, Trial
from rollyard.envs.forge.problem import Problem
from rollyard.envs.forge.tasks import built_in

ROUNDS = 7
RUNNER = "\nimport json, sys\nprint(json.dumps([solution(arr) for arr in json.load(sys.stdin)]))"


def ours(problem: Problem) -> bool:
    with closing(Trial([problem.reference], Record({}), Sandbox)) as trial:
        return {*problem.judge(trial)} == {"pass"}


def fresh(problem: Problem) -> bool:
    command = [sys.executable, "-I", "-S", "-c", problem.reference + RUNNER]
    said = subprocess.check_output(command, input=json.dumps(problem.hidden), text=True)
    return json.loads(said) == [*map(problem.family.answer, problem.hidden)]


def main() -> None:
    problems = [Problem.of(task, seed) for seed, task in enumerate(built_in())]

    def rate(judge) -> float:
        began = time.perf_counter()
        assert all(map(judge, problems))
        return len(problems) / (time.perf_counter() - began)

    rounds = [(rate(ours), rate(fresh)) for _ in range(ROUNDS)]
    here, there = map(statistics.median, zip(*rounds, strict=True))
    print(f"ours: {here:.0f}/s, a fresh Python: {there:.0f}/s, {here / there:.1f}× (at least 5)")


if __name__ == "__main__":
    main()
