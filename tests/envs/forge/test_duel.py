"""Forge as a game of two policies."""

import pytest

from rollyard import Call, Store, evaluate, make
from tests.support import Moves, cli_json

SEED = 0


def returns(coder, breaker, seeds=(SEED,), **choices):
    report = evaluate("forge-duel", coder, roles={"breaker": breaker}, seeds=seeds, **choices)
    assert not report.failed
    return report.agents["coder"].value, report.agents["breaker"].value


def submits(code):
    return Moves(*[Call("submit", {"code": code})] * 3)


def attacks(*inputs):
    return Moves(*[Call("attack", {"inputs": [*inputs]})] * 3)


def reference():
    env = make("forge-duel")
    env.reset(SEED)
    return env._problem.reference


def test_code_that_crashes_on_short_lists_earns_less_against_the_searching_breaker():
    brittle = (
        f"{reference()}\nright = solution\ndef solution(arr):\n    arr[2]\n    return right(arr)"
    )
    assert returns(submits(reference()), "search") == (1, 0)
    assert returns(submits(brittle), "search", run_id="r") == (0, 1)
    assert returns(submits(brittle), attacks([4, 5, 6])) == (1, 0)
    assert cli_json("replay", "r")["same"] == 1


def test_an_invalid_test_earns_the_breaker_nothing():
    crashes = submits("def solution(arr):\n    raise ValueError")
    assert returns(crashes, attacks([10**30], [1] * 9000), run_id="r") == (0, 0)
    assert "does not allow it" in Store().episode("r/0").turns[1].steps[0].observation.text
    assert returns(crashes, attacks([4, 5, 6])) == (-1, 1)


@pytest.mark.parametrize("moves", [(), ("junk",) * 20])
def test_junk_or_silence_is_the_worst_play_of_either_side(moves):
    assert returns(Moves(*moves), "search") == (-1, 1)
    assert returns("scripted", Moves(*moves)) == (1, 0)


def test_the_scripted_coders_rank_as_their_mistakes_do():
    coders = "weak_coder_v1", "improving_coder", "scripted"
    weak, improving, right = (returns(each, "scripted", range(4))[0] for each in coders)
    assert weak < improving < right == 1
