import numpy as np
import pytest

from rollyard import Call, Env, Step, UsageError, compare, evaluate, tool
from rollyard.stats.intervals import Mean, paired
from tests.support import QUIZ, Dice, Faulty, Moves, cli

DRAWS = {
    "normal": (lambda rng, size: rng.normal(3, 2, size), 3),
    "skewed": (lambda rng, size: rng.lognormal(0, 1, size), np.exp(0.5)),
    "yes or no": (lambda rng, size: (rng.random(size) < 0.3) * 1.0, 0.3),
    "rarely yes": (lambda rng, size: (rng.random(size) < 0.05) * 1.0, 0.05),
}


def coverage(estimates, truth):
    return np.mean([each.ci95[0] <= truth <= each.ci95[1] for each in estimates])


def mean_of(clusters):
    mean = Mean()
    for cluster in clusters:
        mean.add(cluster)
    return mean.estimate()


@pytest.mark.parametrize("kind", DRAWS)
def test_intervals_cover_the_truth_in_5000_runs_of_200_episodes(kind):
    (draw, truth), rng = DRAWS[kind], np.random.default_rng(0)
    assert 0.93 <= coverage(map(mean_of, draw(rng, (5000, 200, 1)).tolist()), truth) <= 0.97
    other, other_truth = DRAWS["yes or no" if "yes" in kind else "normal"]
    pairs = np.stack([other(rng, (5000, 200)), draw(rng, (5000, 200))], axis=-1)
    assert 0.93 <= coverage(map(paired, pairs.tolist()), truth - other_truth) <= 0.97


def test_intervals_cover_the_truth_when_repeats_agree_with_each_other():
    rng = np.random.default_rng(0)
    returns = (rng.random((2000, 50, 4)) < rng.beta(0.5, 0.5, (2000, 50, 1))) * 1.0
    assert 0.93 <= coverage(map(mean_of, returns.tolist()), 0.5) <= 0.97


def test_runs_that_never_differ_still_have_an_interval_for_a_rate():
    low, high = paired([(0, 0)] * 20).ci95
    assert low == -high < 0


def test_pairing_finds_a_small_gain_under_much_noise():
    evaluate(Dice, Moves(*[Call("roll", {"bonus": 0})] * 5), seeds="0-29", run_id="a")
    evaluate(Dice, "scripted", seeds="10-39", repeats=2, run_id="b")
    found = compare("a", "b")
    assert (found.returns.pairs, found.unpaired, found.returns.clear) == (20, (10, 10), True)
    low, high = found.returns.difference.ci95
    assert 2 < low < 5 * 0.495 < high < 3
    assert found.achievements["six"].difference.value == 0
    assert "policy was custom, and is now scripted" in cli("compare", "a", "b").stdout


def test_a_run_metric_is_compared_too():
    for policy in ("random", "scripted"):
        evaluate("crafter", policy, seeds="0-9", options={"max_steps": 60}, run_id=policy)
    score = compare("random", "scripted").metrics["score"]
    assert (score.clear, score.difference.value) == (True, pytest.approx(score.b - score.a))


def test_failures_are_counted_and_cannot_hide_a_loss():
    evaluate(Faulty, "random", seeds="0-3", run_id="a")
    evaluate(Faulty, "random", seeds="0-3", options={"how": "raise"}, run_id="b")
    found = compare("a", "b")
    assert (found.failed, found.returns.pairs, found.worst_case.pairs) == ((0, 1), 3, 4)


def test_one_seed_of_two_different_tasks_is_no_pair():
    for split in ("train", "test"):
        evaluate(QUIZ, "random", split=split, run_id=split)
    with pytest.raises(UsageError, match="no scored task and seed in common"):
        compare("train", "test")


class Coin(Env):
    def reset(self, seed):
        self.seed = seed
        return ""

    @tool
    def call(self, heads: bool):
        return Step("", (0, 1, heads)[self.seed], done=True)


def test_repeats_give_pass_at_k_and_the_seeds_with_no_signal():
    report = evaluate(Coin, "random", seeds="0-2", repeats=6)
    wins = sum(each.total_reward for each in report.results() if each.seed == 2)
    both_lost = (6 - wins) * (5 - wins) / 30
    assert 0 < wins < 6
    assert {k: each.value for k, each in report.repeats.pass_at.items() if k != 4} == pytest.approx(
        {1: (1 + wins / 6) / 3, 2: (2 - both_lost) / 3, 6: 2 / 3}
    )
    assert (report.repeats.flat_seeds, report.repeats.seeds) == (2, 3)


def test_seeds_that_go_round_the_tasks_are_not_more_pairs():
    for answer in ("Paris", "8"):
        evaluate(QUIZ, Moves(answer), seeds="0-59", run_id=answer)
    assert compare("Paris", "8").returns.pairs == 6
