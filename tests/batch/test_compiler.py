import os
import subprocess
import sys

import pytest

RULE = """
from rollyard.batch.compiler import rule

@rule
def price():
    return {}
"""
KERNEL = """
from rollyard.batch.compiler import kernel
from prices import price

@kernel
def total(count):
    return count * price()

print(total(2), "loaded" if total.stats.cache_hits else "compiled")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "prices.py").write_text(RULE.format(1))
    (tmp_path / "shop.py").write_text(KERNEL)
    return tmp_path


def run(folder, **variables):
    env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", str(folder / "shop.py")]
    return subprocess.check_output(command, text=True, env=env | variables).strip()


def test_a_kernel_is_cached_until_a_rule_in_another_file_changes(folder):
    assert [run(folder), run(folder)] == ["2 compiled", "2 loaded"]
    files = len(list(folder.glob("__pycache__/*.nb?")))
    (folder / "prices.py").write_text(RULE.format(5))
    assert run(folder) == "10 compiled"
    assert len(list(folder.glob("__pycache__/*.nb?"))) == files


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache through XDG")
def test_a_kernel_runs_where_its_folder_or_any_cache_cannot_be_written_to(folder):
    # A file in the folder's place stops even root from writing.
    (folder / "__pycache__").touch()
    cache = str(folder / "cache")
    assert [run(folder, XDG_CACHE_HOME=cache) for _ in range(2)] == ["2 compiled", "2 loaded"]
    assert run(folder, XDG_CACHE_HOME=str(folder / "__pycache__")) == "2 compiled"
