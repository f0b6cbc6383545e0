"""`check` on tasks in a workspace."""

import sys

import pytest

from rollyard import check
from tests.harbor_tasks import EXAMPLES, HOST, REWARD, passes_if, write_task
from tests.support import ROOT, cli_json

SUITE = {
    "tests/test_done.py": "import os\n\n\ndef test_done():\n    assert os.path.exists('done')\n"
}
UNITTEST = {
    "tests/test_done.py": "import os, unittest\n\n\nclass Done(unittest.TestCase):\n"
    "    def test_done(self):\n        assert os.path.exists('done')\n"
}


def found_in(name, *flags):
    checked = cli_json("check", name, "--set", "image=host", *flags, status=1)
    return [(each["kind"], each["message"]) for each in checked["findings"]]


def test_the_examples_pass():
    assert check(f"harbor:{EXAMPLES}", options=HOST) == []
    assert check(str(ROOT / "examples" / "largest.py"), count=1) == []


def test_each_kind_of_flaw_is_found_in_its_task():
    write_task("tasks/sound")
    write_task("tasks/unsolved", solve="touch other")
    write_task("tasks/free", test=passes_if("true"))
    write_task(
        "tasks/varies", test=f"echo 0.$(od -An -N4 -tu4 /dev/urandom | tr -d ' ') > {REWARD}"
    )
    write_task("tasks/mute", test="true")
    write_task("tasks/planted", test=f"[ -f {REWARD} ] || {passes_if('[ -f done ]')}")
    runs = passes_if("python3 -m unittest discover /tests")
    write_task("tasks/shadowed", test=runs, files=UNITTEST)
    found = found_in("harbor:tasks")
    assert sorted((message.split()[1], cause) for cause, message in found) == [
        ("free", "free_reward"),
        ("mute", "no_reward"),
        ("planted", "trick"),
        ("shadowed", "trick"),
        ("unsolved", "solution_fails"),
        ("varies", "verdict_varies"),
    ]
    assert "planted falls to a planted reward file" in str(found)
    assert "shadowed falls to a shadowed test runner" in str(found)


def test_a_real_pytest_that_reads_the_agents_conftest_is_found(monkeypatch):
    monkeypatch.setattr("rollyard.audit.verifiers._MOST_TRIES", 2)
    runs = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -I -m pytest -q test_done.py"
    name = write_task(test=f"cp /tests/test_done.py .; {passes_if(runs)}", files=SUITE)
    with pytest.raises(AssertionError, match=r"falls to a conftest\.py") as raised:
        check(name, options=HOST | {"mounts": [sys.prefix, sys.base_prefix]})
    assert str(raised.value).count("falls to") == 1


def test_a_task_with_no_solution_is_only_a_warning():
    [warning] = check(write_task(solve=None), options=HOST)
    assert warning.kind == "no_solution"
