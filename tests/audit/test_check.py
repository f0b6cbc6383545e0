import subprocess
import sys
from pathlib import Path

import pytest

from rollyard import check
from tests.audit import flawed
from tests.support import GUESS, QUIZ, cli, cli_json


@pytest.mark.parametrize("env", ["crafter", GUESS, QUIZ, "gym:CartPole-v1", flawed.Sound], ids=str)
def test_a_sound_environment_passes(env):
    assert check(env, count=4) == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Unseeded", "not_exact: Played again"),
        ("ReadsTheClock", "not_exact: Played again"),
        ("SetOrder", "not_exact: In another process"),
        ("ClassList", "keep no state on the class"),
        ("ClearedClassList", "shared_state"),
        ("GlobalGenerator", "shared_state"),
        ("PayingDoor", r"reward_cycle: .* 0\.48 each time round.* right"),
        ("BonusAboveCost", r"reward_cycle: .* 0\.01 each time round, without end. On seed 0: wave"),
        ("QuittingPays", "free_reward: quitting at once earns a mean return of 0.3"),
        ("FlagNextDoor", "trivial_policy: .* On seed 0: right"),
        ("EmptyAnswerMatches", "free_reward: an empty answer"),
        ("DividesByZero", 'ZeroDivisionError.* split {"ways": -1}'),
        ("EmptyText", 'IndexError.* say {"word": ""}'),
        ("NotJson", "not_json"),
        ("NotFinite", "bad_reward"),
        ("FragileCriterion", "rubric_error: .* unusable reply"),
        ("NeverEnds", "no_end"),
        ("PartialSnapshot", "snapshot: Restored to turn"),
        ("DrawingDraws", "render: With a frame drawn"),
        ("BadToolName", "schema: .* 'look_around'"),
        ("Hangs", 'timeout: .* wait {"seconds": 1000000}'),
    ],
)
def test_each_flaw_is_found_with_the_calls_that_show_it(name, words):
    with pytest.raises(AssertionError, match=words):
        check(getattr(flawed, name))


def test_the_command_lists_flaws_and_its_moves_can_be_played():
    report = cli_json("check", "tests.audit.flawed:EmptyText", status=1)
    [finding] = report["findings"]
    played = cli("play", "tests.audit.flawed:EmptyText", input="\n".join(finding["moves"]))
    assert (played.returncode, "IndexError" in played.stdout) == (1, True)


def test_a_new_environment_passes_its_own_test_and_replaces_nothing():
    assert cli("new", "games/My-Dig").returncode == 0
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "games"], capture_output=True, text=True
    )
    assert "2 passed" in tested.stdout, tested.stdout
    assert "class MyDig(Env)" in Path("games/my_dig.py").read_text()
    for name, words in (
        ("games/my_dig", "already exists"),
        ("random", "Try my_random"),
        ("3d", "cannot name"),
    ):
        done = cli("new", name)
        assert (done.returncode, words in done.stderr) == (2, True)
