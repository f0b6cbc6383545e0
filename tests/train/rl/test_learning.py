import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rollyard import evaluate
from tests.models.real_model import Later
from tests.train.support import TINY, final, own, train, training
from tests.train.worlds import SIGNS

torch, ppo = Later("torch"), Later("rollyard.train.rl.ppo")
QUICK = {"envs": 32, "rollout": 32, "batch": 256, "rate": 3e-3, "width": 32, "eval_episodes": 100}


def test_it_solves_cartpole():
    settings = QUICK | {"steps": 80_000, "lstm": 16, "chunk": 8, "anneal": True, "entropy": 0}
    assert final(train("gym:CartPole-v1", **settings | {"eval_episodes": 20})) >= 475
    assert evaluate("gym:CartPole-v1", "out", seeds="0-3").mean_return >= 475


@pytest.mark.parametrize(("lstm", "least", "most"), [(32, 0.97, 1), (0, 0.35, 0.65)])
def test_only_with_memory_does_it_recall_a_cue(lstm, least, most):
    assert least <= final(train(own("Recall"), **QUICK, steps=25_000, lstm=lstm)) <= most


@pytest.mark.parametrize("shown", SIGNS)
def test_it_learns_from_each_kind_of_observation(shown):
    settings = QUICK | {"steps": 1536, "rollout": 4, "batch": 64, "lstm": 4, "options.shown": shown}
    assert final(train(own("Signs"), **settings)) > 0.9
    assert evaluate(own("Signs"), "out").mean_return > 0.8


def test_advantages_are_those_worked_out_by_hand():
    """With both discounts at 1/2: a death after step 1, a truncation worth 8 after step 2."""
    column = lambda *values: np.array(values)[:, None]  # noqa: E731
    found = ppo.advantages_of(
        rewards=column(1.0, 2, 3, 4, 5),
        values=column(2.0, 4, 1, 2, 6),
        next_values=column(4.0, 0, 8, 6, 10),
        ended=column(False, True, True, False, False),
        gamma=0.5,
        gae_lambda=0.5,
    )
    assert found[:, 0].tolist() == [1 - 2 / 4, -2, 6, 5 + 4 / 4, 4]


def test_a_truncation_is_bootstrapped_a_death_is_not_and_both_clear_the_memory():
    plan = training(own("Counting"), **TINY | {"envs": 2})
    learner = plan.learner(plan.members[0])
    actor, network = learner.enter(0), learner.network
    actor.vec_env.reset([0, 1])
    rollout = actor.roll_out(7, np.random.default_rng(0))
    with torch.no_grad():
        seen = torch.tensor([0, 0.25, 0.5, 0.75]).view(4, 1)
        alone = network([seen], network.blank_memory(1), [1] * 4)[1].numpy()
    assert rollout.values[:, 0] == pytest.approx(alone[[0, 1, 0, 1, 0, 1, 0]], abs=1e-6)
    assert rollout.values[:, 1] == pytest.approx(alone[[0, 1, 2, 0, 1, 2, 0]], abs=1e-6)
    assert rollout.next_values[:, 0] == pytest.approx(alone[1] * (np.arange(7) % 2 == 0), abs=1e-6)
    assert rollout.next_values[:, 1] == pytest.approx(alone[[1, 2, 3, 1, 2, 3, 1]], abs=1e-6)
    assert sorted(each[:2] for each in rollout.episodes) == [(2, 2)] * 3 + [(3, 3)] * 2


def test_a_masked_action_is_never_taken_and_has_no_share_of_the_entropy():
    """The environment asserts the first. A new network is all but even over the other two."""
    plan = training(own("Counting"), **TINY | {"rate": 1e-9})
    assert plan.learner(plan.members[0]).update(0)["entropy"] == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize("recipe", ["terrarium", "crafter"])
def test_the_learner_sees_the_chances_that_the_actor_had(recipe):
    plan = training(recipe, **TINY | {"rate": 1e-12, "chunk": 5, "max_steps": 7})
    learner = plan.learner(plan.members[0])
    with torch.no_grad():
        for each in learner.network.actor.parameters():
            each.normal_()
    assert max(abs(learner.update(0)["kl"]) for _ in range(2)) < 1e-6


