import subprocess
import sys
from pathlib import Path

import pytest

from rollyard.util.files import replace_text, replacing
from tests.support import cli


def test_a_write_that_fails_leaves_the_old_file_and_no_draft():
    replace_text(path := Path("kept.txt"), "old")
    with pytest.raises(ZeroDivisionError), replacing(path) as draft:
        draft.write_text(str(1 / draft.write_text("")))
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("kept.txt", "old")]


@pytest.mark.parametrize(
    "given",
    [
        ["~nobody7/env.py"],
        ["email", "--set", "mail=~nobody7/a"],
        ["forge", "--set", "tasks=~nobody7/a.jsonl"],
    ],
)
def test_the_home_of_an_unknown_user_is_a_missing_file(given):
    done = cli("eval", *given)
    assert (done.returncode, done.stderr[:7]) == (2, "error: ")


def test_a_variable_that_the_system_cannot_hold_is_refused_without_its_value():
    Path(".env").write_text("MY_KEY=sk-Zq81\0")
    done = cli("runs")
    assert (done.returncode, done.stderr[:21]) == (2, "error: .env has a NUL")
    assert "Zq81" not in done.stderr


@pytest.mark.parametrize("unnamed", [False, True])
def test_a_killed_writer_leaves_no_draft_for_long(unnamed):
    script = (
        "import os, pathlib; from rollyard.util.files import replacing\n"
        f"with replacing(pathlib.Path('out/a[1].csv'), unnamed={unnamed}) as draft:\n"
        "    draft.write_text('half'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert len([*Path("out").iterdir()]) == (not unnamed)
    with replacing(Path("out/a[1].csv"), unnamed=unnamed) as draft:
        draft.write_text("whole")
    assert [each.read_text() for each in Path("out").iterdir()] == ["whole"]
