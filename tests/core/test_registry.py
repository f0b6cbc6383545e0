import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rollyard import UsageError, make
from rollyard.core.registry import find
from rollyard.core.source import source_hash
from tests.support import GUESS, Dice, cli_json

TWO = Path(GUESS).read_text() + "\nclass Harder(Guess):\n    pass\n"


def test_a_file_a_class_in_it_and_a_module_are_found():
    Path("two.py").write_text(TWO)
    assert type(make(GUESS)).__name__ == "Guess"
    assert type(make("two.py:Harder")).__name__ == "Harder"
    assert type(make("tests.support:Dice")) is Dice


def test_a_file_with_a_bom_and_crlf_runs():
    Path("saved.py").write_bytes(b"\xef\xbb\xbf" + Path(GUESS).read_bytes().replace(b"\n", b"\r\n"))
    assert make("saved.py").reset(0) == "Make a guess."


@pytest.mark.parametrize("alias", ["CRAFTER", "crafterclassic", "crafter_classic", "grpo-crafter"])
def test_an_alias_names_its_environment_in_any_case(alias):
    assert find(alias).name == "crafter"


def test_an_entry_point_is_found_and_listed(tmp_path, monkeypatch):
    shutil.copy(GUESS, "plugged.py")
    Path("plugged-1.dist-info").mkdir()
    Path("plugged-1.dist-info/METADATA").write_text("Name: plugged\nVersion: 1\n")
    Path("plugged-1.dist-info/entry_points.txt").write_text(
        "[rollyard.envs]\nhigher = plugged:Guess\nbroken = absent_module:Env\n"
    )
    monkeypatch.setattr("tests.support.ROOT", tmp_path)
    assert cli_json("eval", "Higher", "--count", 2)["env"] == "higher"
    listed = {entry["name"]: entry for entry in cli_json("list")}
    assert listed["higher"]["summary"] == "Find the hidden number from 1 to 100."
    assert "no module named 'absent_module'" in listed["broken"]["error"]


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("craftr", None, "Did you mean 'crafter'?"),
        ("gone.py", None, "cannot be read: No such file"),
        ("gone:Env", None, "no module named 'gone'"),
        ("env.py", "x = 1", "has no environment"),
        ("env.py", TWO, "several environments: Guess, Harder"),
        ("env.py:Hardr", TWO, "Did you mean 'Harder'?"),
        ("env.py", "x = 1\ndef f(:", "line 2"),
        ("env.py", "x = 1\nimport not_there", "env.py, line 2"),
        ("gym:CartPol-v1", None, "CartPole"),
    ],
)
def test_a_name_that_finds_nothing_says_why(name, source, words):
    if source:
        Path("env.py").write_text(source)
    with pytest.raises(UsageError) as caught:
        make(name)
    assert words in str(caught.value)


def test_the_source_hash_follows_a_file_that_the_environment_imports():
    Path("env.py").write_text("from rules_beside import TOP\n" + Path(GUESS).read_text())
    hashes = []
    for top in (100, 100, 200):
        Path("rules_beside.py").write_text(f"TOP = {top}")
        Path("unrelated.py").write_text(f"x = {len(hashes)}")
        hashes.append(source_hash(find("env.py").cls))
    assert hashes[0] == hashes[1] != hashes[2]


def test_importing_and_help_load_nothing_heavy():
    program = (
        "import sys, rollyard, rollyard.cli.app as cli\n"
        "[getattr(rollyard, name) for name in rollyard.__all__]\n"
        "cli.app(['--help'], standalone_mode=False)\n"
        "print(sorted({'numba', 'torch'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_each_file_gets_its_own_neighbours_as_they_are_now():
    def top_in(folder, top):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "limits_beside.py").write_text(f"TOP = {top}")
        source = Path(GUESS).read_text() + "    from limits_beside import TOP\n"
        Path(folder, "env.py").write_text(source)
        return make(Path(folder, "env.py")).TOP

    assert [top_in("a", 1), top_in("b", 2), top_in("a", 300)] == [1, 2, 300]
