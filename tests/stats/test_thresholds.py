"""Figures agree with each other whatever the rounding, and intervals stay in bounds."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import Call, Env, Step, compare, evaluate, export, tool
from rollyard.stats.intervals import Mean, paired
from tests.support import Moves


class Chores(Env):
    """Earn 1 in so many equal parts."""

    isolation = "inline"

    def __init__(self, parts: int = 10):
        self.parts = self.left = parts

    def reset(self, seed):
        return "Go."

    @tool
    def chore(self) -> Step:
        self.left -= 1
        return Step("Done.", 1 / self.parts, done=not self.left)


class Coin(Env):
    """Call it."""

    isolation = "inline"

    def reset(self, seed):
        self.odds = random.Random(seed).choice((0, 30, 60, 101))
        return "Go."

    @tool
    def call(self, number: int) -> Step:
        return Step("Done.", number < self.odds, done=True)


def test_ten_tenths_are_one_wherever_a_return_is_compared():
    tenths = evaluate(Chores, "random", seeds="0-4", repeats=2)
    whole = evaluate(Chores, Moves(Call("chore")), seeds="0-4", repeats=2, options={"parts": 1})
    assert tenths.to_json()["pass_at"] == {1: 1, 2: 1}
    assert tenths.returns == whole.returns
    assert export(tenths.run.id, "csv", "out.csv", min_return=1) == 10
    assert not compare(tenths.run.id, whole.run.id).returns.clear


@pytest.mark.parametrize("seeds", ["0", "0-1", "0-29"])
def test_on_rewards_of_0_and_1_the_mean_is_pass_at_1(seeds):
    told = evaluate(Coin, "random", seeds=seeds, repeats=4).to_json()
    assert (told["pass_at"][1], told["pass_at_ci95"][1]) == (told["mean_return"], told["ci95"])
    assert all(0 <= low < high <= 1 for low, high in told["pass_at_ci95"].values())


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 1e6), (-1e6, 0)])
@given(data=st.data())
def test_an_interval_holds_its_mean_and_keeps_to_its_values_bounds(low, high, data):
    values = data.draw(st.lists(st.floats(low, high), min_size=2, max_size=6).filter(any))
    mean = Mean()
    for value in values:
        mean.add([value])
    found = mean.estimate()
    assert found.ci95[0] <= found.value <= found.ci95[1]
    assert found.ci95[0] >= low - 1e-9 or low == -1e6
    assert found.ci95[1] <= high + 1e-9 or high == 1e6


def test_a_difference_of_shares_stays_within_one_and_may_have_either_sign():
    assert paired([(0.1, 0.9), (0.4, 0.5)]).ci95 == (-1, 1)


def test_crafters_score_stays_from_0_to_100():
    for policy in ("random", "scripted"):
        low, high = evaluate("crafter", policy, seeds="0-1").metrics["score"].ci95
        assert 0 <= low < high <= 100 + 1e-9
