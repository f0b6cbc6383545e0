"""The wheel, outside the checkout, with each extra alone. It needs ROLLYARD_FULL=1."""

import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest

from tests.cluster import kept_local
from tests.nowhere import NOWHERE
from tests.support import FULL, ROOT, environment

pytestmark = pytest.mark.skipif(not FULL, reason="installs every extra; set ROLLYARD_FULL=1")

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
TINY = "--set steps=64 --set envs=2 --set rollout=16 --set eval_episodes=2"
GRPO = "--steps 1 --max-turns 1 --trl max_completion_length=2 --trl gradient_accumulation_steps=4"
COMMANDS = {
    "list": None,
    "new treasure": None,
    "check guess.py": None,
    "play guess.py": None,
    "eval guess.py --count 2 --run-id a": None,
    "eval crafter --policy scripted --count 1 --max-turns 3 --run-id b": None,
    "eval terrarium --count 1 --max-turns 3 --no-trials": None,
    "eval forge --policy scripted --count 1": None,
    "eval email --policy scripted --count 1": None,
    "eval emerald --set scenario=practice --policy scripted": "emerald",
    "eval forge-duel --policy scripted --count 1": None,
    "eval textarena:TicTacToe-v0 --count 1": "textarena",
    "eval reasoning-gym:chain_sum --count 1": "reasoning-gym",
    "eval pettingzoo:tictactoe_v3 --count 1": "pettingzoo",
    "eval 'mcp:rollyard serve guess.py --stdio' --set tasks=tasks.csv --max-turns 1": "mcp",
    "search higher": None,
    "runs": None,
    "show a": None,
    "compare a a": None,
    "replay b": None,
    "fork b/0 --turn 1 --max-turns 2 --policy random": None,
    "score a --rubric rubric.py": None,
    "export b --format gif --out b.gif": None,
    "export a --format parquet --out a.parquet": "parquet",
    "export a --format archive --out a.archive": None,
    "import a.archive --run-id c": None,
    "index-mail one.eml --out mail.index": None,
    "serve guess.py --stdio": None,
    "eval guess.py --count 2 --ray local": "ray",
    "eval guess.py --count 1 --max-turns 1 --max-tokens 1 --policy hf:../model": "llm",
    "finetune sft a --model ../model --out sft --steps 1 --max-length 9000": "llm",
    f"finetune grpo guess.py --model ../model --out grpo {GRPO}": "llm",
    f"train gym:CartPole-v1 {TINY} --out plain": "train",
    f"train gym:CartPole-v1 {TINY} --out board --tensorboard": "train tensorboard",
    f"train gym:CartPole-v1 {TINY} --out spread --ray local": "train ray",
    f"train gym:CartPole-v1 {TINY} --modal --dry-run": "train modal",
    "deploy modal guess.py --dry-run": "modal",
}
"""Each with the extras that it may name. One that runs without them has passed too."""
FILES = {
    "guess.py": (ROOT / "examples" / "guess.py").read_text(),
    "tasks.csv": "prompt,answer\nFind the number.,50\n",
    "one.eml": "From: a@x.org\nTo: b@x.org\nDate: Mon, 5 Mar 2001 12:00:00 +0000\n\nHello.\n",
    "rubric.py": "import rollyard as r\nrubric = r.Rubric(r.Criterion('any', lambda episode: 1))\n",
}


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """One virtual environment serves all, so that the worlds are compiled once."""
    from tests.train.llm.support import tiny_model

    folder = tmp_path_factory.mktemp("out")
    tiny_model(folder / "model")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip(folder, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    pip(folder, "install", "--constraint", ROOT / "constraints.txt", *folder.glob("*.whl"))
    return folder


def pip(folder, *args):
    command = [folder / "venv/bin/pip", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(params=["", *EXTRAS])
def extra(request, outside):
    [wheel], base = outside.glob("*.whl"), pip(outside, "freeze").split("\n")
    if request.param:
        wanted = f"{wheel}[{request.param}]"
        pip(outside, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wanted)
    yield request.param
    if added := {*pip(outside, "freeze").split("\n")} - {*base}:
        pip(outside, "uninstall", "--yes", *(re.split("[= ]", each)[0] for each in added))


def test_each_command_runs_or_names_the_extra_that_it_needs(outside, extra, tmp_path_factory):
    folder = outside / f"with-{extra}"
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    variables = environment() | kept_local(tmp_path_factory.mktemp("h")) | {"PYTHONPATH": ""}
    variables |= {"MODAL_SERVER_URL": NOWHERE, "RAY_TMPDIR": "/tmp"}
    variables["PATH"] = os.pathsep.join([str(outside / "venv/bin"), variables["PATH"]])
    wrong = {}
    for command, needs in COMMANDS.items():
        done = subprocess.run(
            [outside / "venv/bin/rollyard", *shlex.split(command)],
            cwd=folder, env=variables, input="", capture_output=True, text=True,
        )  # fmt: skip
        lacking = {*(needs or "").split()} - {extra}
        named = any(f'pip install ".[{each}]"' in done.stderr for each in lacking)
        if "Traceback" in done.stderr or done.returncode != 2 * named:
            wrong[command] = done.stderr[-500:] or done.stdout[-500:]
    assert not wrong
