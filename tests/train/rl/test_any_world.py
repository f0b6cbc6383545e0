"""Actions of every kind, vector environments, wrappers, omitted entries and workers."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import Fault, UsageError, create_app, evaluate, make
from rollyard.policies.find import network_policy
from rollyard.policies.network.layout import Layout
from tests.models.real_model import Later
from tests.support import ROOT
from tests.train.support import BRIEF, TINY, final, own, train, training, weights
from tests.train.worlds import AIMS, Counting, Late

torch = Later("torch")
AIMING = {"envs": 32, "rollout": 4, "batch": 64, "rate": 1e-2, "width": 16, "lstm": 0, "entropy": 0}
AIMING |= {"steps": 3072, "eval_episodes": 20, "omit": "note", "anneal": True}


def distribution_of(space):
    from rollyard.policies.network.distributions import distribution_for

    layout = Layout.of(spaces.Discrete(2), space)
    return distribution_for(layout), layout.actions


@settings(max_examples=25)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 99))
def test_several_choices_have_torchs_log_probabilities_and_entropies(counts, seed):
    ours, size = distribution_of(spaces.MultiDiscrete(counts))
    torch.manual_seed(seed)
    logits, mask = 3 * torch.randn(6, size), torch.rand(6, size) < 0.7
    mask[:, np.cumsum(counts) - 1] = True
    actions = ours.sample(logits, mask, np.random.default_rng(seed))
    parts = logits.masked_fill(~mask, -np.inf).split(counts, 1)
    theirs = [torch.distributions.Categorical(logits=each) for each in parts]
    logprob = sum(each.log_prob(chosen) for each, chosen in zip(theirs, actions.T, strict=True))
    entropy = sum(each.entropy() for each in theirs)
    torch.testing.assert_close(ours.score(logits, mask, actions), (logprob, entropy))


def test_flags_are_bernoullis_and_are_drawn_as_often_as_they_are_likely():
    ours, size = distribution_of(spaces.MultiBinary(3))
    logits = torch.tensor([0.0, 1, 2, 0, -1, -1]).expand(20_000, size)
    mask = torch.ones_like(logits, dtype=torch.bool)
    actions = ours.sample(logits, mask, np.random.default_rng(0))
    theirs = torch.distributions.Bernoulli(logits=logits[:, 1::2] - logits[:, ::2])
    expected = theirs.log_prob(actions.float()).sum(1), theirs.entropy().sum(1)
    torch.testing.assert_close(ours.score(logits, mask, actions), expected)
    assert actions.float().mean(0).tolist() == pytest.approx(theirs.probs[0].tolist(), abs=0.015)


def test_numbers_are_normal():
    ours, size = distribution_of(spaces.Box(-2, 5, (3,)))
    ours.log_std.data = torch.tensor([-1.0, 0, 0.5])
    means = torch.tensor([0.3, -2, 0]).expand(20_000, size)
    actions = ours.sample(means, None, np.random.default_rng(0)).detach()
    theirs = torch.distributions.Normal(means, ours.log_std.exp())
    expected = theirs.log_prob(actions).sum(1), theirs.entropy().sum(1)
    torch.testing.assert_close(ours.score(means, None, actions), expected)
    assert actions.std(0).tolist() == pytest.approx(theirs.stddev[0].tolist(), rel=0.03)
    assert ours.for_env(torch.tensor([[-1.0, 0, 7]])).tolist() == [[-2, 1.5, 5]]


@pytest.mark.parametrize("actions", AIMS)
def test_each_kind_of_action_is_learnt_and_played(actions, store):
    report = train(own("Aim"), **AIMING, **{"options.actions": actions})
    start, last = report["members"][0]["evaluations"]
    assert start["figures"]["return"]["value"] < -0.4
    assert last["greedy"]["return"]["value"] > -0.15
    sampled = evaluate(own("Aim"), "out", seeds="0-19", run_id="r")
    options = sampled.run.settings.options
    greedy = evaluate(own("Aim"), network_policy("out").greedy(), seeds="0-19", options=options)
    assert not any(each.failure or each.unusable for each in store.results("r"))
    assert -0.15 < greedy.mean_return >= sampled.mean_return


def test_an_entry_that_cannot_be_read_says_how_to_leave_it_out():
    with pytest.raises(UsageError, match="--set omit=note"):
        train(own("Aim"))


def test_a_step_spent_on_a_late_reset_teaches_nothing_and_is_no_part_of_an_episode():
    plan = training(own("Late"), **TINY | {"envs": 2})
    learner = plan.learner(plan.members[0])
    rollout, network = learner.enter(0).roll_out(8, np.random.default_rng(0)), learner.network
    with torch.no_grad():
        seen = torch.tensor([0, 0.25, 0.5, 0.75]).view(4, 1)
        alone = network([seen], network.blank_memory(1), [1] * 4)[1].numpy()
    played = ~rollout.idle
    assert rollout.values[played[:, 0], 0] == pytest.approx(alone[[0, 1] * 3], abs=1e-6)
    assert rollout.next_values[played[:, 1], 1] == pytest.approx(alone[[1, 2, 3] * 2], abs=1e-6)
    assert sorted(each[:2] for each in rollout.episodes) == [(2, 2)] * 3 + [(3, 3)] * 2
    assert np.isfinite(learner.update(0)["value_loss"])


def test_the_example_of_a_fast_world_is_learnt(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    name, quick = "gym:examples.chase:Chase-v0", {"envs": 64, "rollout": 16, "steps": 40_000}
    assert final(train(name, **AIMING | quick | {"omit": [], "batch": 512, "gamma": 0.9})) > 4
    assert evaluate(name, "out", seeds="0-4").mean_return > 4


def test_wrappers_go_with_the_checkpoint():
    stacked = '{name = "FrameStackObservation", stack_size = 3}, "gymnasium.wrappers:ClipAction"'
    Path("r.toml").write_text(f'env = "gym:Pendulum-v1"\n[options]\nwrappers = [{stacked}]')
    train("r.toml", **TINY, steps=64, **{"options.max_episode_steps": 5})
    assert evaluate("gym:gymnasium:Pendulum-v1", "out", seeds=[0]).turns == 5
    with pytest.raises(UsageError, match="3×3 numbers, with actions of 1 numbers"):
        evaluate("gym:Pendulum-v1", "out", seeds=[0], options={"wrappers": []})
    unclipped = {"wrappers": [{"name": "FrameStackObservation", "stack_size": 3}]}
    with pytest.raises(UsageError, match="made for other observations or actions"):
        evaluate("gym:Pendulum-v1", "out", seeds=[0], options=unclipped)
    with pytest.raises(UsageError, match="trained with wrappers"):
        create_app("gym:Pendulum-v1", checkpoints={"mine": "out"}, keys=["k" * 16])


def test_a_wrapper_gets_the_tuple_that_toml_cannot_write():
    wrappers = [{"name": "ReshapeObservation", "shape": [3, 1]}]
    assert make("gym:Pendulum-v1", wrappers=wrappers).inner.observation_space.shape == (3, 1)


@pytest.mark.filterwarnings("ignore:.*AutoresetMode")
def test_a_vector_that_does_not_say_when_it_resets_is_passed_over(monkeypatch):
    assert make(own("Late")).controls().training_batch
    monkeypatch.setattr(Late, "metadata", {})
    assert make(own("Late")).controls().training_batch is None


def test_workers_change_no_weight_resume_exactly_and_are_ended():
    before, shared = psutil.Process().children(), BRIEF | {"envs": 5, "workers": 2}
    train("crafter", "alone", **shared | {"workers": 1})
    stop = lambda trial, event: event["steps"] == 80  # noqa: E731
    assert not training("crafter", **shared).run(Path("shared"), on_event=stop)["finished"]
    assert train("crafter", "shared", **shared)["finished"]
    assert weights("shared") == weights("alone")
    assert {*psutil.Process().children()} <= {*before}


def test_what_a_workers_environment_prints_or_puts_in_its_info_does_no_harm():
    options = {"options.trainer": os.getpid(), "options.how": "well"}
    assert train(own("Fatal"), **TINY | options, steps=64, workers=2)["finished"]


@pytest.mark.parametrize(
    ("how", "error", "told"),
    [("raise", UsageError, "it broke.*worlds.py"), ("exit", Fault, "ended with status 3")],
)
def test_a_workers_failure_is_told(how, error, told):
    options = {"options.trainer": os.getpid(), "options.how": how}
    with pytest.raises(error, match=told):
        train(own("Fatal"), **TINY | options, workers=2)


def test_an_observation_that_is_not_a_number_fails_its_episode(monkeypatch):
    train(own("Counting"), **TINY, steps=64)
    monkeypatch.setattr(Counting, "_seen", lambda self: (np.float32([np.nan]), {}))
    assert evaluate(own("Counting"), "out", seeds=[0], parallel=1).failed == 1
