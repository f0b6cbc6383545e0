"""A chat of short turns, in which each episode is told its own things."""

import random

from rollyard import Env, Step

GOODS = ("lamps", "kettles", "ropes", "drills", "ladders", "buckets", "hammers", "mirrors", "tents")


class Sums(Env):
    """Answer each question with a number."""

    isolation = "inline"
    max_turns = 20

    def reset(self, seed: int) -> str:
        self.rng = random.Random(seed)
        return self._ask()

    def reply(self, text: str) -> Step:
        right = str(self.total) in text
        return Step(self._ask(), reward=right)

    def _ask(self) -> str:
        had, came = self.rng.randint(2, 9), self.rng.randint(2, 9)
        self.total = had + came
        return f"We had {had} {self.rng.choice(GOODS)}, and {came} came. How many now?"
