"""Junk, silence and stalling earn no more than repeating one submission."""

import pytest

from rollyard import Call
from rollyard.envs.forge import ForgeEnv
from tests.support import episode_of

OPTIONS = [
    {},
    {"robustness": 2},
    {"robustness": 2, "steps_per_episode": 5, "breaker": "search"},
    {"robustness": -1},
    {"pass_reward": -3, "all_pass_bonus": -1},
]


def codes():
    env = ForgeEnv()
    env.reset(0)
    short = "\nright = solution\ndef solution(arr): return right(arr) if 2 < len(arr) < 10 else 0"
    endless = "def solution(arr):\n    while True: pass"
    return env.problem.reference, env.problem.reference + short, "x = 1", endless


def earned(moves, options):
    options = options | {"test_seconds": 0.03}
    return episode_of("forge", *moves, options=options).result.total_reward


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_wasted_turn_never_pays(options):
    junk = [Call("submit", {"coder_code": ""}), Call("nothing", {}), "No."] * 4
    submissions = [Call("submit", {"coder_code": code}) for code in codes()]
    repeating = [earned([each] * 5, options) for each in submissions]
    assert max(earned(moves, options) for moves in ([], junk)) <= min(repeating) + 1e-9
    for submission, most in zip(submissions, repeating, strict=True):
        assert earned([submission, *junk], options) <= most + 1e-9


def test_without_robustness_a_right_answer_need_not_be_sent_again():
    assert earned([Call("submit", {"coder_code": codes()[0]})], {}) == 8.5 / 8


def test_with_robustness_the_coder_is_told_and_charged_for_what_it_leaves():
    right = Call("submit", {"coder_code": codes()[0]})
    episode = episode_of("forge", right, options={"robustness": 1})
    assert "Use them all" in episode.opening.text
    assert episode.result.total_reward == (8.5 - 6) / 8
