from pathlib import Path

import pytest

from rollyard import make
from rollyard.core.registry import find
from rollyard.core.source import source_hash
from tests.support import cli, cli_json

ENV = """
from rollyard import Env, Step
{imports}
class Hello(Env):
    'Answer.'
    isolation = "process"
    def reset(self, seed): return HELLO
    def reply(self, text): return Step("Done.", reward=1.0, done=True)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("top", ["shop_pkg", "email", "my-envs.v2"])
@pytest.mark.parametrize("init", [None, "", "from .env import Hello"])
def test_a_file_imports_from_its_package_whatever_the_folder_is_named(top, init):
    write({f"{top}/env.py": ENV.format(imports="from .words import HELLO")})
    write({f"{top}/words.py": f"HELLO = {top!r}"})
    write({} if init is None else {f"{top}/__init__.py": init})
    assert make(f"{top}/env.py").reset(0) == top


@pytest.mark.parametrize(
    "imports",
    [
        "from ..words import HELLO",
        "from .. import HELLO",
        "from deep_pkg.words import HELLO",
        "from .near import HELLO",
        "from ..words import HELLO\nimport deep_pkg.words\nassert deep_pkg.words.HELLO is HELLO",
    ],
)
def test_an_edit_to_what_a_file_imports_from_its_package_is_noticed(imports):
    write(
        {
            "deep_pkg/__init__.py": "from .words import HELLO",
            "deep_pkg/envs/__init__.py": "",
            "deep_pkg/envs/near.py": "from ..words import HELLO",
            "deep_pkg/envs/env.py": ENV.format(imports=imports),
        }
    )
    hashes = []
    for number, hello in enumerate(("Go on.", "Go on.", "Stop it now.")):
        write({"deep_pkg/words.py": f"HELLO = {hello!r}", "deep_pkg/other.py": f"x = {number}"})
        assert make("deep_pkg/envs/env.py").reset(0) == hello
        hashes.append(source_hash(find("deep_pkg/envs/env.py").cls))
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_file_in_a_package_plays_in_workers_and_resumes_and_replays():
    write({"pkg/__init__.py": "", "pkg/words.py": "HELLO = 'Go.'"})
    write({"pkg/env.py": ENV.format(imports="from .words import HELLO")})
    for _ in range(2):
        report = cli_json("eval", "pkg/env.py", "--count", 2, "--run-id", "r")
        assert (report["mean_return"], len(report["results"])) == (1, 2)
    assert cli("replay", "r").returncode == 0
