import copy
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from rollyard.batch.views import BatchView, SingleView
from rollyard.core.errors import UsageError
from tests.batch.tally import TALLY

MODES = [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]


def batch(count=4, mode=AutoresetMode.NEXT_STEP, threads=None, render_mode=None):
    return BatchView(TALLY, count, mode, threads, render_mode)


def random_actions(steps, count):
    return np.random.default_rng(0).integers(3, size=(steps, count))


def totals(threads):
    env = batch(64, threads=threads)
    env.reset(seed=0)
    return [env.step(actions)[0]["total"].tolist() for actions in random_actions(200, 64)]


def test_a_single_world_passes_gymnasiums_checks():
    check_env(SingleView(TALLY, "rgb_array"), skip_render_check=True)


@pytest.mark.parametrize("mode", MODES)
def test_a_batch_equals_gymnasiums_own_vector_of_single_worlds(mode):
    ours = DictInfoToList(batch(5, mode))
    theirs = DictInfoToList(
        SyncVectorEnv([lambda: SingleView(TALLY, None)] * 5, autoreset_mode=mode)
    )
    assert ours.metadata["autoreset_mode"] is mode
    np.testing.assert_equal(ours.reset(seed=3), theirs.reset(seed=3))
    ends = np.zeros(2)
    for actions in random_actions(100, 5):
        step = ours.step(actions)
        np.testing.assert_equal(step, theirs.step(actions))
        assert step[0] in ours.observation_space
        ends += step[2].sum(), step[3].sum()
    assert ends.all()
    np.testing.assert_equal(ours.reset(), theirs.reset())


def test_an_episode_that_ends_on_its_last_step_is_terminated_and_not_truncated():
    env = batch(2)
    env.reset(seed=[3, 4])
    for _ in range(8):
        _, _, terminated, truncated, _ = env.step([1, 1])
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, True])


def test_gymnasiums_wrapper_counts_returns():
    env = RecordEpisodeStatistics(batch(1))
    env.reset(seed=0)
    infos = [env.step(np.array([2]))[4] for _ in range(3)]
    assert infos[-1]["episode"]["r"].tolist() == [6]


@pytest.mark.parametrize("mode", MODES)
def test_what_a_step_returned_is_never_written_to_again(mode):
    env = batch(4, mode)
    env.reset(seed=0)
    kept, copies = [], []
    for actions in random_actions(40, 4):
        kept.append(env.step(actions))
        copies.append(copy.deepcopy(kept[-1]))
    assert data_equivalence(kept, copies, exact=True)


def test_worlds_without_a_seed_differ():
    seeds = [*batch().reset()[1]["seed"], *batch().reset()[1]["seed"]]
    assert len(set(seeds)) == 8


def test_batches_on_several_python_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(totals, [2, 3, 4, 8])) == [totals(1)] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_use_threads_after_its_parent_has():
    expected = totals(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(totals, [2]).get(60) == expected


def test_a_snapshot_is_refused_by_a_batch_of_another_size_or_mode():
    env = batch(4)
    env.reset(seed=0)
    for other in (batch(5), batch(4, AutoresetMode.SAME_STEP)):
        with pytest.raises(UsageError, match="another environment"):
            other.restore(env.snapshot())


@pytest.mark.parametrize(
    "actions", [[0, 1, 2, 3], [0, -1, 0, 0], [0, 1], [[0] * 4], [0.0] * 4, [True] * 4, None, "0"]
)
def test_bad_actions_are_refused_before_any_world_moves(actions):
    env = batch(4)
    env.reset(seed=0)
    before = env.snapshot()
    with pytest.raises(UsageError, match="action"):
        env.step(actions)
    assert env.snapshot() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: batch().step([0] * 4), r"Call reset\(\) before step"),
        (lambda: SingleView(TALLY, None).step(0), r"Call reset\(\) before step"),
        (lambda: SingleView(TALLY, None).step(3), "action must be a whole number from 0 to 2"),
        (lambda: batch().reset(seed=-1), "seed must be"),
        (lambda: batch().reset(seed=[1, 2]), "got 2 seeds"),
        (lambda: batch().reset(options={"hard": True}), "takes no options"),
        (lambda: batch(0), "num_envs must be"),
        (lambda: batch(threads=0), "threads must be"),
        (lambda: batch(mode=AutoresetMode.DISABLED), "must be 'NextStep' or 'SameStep'"),
        (lambda: batch(render_mode="human"), "render_mode must be 'rgb_array'"),
    ],
)
def test_misuse_is_refused_with_its_remedy(call, message):
    with pytest.raises(UsageError, match=message):
        call()
