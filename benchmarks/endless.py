"""Crafter in which death leads to a new world, for episodes of a chosen length."""

from rollyard import Step
from rollyard.envs.crafter.env import ActionName, Crafter


class Endless(Crafter):
    def reset(self, seed: int):
        self.lives = seed * 1000
        return super().reset(seed)

    def interact(self, actions: list[ActionName], reasoning: str = "") -> Step:
        step = super().interact(actions, reasoning)
        if step.done:
            self.lives += 1
            return Step(super().reset(self.lives), step.reward)
        return step