@settings(max_examples=50)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), st.integers(1, 5))
def test_chunks_hold_each_step_once_in_order_and_stop_at_episode_ends(ended, length):
    places, real = ppo.chunks_of(ended, length)
    assert sorted(places[real]) == [*range(ended.size)]
    for chunk, kept in zip(places.T, real.T, strict=True):
        assert {*np.diff(chunk[kept])} <= {ended.shape[1]}
        assert kept.sum() <= length
        assert not ended.flat[chunk[kept][:-1]].any()
    rows, sizes = ppo.packed(places, real)
    steps = np.split(rows, np.cumsum(sizes)[:-1])
    assert sorted(rows) == [*range(ended.size)]
    for before, after in itertools.pairwise(steps):
        assert (after == before[: len(after)] + ended.shape[1]).all()


@settings(max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.sampled_from([1, 30]))
def test_padding_changes_nothing_that_the_lstm_computes(sizes, scale):
    from rollyard.policies.network.lstm import lstm_forward

    def packed(lstm, inputs, lstm_state, sizes):
        rows = torch.nn.utils.rnn.PackedSequence(inputs, torch.tensor(sizes))
        outputs, state = lstm(rows, (lstm_state[:1], lstm_state[1:]))
        return outputs.data, torch.cat(state)[:, : sizes[-1]].detach()

    torch.manual_seed(0)
    sizes, lstm = sorted(sizes, reverse=True), torch.nn.LSTM(3, 19)
    inputs = (torch.randn(sum(sizes), 3) * scale).requires_grad_()
    lstm_state, weights = torch.randn(2, sizes[0], 19), torch.randn(sum(sizes), 19)
    found = []
    for run in (lstm_forward, packed):
        outputs, last = run(lstm, inputs, lstm_state, sizes)
        grads = torch.autograd.grad((outputs * weights).sum(), [inputs, *lstm.parameters()])
        found.append([outputs, last, *grads])
    torch.testing.assert_close(*found, atol=2e-6 * scale, rtol=1e-4)


def test_the_compiled_sum_of_rows_agrees_with_the_portable_one():
    from rollyard.policies.network.encoders import Choices
    from rollyard.policies.network.layout import Part

    encoder = Choices(Part((), "choices", (3,), (4, 1, 3), (0, 2, -1)), 5)
    codes, weights = torch.tensor([[3, 2, -1], [0, 2, 1], [3, 2, 0]]), torch.randn(3, 5)
    sums = [encoder(codes), encoder.portably(codes)]
    grads = [torch.autograd.grad((each * weights).sum(), encoder.rows)[0] for each in sums]
    torch.testing.assert_close(*sums)
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("source", [{}, {"cloning.run": "shown"}])
def test_cloning_the_teacher_beats_the_start(source):
    short = {"max_steps": 120, "map_profiles": "large_open", "social_directive_chance": 1}
    if source:
        evaluate("terrarium", "scripted", seeds="0-11", options=short, run_id="shown", trials=False)
    demonstrations = {
        "cloning.episodes": 12,
        "cloning.epochs": 12,
        "cloning.rate": 5e-3,
        "batch": 64,
    }
    report = train("terrarium", **short | demonstrations | source, steps=0, eval_episodes=96)
    start, cloned = (each["figures"]["return"] for each in report["members"][0]["evaluations"])
    assert cloned["ci95"][0] > start["ci95"][1]
    played = evaluate("terrarium", "out", seeds=[0], options=short, trials=False).to_json()
    assert {"claim": "teacher", "value": "cloned from"} in played["evaluation"]["claims"]


def test_calls_of_several_actions_are_cloned_step_by_step():
    report = evaluate("crafter", "random", seeds="0-2", options={"max_steps": 30}, run_id="shown")
    plan = training("crafter", **TINY, **{"cloning.run": "shown"})
    assert (
        plan.learner(plan.members[0]).demonstrations().real.sum() == report.env_steps > report.turns
    )
