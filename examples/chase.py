"""A fast world of your own: many episodes in NumPy arrays, registered with Gymnasium.

rollyard train gym:examples.chase:Chase-v0 --set steps=200000 --set num_envs=128 --set lstm=0
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

SIDE, STEPS = 16, 50


class Chase(VectorEnv):
    """Step onto the prize, which pays 1 and moves. An action is a step across and one down."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space = spaces.Box(-1, 1, (2,))
    single_action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def __init__(self, num_envs: int = 1) -> None:
        self.num_envs = num_envs
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.player, self.prize = self.np_random.integers(SIDE, size=(2, self.num_envs, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, actions):
        nobody = np.zeros(self.num_envs, bool)
        if self.steps == STEPS:  # The step after an episode's end starts the next.
            return self.reset()[0], np.zeros(self.num_envs), nobody, nobody, {}
        self.steps += 1
        self.player = np.clip(self.player + actions, 0, SIDE - 1)
        caught = (self.player == self.prize).all(1)
        self.prize[caught] = self.np_random.integers(SIDE, size=(caught.sum(), 2))
        return self.observe(), caught * 1.0, nobody, nobody | (self.steps == STEPS), {}

    def observe(self):
        return np.tanh((self.prize - self.player) / 2, dtype=np.float32)


gymnasium.register("Chase-v0", vector_entry_point=Chase)
