"""Small Gymnasium environments. Name one as gym:tests.train.worlds:ID."""

import os
from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium import spaces

from rollyard import Env
from rollyard.core.spec import make


class Recall(gymnasium.Env):
    """A cue, then blanks, then a reward for naming the cue."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), 6
        return self.cue + 1, {}

    def step(self, action):
        self.left -= 1
        return (
            3 * (self.left == 1),
            float(not self.left and action == self.cue),
            not self.left,
            False,
            {},
        )


class Counting(gymnasium.Env):
    """Shows its step. An even seed dies after two, and an odd one is cut off after three."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, reward=1.0, spoil_after=None):
        self.reward, self.spoil_after, self.total = reward, spoil_after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.mortal = 0, self.mortal if seed is None else seed % 2 == 0
        return self._seen()

    def step(self, action):
        assert action != self.count % 3, "a masked action was taken"
        self.count, self.total = self.count + 1, self.total + 1
        seen, info = self._seen()
        spoilt = self.spoil_after is not None and self.total > self.spoil_after
        return (
            seen,
            np.nan if spoilt else self.reward,
            self.mortal and self.count == 2,
            self.count == 3,
            info,
        )

    def _seen(self):
        return np.float32([self.count / 4]), {"action_mask": np.arange(3) != self.count % 3}


class Signs(gymnasium.Env):
    """One step. Only the part named by `shown` tells which action pays."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        grid=spaces.Box(0, 1, (2, 7, 7), np.uint8),
        pixels=spaces.Box(0, 255, (12, 12, 3), np.uint8),
        inner=spaces.Tuple(
            (spaces.MultiDiscrete([2, 3], start=[5, -1]), spaces.Box(-99, 99, (2,)))
        ),
    )

    def __init__(self, shown="grid"):
        self.shown = shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        return self._seen(), {}

    def step(self, action):
        return self._seen(), float(action == self.sign), True, False, {}

    def _seen(self):
        grid, pixels, choices, numbers = (self.sign * (self.shown == each) for each in SIGNS)
        return {
            "grid": np.full((2, 7, 7), grid, np.uint8),
            "pixels": np.full((12, 12, 3), 200 * pixels, np.uint8),
            "inner": (np.array([5, choices - 1]), np.float32([0, 50 * numbers])),
        }


class Aim(gymnasium.Env):
    """One step, which pays for being near the action that the observation gives away."""

    observation_space = spaces.Dict(sign=spaces.Discrete(2), note=spaces.Text(9))

    def __init__(self, actions="box"):
        self.action_space, self.targets = AIMS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"sign": int(self.np_random.integers(2)), "note": "aim"}
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space, action
        miss = np.abs(action - np.array(self.targets[self.seen["sign"]])).mean()
        return self.seen, -float(miss), True, False, {}


class Late(gymnasium.vector.VectorEnv):
    """Counting as a vector that resets a step late, on which it pays what must not count."""

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = Counting.observation_space, spaces.Discrete(3)

    def __init__(self, num_envs=1):
        self.num_envs = num_envs
        self.observation_space = gymnasium.vector.utils.batch_space(
            self.single_observation_space, num_envs
        )

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(self.num_envs, int)
        return np.float32(self.count[:, None] / 4), {}

    def step(self, actions):
        is_mortal = np.arange(self.num_envs) % 2 == 0
        is_over = self.count == 3 - is_mortal
        self.count = np.where(is_over, 0, self.count + 1)
        seen, rewards = np.float32(self.count[:, None] / 4), np.where(is_over, np.nan, 1.0)
        return seen, rewards, is_mortal & (self.count == 2), self.count == 3, {}


class Fatal(Recall):
    """Fails in a worker process, and only there."""

    def __init__(self, trainer, how):
        self.how = how * (os.getpid() != trainer)

    def step(self, action):
        print("a step")
        if self.how == "exit":
            os._exit(3)
        assert self.how != "raise", "it broke"
        return *super().step(action)[:4], {"unpicklable": lambda: None}


class Needy(Env):
    """Counting, with required options, which it hands to its checkpoints."""

    def __init__(self, reward: float, api_key: str):
        self.reward, self.api_key = reward, api_key

    def reset(self, seed):
        return ""

    def controls(self):
        inner = make("gym:Counting-v0", reward=self.reward)
        return replace(inner.controls(), options={"api_key": self.api_key})


SIGNS = ("grid", "pixels", "choices", "numbers")
AIMS = {
    "box": (spaces.Box(np.float32([[10, -np.inf]]), np.float32([[14, 3]])), ([11, 1], [14, -1])),
    "whole box": (spaces.Box(0, 4, (1,), np.uint16), ([1], [3])),
    "choices": (spaces.MultiDiscrete([2, 4], start=[5, -1]), ([5, 2], [6, 0])),
    "flags": (spaces.MultiBinary((2, 2)), ([[1, 0], [0, 0]], [[0, 1], [0, 1]])),
    "from five": (spaces.Discrete(3, start=5), (5, 7)),
}
gymnasium.register("Late-v0", vector_entry_point=Late)
for each in (Recall, Counting, Signs, Aim, Fatal):
    gymnasium.register(f"{each.__name__}-v0", each)
