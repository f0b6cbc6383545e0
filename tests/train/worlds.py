"""Small Gymnasium environments. Name one as gym:tests.train.worlds:ID."""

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
for each in (Recall, Counting, Signs):
    gymnasium.register(f"{each.__name__}-v0", each)
