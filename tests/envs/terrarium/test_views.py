import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rollyard
import rollyard.gym
from rollyard import UsageError
from rollyard.batch.snapshots import MAGIC
from rollyard.envs.terrarium.engine.rules import Intent, names
from rollyard.envs.terrarium.engine.state import World

NAME = "rollyard/Terrarium-v0"


@pytest.mark.parametrize("options", [{}, {"observation": "spatial", "actions": "primitive"}])
def test_gymnasiums_checker_passes(options):
    check_env(gymnasium.make(NAME, render_mode="rgb_array", **options).unwrapped)


def test_batch_single_and_tool_play_agree_step_for_step_at_any_number_of_threads():
    count, steps = 96, 260
    actions = np.random.default_rng(0).integers(2, 28, (steps, count))

    def batched(threads):
        envs = gymnasium.make_vec(NAME, count, threads=threads)
        envs.reset(seed=5)
        return [np.array(each) for each in zip(*(envs.step(a)[:3] for a in actions), strict=True)]

    seen, rewards, dead = batched(1)
    for threads in (2, 3):
        np.testing.assert_equal(batched(threads), [seen, rewards, dead])
    assert dead.any()
    for world in (0, 41, 95):
        single, tools = gymnasium.make(NAME), rollyard.make("terrarium")
        single.reset(seed=5 + world), tools.reset(5 + world)
        for step, action in enumerate(actions[:, world]):
            observation, reward, done, _, info = single.step(action)
            played = tools.act(names(Intent)[action])
            np.testing.assert_array_equal(observation, seen[step, world])
            assert reward == played.reward == rewards[step, world]
            assert done == played.done == dead[step, world]
            assert info["visited_count"] == played.observation.data["visited_count"]
            if done:
                break


@pytest.mark.parametrize(
    ("action_set", "count", "last"),
    [
        ("survival", 10, 9),
        ("attention_hide", 20, 19),
        ("full", 28, 27),
        ("directive_grounding", 23, 27),
    ],
)
def test_an_action_set_is_published_as_a_mask_and_as_the_tools_choices(action_set, count, last):
    options = {"action_set": action_set, "forbid_survive": False, "forbid_follow_directive": False}
    mask = gymnasium.make(NAME, **options).reset(seed=0)[1]["action_mask"]
    assert (len(mask), mask.sum(), mask.nonzero()[0][-1]) == (28, count, last)
    assert (gymnasium.make_vec(NAME, 2, **options).reset(seed=0)[1]["action_mask"] == mask).all()
    [tool] = rollyard.make("terrarium", **options).tools()
    offered = tool.schema.parameters["properties"]["action"]["enum"]
    assert offered == np.array(names(Intent))[mask].tolist()


def test_one_of_the_world_sizes_is_drawn_for_each_episode():
    envs = gymnasium.make_vec(NAME, 40, world_sizes=[32, 512])
    envs.reset(seed=0)
    assert {*envs.unwrapped._worlds.states("")["size"]} == {32, 512}


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"world_sizes": 31}, "32"),
        ({"map_profiles": "fog"}, "fog_world"),
        ({"radiu": 3}, "Did you mean 'radius'"),
        ({"action_set": "some"}, "attention_hide"),
    ],
)
def test_a_bad_option_is_told_in_each_view(options, told):
    for make in (
        gymnasium.make,
        gymnasium.make_vec,
        lambda _, **given: rollyard.make("terrarium", **given),
    ):
        with pytest.raises(UsageError, match=told):
            make(NAME, **options)


@pytest.mark.parametrize("field", ["x", "hour", "facing", "heard", "memory_steps", "last_move"])
def test_a_snapshot_that_the_rules_could_not_have_made_is_refused(field):
    env = gymnasium.make(NAME).unwrapped
    env.reset(seed=0)
    snapshot, header = env.snapshot(), len(MAGIC) + 8
    data = bytearray(zlib.decompress(snapshot[header:]))
    np.frombuffer(data, World.dtype, 1)["creature"][field] = 100_000
    with pytest.raises(UsageError, match="damaged"):
        env.restore(snapshot[:header] + zlib.compress(data))


@pytest.mark.parametrize("observation", ["vector", "spatial"])
def test_stable_baselines3_trains_on_it_without_a_wrapper(observation):
    sb3 = pytest.importorskip("stable_baselines3")
    policy = "MlpPolicy" if observation == "vector" else "MultiInputPolicy"
    env = gymnasium.make(NAME, observation=observation, max_steps=50)
    model = sb3.PPO(policy, env, n_steps=64, n_epochs=1, seed=0)
    before = model.policy.action_net.weight.clone()
    model.learn(128)
    assert len(model.ep_info_buffer) == 2
    assert (model.policy.action_net.weight != before).any()
