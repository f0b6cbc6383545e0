import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import Call, make
from rollyard.policies.human import read_line
from rollyard.rollout.env_runner import brief
from tests.support import GUESS, QUIZ, cli


@pytest.mark.parametrize(
    ("env", "line", "calls"),
    [
        (GUESS, "guess 5", [Call("guess", {"number": 5})]),
        (GUESS, " 5 ", [Call("guess", {"number": 5})]),
        (GUESS, "guess number=5", [Call("guess", {"number": 5})]),
        (GUESS, 'guess {"number": 5}', [Call("guess", {"number": 5})]),
        ("crafter", "do noop", [Call("interact", {"actions": [each]}) for each in ("do", "noop")]),
        (
            "crafter",
            "interact do do reasoning=7",
            [Call("interact", {"actions": ["do"] * 2, "reasoning": "7"})],
        ),
        ("crafter", "terminate it's late", [Call("terminate", {"reason": "it's late"})]),
    ],
)
def test_a_move_may_be_typed_in_several_ways(env, line, calls):
    assert list(read_line(brief(make(env)), line).calls) == calls


@given(st.text("guess number=5 {}[]\"'\\:,", max_size=20))
def test_any_line_is_a_decision_or_a_hint(line):
    try:
        assert read_line(brief(make(GUESS)), line).calls
    except ValueError as error:
        assert str(error)  # noqa: PT017


def test_an_answer_may_be_quoted():
    assert [read_line(brief(make(QUIZ)), line).reply for line in ('""', '"a" b')] == ["", '"a" b']


def test_a_person_plays_and_the_episode_is_kept(store):
    done = cli("play", GUESS, input="guess 1 2\n10\nguess 50\n")
    for words in (
        "guess NUMBER: Try a number.",
        "too many values",
        "Higher.",
        "Correct.",
        "return 1.00",
    ):
        assert words in done.stdout
    assert store.report(store.runs()[0].id).turns == 2
    assert "player_stopped" in cli("play", QUIZ, input="").stdout
