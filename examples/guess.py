import random

from rollyard import Env, Step, tool


class Guess(Env):
    """Find the hidden number from 1 to 100."""

    def reset(self, seed: int) -> str:
        self.secret = random.Random(seed).randint(1, 100)
        return "Make a guess."

    @tool
    def guess(self, number: int) -> Step:
        """Try a number."""
        if number == self.secret:
            return Step("Correct.", reward=1.0, done=True)
        return Step("Higher." if number < self.secret else "Lower.")
