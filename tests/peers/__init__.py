"""Other people's clients. Each lives in a folder of its own, which `make test` fills."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(sys.prefix) / "peers"


def path_of(peer):
    if not (FOLDER / peer).is_dir():
        pytest.skip(f"{peer} is not installed; `make test` installs it")
    return str(FOLDER / peer)


def run_with(peer, *args, **variables):
    """What Python prints when it runs with these arguments, and with that peer if there is one."""
    if peer:
        variables["PYTHONPATH"] = path_of(peer)
    command = [sys.executable, "-P", *map(str, args)]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_peer(peer, script, *args):
    """What a script of this folder prints last, as JSON."""
    return json.loads(run_with(peer, Path(__file__).with_name(script), *args).splitlines()[-1])
