import random
from typing import Literal

from rollyard import Call, MultiAgentEnv, Step, player, tool


class Nim(MultiAgentEnv):
    """You and your opponent take turns to take 1 to 3 sticks. Whoever takes the last one wins."""

    agents = ("first", "second")

    def reset(self, seed: int) -> str:
        self.sticks = random.Random(seed).randint(10, 21)
        return f"There are {self.sticks} sticks."

    @tool
    def take(self, count: Literal[1, 2, 3]) -> Step:
        """Take some sticks."""
        self.sticks = max(self.sticks - count, 0)
        self.tell(f"Your opponent took {count}, which leaves {self.sticks}.")
        if self.sticks:
            return Step(f"That leaves {self.sticks}.")
        return Step("You win.", done=True, rewards={self.agent: 1, self.others[0]: -1})

    @player
    def scripted(self, observation, rng):
        while True:
            yield Call("take", {"count": self.sticks % 4 or rng.randint(1, 3)})
