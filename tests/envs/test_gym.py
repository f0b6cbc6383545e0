import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rollyard import Call, UsageError, evaluate
from tests.support import episode_of


class Echo(gymnasium.Env):
    observation_space = spaces.Dict(view=spaces.Box(0, 255, (4, 4, 3), np.uint8))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, seed=None, options=None):
        return {"view": np.zeros((4, 4, 3), np.uint8)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], 1.0, False, False, {}


gymnasium.register("Echo-v0", Echo, max_episode_steps=20)


def test_an_episode_is_what_gymnasium_itself_gives():
    episode = episode_of("gym:CartPole-v1", *[Call("step", {"action": 1})] * 50, seed=3)
    plain = gymnasium.make("CartPole-v1")
    assert episode.opening.data["observation"] == plain.reset(seed=3)[0].tolist()
    for turn in episode.turns:
        seen, reward, done, _, _ = plain.step(1)
        step = turn.steps[0]
        assert (step.observation.data["observation"], step.reward) == (seen.tolist(), reward)
        assert step.done == done
    assert episode.result.status == "terminated"


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 5]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (2, 3)),
        spaces.Box(np.float32([0, -np.inf]), np.float32([1, np.inf])),
    ],
    ids=str,
)
def test_random_actions_fit_each_kind_of_space(actions):
    [result] = evaluate("gym:Echo-v0", "random", seeds=[0], options={"actions": actions}).results()
    assert (result.status, result.total_reward, result.unusable) == ("truncated", 20, {})


def test_options_reach_gymnasium_and_bad_ones_are_refused():
    options = {"is_slippery": "false"}
    moves = [Call("step", {"action": action}) for action in (1, 1, 2, 2, 1, 2)]
    assert episode_of("gym:FrozenLake-v1", *moves, options=options).result.total_reward == 1
    with pytest.raises(UsageError, match="slipery"):
        evaluate("gym:FrozenLake-v1", "random", options={"slipery": "false"})
    with pytest.raises(UsageError, match="cannot be offered as a tool"):
        evaluate("gym:Echo-v0", "random", options={"actions": spaces.Text(3)})
