import shutil
from pathlib import Path

from rollyard.core.spec import EnvSpec
from rollyard.runs.bundle import EnvBundle
from tests.support import cli_json

ENV = """
from rollyard import Env, Step
from ..words import PAY
class Hello(Env):
    'Answer.'
    def reset(self, seed): return "Go."
    def reply(self, text): return Step("Done.", reward=PAY, done=True)
"""


def test_a_file_travels_with_what_it_imports_from_its_package():
    files = {"__init__.py": "", "words.py": "PAY = 3", "inner/__init__.py": "", "inner/env.py": ENV}
    for name, text in files.items():
        Path("home/pkg", name).parent.mkdir(parents=True, exist_ok=True)
        Path("home/pkg", name).write_text(text)
    bundle = EnvBundle.of(EnvSpec.of("home/pkg/inner/env.py"))
    shutil.rmtree("home")
    address, _ = bundle.unpack(Path("away").absolute())
    assert cli_json("eval", address, "--count", 1)["mean_return"] == 3
