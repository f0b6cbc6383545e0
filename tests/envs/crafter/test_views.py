import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import rollyard.gym  # noqa: F401
from rollyard.core.errors import UsageError
from rollyard.envs.crafter.game import Game
from tests.envs.crafter.differential import Reference

ID = "rollyard/Crafter-v0"


def random_actions(steps, count):
    return np.random.default_rng(0).integers(17, size=(steps, count))


def test_registering_loads_no_compiler():
    code = f"import sys, rollyard.gym as g; g.gymnasium.spec({ID!r}); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"observation": "pixels", "semantic": True}])
def test_it_passes_gymnasiums_checks(options):
    check_env(gymnasium.make(ID, render_mode="rgb_array", **options).unwrapped)


def test_pixels_and_info_are_those_of_the_references_seed():
    env = gymnasium.make(ID, observation="pixels", semantic=True)
    env.reset(seed=1)
    reference, game = Reference(seed=1), Game(1)
    reference.reset()
    for action in random_actions(1000, 1)[:, 0]:
        observation, reward, terminated, truncated, info = env.step(action)
        _, their_reward, done, theirs = reference.step(action)
        game.step(action)
        assert (reward, terminated, truncated) == (their_reward, done, False)
        assert np.array_equal(observation, game.frame())
        for key in ("inventory", "achievements", "player_pos", "semantic"):
            np.testing.assert_equal(info[key], theirs[key])
        if done:
            break
    assert terminated


def test_the_symbolic_observation_is_the_view_and_then_the_player():
    env, game = gymnasium.make(ID), Game(4)
    env.reset(seed=4)
    for action in random_actions(150, 1)[:, 0]:
        observation = env.step(action)[0]
        game.step(action)
        player = [game.facing, game.sleeping, min(9, int(10 * game.daylight))]
        assert observation.tolist() == [*np.ravel(game.view()), *game.inventory, *player]
        assert observation in env.observation_space


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_batch_plays_as_gymnasiums_own_vector_of_single_worlds(mode):
    batch = gymnasium.make_vec(ID, 3, autoreset_mode=mode, max_steps=170)
    singles = gymnasium.make_vec(ID, 3, "sync", {"autoreset_mode": mode}, max_steps=170)
    assert data_equivalence(batch.reset(seed=7)[0], singles.reset(seed=7)[0])
    ends = np.zeros(2)
    for actions in random_actions(600, 3):
        ours, theirs = batch.step(actions), singles.step(actions)
        assert data_equivalence(ours[:4], theirs[:4], exact=True)
        np.testing.assert_equal(ours[4]["inventory"], theirs[4]["inventory"])
        ends += ours[2].sum(), ours[3].sum()
    assert ends.all()


@pytest.mark.parametrize("options", [{}, {"observation": "pixels", "semantic": True}])
def test_results_depend_on_neither_the_number_of_worlds_nor_of_threads(options):
    count = 24 if options else 400
    many = gymnasium.make_vec(ID, count, threads=3, **options)
    few = gymnasium.make_vec(ID, 5, threads=1, **options)
    many.reset(seed=0)
    few.reset(seed=count - 5)
    for actions in random_actions(400, count):
        for big, small in zip(many.step(actions)[:4], few.step(actions[-5:])[:4], strict=True):
            assert np.array_equal(big[-5:], small)


def test_a_pool_replays_the_first_seeds():
    pooled = gymnasium.make_vec(ID, 8, world_pool=3, max_steps=30)
    fresh = gymnasium.make_vec(ID, 8)
    assert data_equivalence(pooled.reset(seed=0), fresh.reset(seed=[i % 3 for i in range(8)]))
    for actions in random_actions(29, 8):
        assert data_equivalence(pooled.step(actions), fresh.step(actions))
    seeds = [pooled.step(actions)[4]["seed"][0] for actions in random_actions(1000, 8)]
    assert set(seeds) == {0, 1, 2}


def test_a_restored_batch_goes_on_through_later_episodes():
    first, second = gymnasium.make_vec(ID, 4), gymnasium.make_vec(ID, 4)
    first.reset(seed=0)
    for actions in random_actions(200, 4):
        first.step(actions)
    second.restore(first.snapshot())
    for actions in random_actions(400, 4):
        assert data_equivalence(first.step(actions), second.step(actions), exact=True)
    with pytest.raises(UsageError, match="another environment, version, set of options"):
        gymnasium.make_vec(ID, 4, world_pool=2).restore(first.snapshot())


def test_rendering_gives_a_frame_of_each_world():
    batch = gymnasium.make_vec(ID, 2, render_mode="rgb_array", render_size=128)
    batch.reset(seed=3)
    assert np.array_equal(batch.render(), [Game(3).frame(128), Game(4).frame(128)])


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation": "pixel"}, "Did you mean 'pixels'"),
        ({"worldpool": 3}, "Did you mean 'world_pool'"),
        ({"world_pool": -1}, "world_pool must be a whole number"),
        ({"max_steps": 0}, "max_steps must be a whole number"),
        ({"semantic": "no"}, "semantic must be True or False"),
        ({"render_size": 4}, "render_size must be a whole number"),
    ],
)
def test_bad_options_are_refused(make, options, message):
    with pytest.raises(UsageError, match=message):
        make(ID, **options)
