"""`train_network` and `load_network`, and the ways in which a network is run."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from rollyard import UsageError, evaluate, load_network, train_network
from rollyard.runs.trials import LocalTrials
from tests.models.real_model import Later
from tests.train.support import BRIEF, TINY, own, train, weights

torch = Later("torch")
DEEP = TINY | {"steps": 64, "lstm_layers": 2, "head": 8, "rate": 0.03}


def test_a_callback_that_says_true_or_raises_stops_it_ready_to_resume():
    seen = []

    def prune(event):
        if event["steps"] == 128:
            raise ConnectionError("pruned")

    train_network("terrarium", BRIEF, out="whole", threads=1, on_event=seen.append)
    stopped = train_network("terrarium", BRIEF, threads=1, on_event=lambda e: e["steps"] > 0)
    assert (stopped["finished"], stopped["members"][0]["steps"]) == (False, 64)
    with pytest.raises(ConnectionError, match="pruned"):
        train_network("terrarium", BRIEF, threads=1, on_event=prune)
    assert train_network("terrarium", BRIEF, threads=1, on_event=len)["finished"]
    assert weights("trained/terrarium") == weights("whole")
    assert {each["network"] for each in seen} == {"seed0"}
    assert ["greedy" in each for each in seen if "figures" in each] == [False, True, True, True]
    assert "stage 3, greedy" in Path("whole/report.md").read_text()


@pytest.mark.parametrize(
    ("name", "changes"),
    [("Signs", {"patch": 5}), ("Aim", {"omit": "note", "options.actions": "box"})],
)
def test_a_loaded_network_is_exported_and_acts_as_each_other_form_of_it_does(name, changes):
    from rollyard.policies.network.policy import NetworkPolicy

    train(own(name), **DEEP | changes)
    module, policy = load_network("out"), NetworkPolicy("out")
    envs = gymnasium.make_vec(f"{name}-v0", 3, disable_env_checker=True)
    seen = envs.reset(seed=0)[0]
    seen.pop("note", None)
    tensors = torch.utils._pytree.tree_map(torch.tensor, dict(seen))
    state, single = module.initial_state(3), policy.single_step.blank_memory()
    exported = torch.export.export(module, (tensors, state)).module()
    for _ in range(3):
        actions, outputs, _, after = found = module(seen, state)
        torch.testing.assert_close(exported(tensors, state), found)
        arrays = [each[1] for each in policy.network.layout.arrays(seen)]
        assert policy.single_step(arrays, single) == pytest.approx(outputs[1].tolist(), abs=1e-5)
        assert actions.numpy() in envs.action_space
        state = after.detach()


def rounded(tables):
    return json.loads(json.dumps(tables), parse_float=lambda text: round(float(text), 6))


def test_trials_in_a_batch_find_what_the_episode_loop_finds(monkeypatch):
    from rollyard.envs.terrarium import evaluation

    monkeypatch.setattr(evaluation, "_COMMAND_SEEDS", range(6))
    monkeypatch.setattr(evaluation, "_LIFT_SEEDS", range(6))
    train("terrarium", **BRIEF | {"rate": 0.1})
    choices = {"seeds": "0-3", "parallel": 1, "options": {"max_steps": 330}}
    batched = evaluate("terrarium", "out", **choices).to_json()["evaluation"]

    async def never(*_):
        return None

    monkeypatch.setattr(LocalTrials, "_play_in_batches", never)
    looped = evaluate("terrarium", "out", **choices).to_json()["evaluation"]
    assert rounded(batched) == rounded(looped)
    assert any(row["lift"]["value"] for row in batched["lift"])


def test_training_episodes_are_kept_once_in_the_form_that_crafters_analysis_reads():
    from crafter.constants import achievements

    settings = BRIEF | {"steps": 320}
    train_network("crafter_pixels", settings, out="out", on_event=lambda e: e["steps"] == 128)
    member = train_network("crafter_pixels", settings, out="out")["members"][0]
    lines = [*map(json.loads, Path("out/seed0/stats.jsonl").read_text().splitlines())]
    assert [each["length"] for each in lines] == [12] * 4 * (80 // 12)
    assert lines[0].keys() == {"length", "reward", *(f"achievement_{a}" for a in achievements)}
    rates = [100 * np.mean([e[f"achievement_{a}"] > 0 for e in lines]) for a in achievements]
    score = member["training_episodes"]["score"]["value"]
    assert score == pytest.approx(np.expm1(np.log1p(rates).mean()))
    assert score > 0


def test_muon_makes_the_singular_values_alike():
    from rollyard.train.rl.muon import orthogonalised

    torch.manual_seed(0)
    matrix = torch.randn(40, 6) * torch.logspace(0, -1.5, 6)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        left.T @ orthogonalised(matrix) @ right.T, torch.eye(6), atol=0.35, rtol=0
    )


def test_muon_clones_with_a_critic_that_gets_no_gradient():
    small = {"cloning.episodes": 2, "cloning.epochs": 2}
    assert train("terrarium_recall", **BRIEF | small)["finished"]


def test_novelty_pays_once_an_episode_and_only_for_what_is_rare():
    from rollyard.policies.network.layout import Layout
    from rollyard.train.rl.novelty import Novelty
    from rollyard.train.rl.recipe import Recipe

    layout = Layout.of(
        gymnasium.spaces.MultiDiscrete([9, 3], start=[0, 5]), gymnasium.spaces.Discrete(2)
    )
    novelty = Novelty(layout, Recipe(env="", envs=1000, novelty=2, novelty_entries="1"))
    bonus = lambda values, ended: novelty.bonus(np.c_[[8] * 1000, values], np.full(1000, ended))  # noqa: E731
    bonus([5] * 1000, False)
    bonus([6] * 500 + [5] * 500, False)
    assert not bonus([5] * 1000, True).any()
    assert {*bonus([6] * 500 + [7] * 500, False)} == {0.5, 2}
    assert not bonus([6] * 500 + [7] * 500, False).any()


def test_bad_arguments_are_refused():
    with pytest.raises(UsageError, match="threads"):
        train_network("smoke", threads=0)
    with pytest.raises(UsageError, match="holds no checkpoint"):
        load_network(".")
