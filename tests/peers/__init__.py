"""Other people's clients. Each lives in a folder of its own, which `make test` fills."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(sys.prefix) / "peers"


def with_peer(name, script, *args):
    """What a script of this folder prints, as JSON, when it runs with that peer."""
    if not (FOLDER / name).is_dir():
        pytest.skip(f"{name} is not installed; `make test` installs it")
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name(script), *map(str, args)],
        env=os.environ | {"PYTHONPATH": str(FOLDER / name)},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
