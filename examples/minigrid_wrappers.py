"""A wrapper for the first stage of `minigrid.toml`."""

import gymnasium


class StartAtCue(gymnasium.Wrapper):
    """Starts MiniGrid's memory task beside the object to remember, and not anywhere in the hall."""

    def reset(self, *, seed=None, options=None):
        _, info = self.env.reset(seed=seed, options=options)
        world = self.unwrapped
        world.agent_pos = 1, world.height // 2
        return world.gen_obs(), info
