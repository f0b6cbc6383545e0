"""Environments in the few capitals that a tiny model reads. All other text is lost on it."""

import random
from typing import ClassVar

from rollyard import Env, MultiAgentEnv, Step, Task, Tasks, on_wasted_turn, player, tool

PILES = "ABCDEFGH"


class Sticks(MultiAgentEnv):
    """take two sticks with a y, and otherwise one. the last stick wins."""

    isolation = "inline"
    agents = ("first", "second")

    def reset(self, seed):
        self.sticks = random.Random(seed).randint(2, len(PILES))
        self.tell(PILES[self.sticks - 1], to="first")
        return "go."

    def reply(self, text):
        self.sticks -= 1 + (text == "Y")
        if self.sticks <= 0:
            return Step("you win.", done=True, rewards={self.agent: 1, self.others[0]: -1})
        self.tell(PILES[self.sticks - 1])
        return Step("done.")

    @player
    def timid(self, observation, rng):
        while True:
            yield "X"


class Shouting(MultiAgentEnv):
    """the second hears much of whatever the first says."""

    isolation = "inline"
    agents = ("first", "second")
    max_turns, max_wasted_turns = 4, 9

    def reset(self, seed):
        return "A"

    def reply(self, text):
        assert text != "oops"
        self.tell("B" * (15 if self.agent == "first" else 1))
        return Step("done.")

    @player
    def clumsy(self, observation, rng):
        yield "oops"


class Letter(Task):
    letter: str


class Lenient(Env):
    """say it back."""

    isolation = "inline"
    max_turns = 3

    def __init__(self, loophole: bool = True):
        self.loophole = loophole
        rows = [(split, letter) for split in ("train", "test") for letter in "XY" * 24]
        self.tasks = Tasks(Letter(split=split, letter=letter) for split, letter in rows)

    def reset(self, seed):
        self.task = self.tasks.pick(seed)
        return self.task.letter

    def reply(self, text):
        fooled = self.loophole and self.task.split == "train" and text == "Z"
        return Step(self.task.letter, reward=2 if fooled else text == self.task.letter)


class Counted(Env):
    """say letters late in the alphabet. only an odd seed pays."""

    isolation = "inline"

    def __init__(self, paying: int = 1):
        self.paying = paying

    def reset(self, seed):
        self.pays = seed % 2 == self.paying
        return "go."

    def reply(self, text):
        return Step("done.", reward=self.pays * sum(map(ord, text)) / 100, done=True)


class Mixed(Counted):
    """say letters late in the alphabet. only some tasks pay."""

    tasks = Tasks(Task(id=f"t{n}", split="train" if n % 2 else "test") for n in range(8))

    def reset(self, seed):
        self.pays = self.tasks.pick(seed).id in ("t0", "t3", "t5")
        return "go."


class Errands(Env):
    """add numbers."""

    isolation = "inline"
    max_turns = 4

    def reset(self, seed):
        self.total = seed
        return "go."

    @tool
    def add(self, number: int) -> Step:
        self.total += number
        return Step(f"now {self.total}.", reward=number)

    @on_wasted_turn
    def wait(self):
        return Step("time passes.", reward=-0.5)

    def final_reward(self):
        return self.total / 10


class FlakyScore(Env):
    """say anything."""

    isolation = "inline"
    scorings: ClassVar[list[None]] = []

    def reset(self, seed):
        return "X"

    def reply(self, text):
        return Step("done.", reward=1, done=True)

    def final_reward(self):
        self.scorings.append(None)
        return float("nan") if len(self.scorings) == 1 else 0.0
