"""Two ways to judge the same code: in Forge, and as one program in a Python of its own."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path

from rollyard.envs.forge import ForgeEnv

_numbers = count()


def own(reference, *tests, **more):
    row = {"description": "Write f.", "entry_point": "f", "reference": reference}
    return row | {"tests": list(tests)} | more


def saved(*rows):
    file = Path(f"tasks{next(_numbers)}.jsonl")
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


def begun_on(row, **options):
    env = ForgeEnv(tasks=saved(row), **options)
    env.reset()
    return env


def reward_of(row, code=None, **options):
    """Submits the code, or else the reference."""
    env = begun_on(row, **options)
    return env.step({"coder_code": code or env.problem.reference})["coder_reward"]


def passes(row, code=None, **options):
    return reward_of(row, code, **options)["pass_rate"] == 1


def passes_plainly(*sources):
    """Only for code that these tests wrote, as it runs in no sandbox."""
    command = [sys.executable, "-S", "-X", "utf8", "-"]
    program, variables = "\n".join(sources).encode(), {"PYTHONHASHSEED": "0"}
    return not subprocess.run(command, input=program, capture_output=True, env=variables).returncode
