"""Writing Harbor task folders, and what else the tests of workspaces share."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from rollyard import Call
from rollyard.sandbox.workspace import cgroups
from tests import images
from tests.support import ROOT

EXAMPLES = ROOT / "examples" / "tasks"
HUMAN_EVAL = ROOT.parent / "shared" / "data" / "forge" / "HumanEval.jsonl.gz"
HOST = {"image": "host"}
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
REWARD = "/logs/verifier/reward.txt"


def passes_if(condition):
    return f"if {condition} >&2; then echo 1; else echo 0; fi > {REWARD}"


def write_task(folder="task", test=None, solve="touch done", toml=OFFLINE, files=None):
    """Write a task, by default one that wants a file named `done`. Return its name for `eval`."""
    scripts = {"tests/test.sh": test or passes_if("[ -f /app/done ]"), "solution/solve.sh": solve}
    written = {name: f"#!/bin/sh\n{text}\n" for name, text in scripts.items() if text}
    written |= {"task.toml": toml, "instruction.md": "Do it.\n"} | (files or {})
    for name, text in written.items():
        (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return f"harbor:{folder}"


def write_human_eval(folder, every=1):
    """Write HumanEval's problems as tasks, and return how many."""
    if not HUMAN_EVAL.exists():
        pytest.skip("HumanEval is not in ../shared/data")
    problems = [*map(json.loads, gzip.decompress(HUMAN_EVAL.read_bytes()).splitlines())][::every]
    for number, each in enumerate(problems):
        checks = f"exec(open('/app/solution.py').read())\n{each['test']}\n"
        files = {
            "environment/solution.py": each["prompt"],
            "solution/solution.py": each["prompt"] + each["canonical_solution"],
            "tests/check.py": f"{checks}check({each['entry_point']})\nprint('passed')\n",
        }
        test = passes_if("python3 -S /tests/check.py | grep -qx passed")
        write_task(Path(folder, f"{number:03}"), test, "cp /solution/solution.py .", files=files)
    return len(problems)


def bash(command):
    return Call("bash", {"command": command})


def said(episode):
    return [step.observation.text for turn in episode.turns for step in turn.steps]


def running(word):
    """The processes of this machine that have that word in their command."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if word in (each.info["cmdline"] or ())]


def mounts():
    """This machine's mounts, less those of another test's Podman."""
    return [
        line for line in Path("/proc/self/mounts").read_text().splitlines() if "/pod" not in line
    ]


def groups_of(pid):
    return [each for at in cgroups.parents().values() for each in at.glob(f"rollyard-{pid}-*")]


@pytest.fixture(scope="session")
def podman_folder(tmp_path_factory):
    if name := images.missing():
        pytest.skip(f"{name} is not installed")
    podman = images.podman_in(folder := tmp_path_factory.mktemp("pod"))
    yield folder
    subprocess.run([podman, "rmi", "--all", "--force"], capture_output=True)


@pytest.fixture
def podman(podman_folder, monkeypatch):
    """A function that runs the tests' own Podman, which is also the one that rollyard finds."""
    monkeypatch.setenv("PATH", f"{podman_folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(podman_folder / "cache"))
    # Each test file has a Podman of its own, in which the same name has another id.
    monkeypatch.setattr("rollyard.sandbox.workspace.images._ids", {})
    return lambda *words: subprocess.check_output(["podman", *words], text=True)
