"""Environments that each have one flaw, for `check` to find."""

import random
import time

import numpy as np

from rollyard import Call, Criterion, Env, Observation, Rubric, Step, player, tool


class Sound(Env):
    """Walk to the flag."""

    isolation = "inline"
    max_turns = 40

    def reset(self, seed):
        self.rng, self.at = random.Random(seed), 0
        self.flag = (2 + seed % 3) * (-1) ** seed
        return f"The flag is at {self.flag}."

    @tool
    def left(self):
        """Go left."""
        return self.go(-1)

    @tool
    def right(self):
        """Go right."""
        return self.go(1)

    def go(self, way):
        self.at += way
        won = self.at == self.flag
        return Step(f"At {self.at}. {self.weather()}", 1 if won else -0.01, won)

    def weather(self):
        return self.rng.choice(["Sun.", "Rain."])

    @player
    def scripted(self, observation, rng):
        while True:
            yield Call(
                "left" if "-" in observation.text.split(".")[0] or self.flag < 0 else "right"
            )


class Unseeded(Sound):
    def weather(self):
        return random.choice(["Sun.", "Rain."])


class ReadsTheClock(Sound):
    def weather(self):
        return str(time.time_ns())


class SetOrder(Sound):
    def weather(self):
        return " ".join({"sun", "rain", "wind", "fog", "snow", "hail"})


class ClassList(Sound):
    visited = []  # noqa: RUF012

    def weather(self):
        self.visited.append(self.at)
        return f"{len(self.visited)} steps."


class ClearedClassList(ClassList):
    def reset(self, seed):
        self.visited.clear()
        return super().reset(seed)


class GlobalGenerator(Unseeded):
    def reset(self, seed):
        random.seed(seed)
        return super().reset(seed)


class PayingDoor(Sound):
    def go(self, way):
        step = super().go(way)
        step.reward += 0.5 * (self.at == 1)
        return step


class BonusAboveCost(Sound):
    @tool
    def wave(self):
        """Wave."""
        return Step("You wave.", -0.01 + 0.02)


class QuittingPays(Sound):
    @tool(quits=True)
    def give_up(self):
        """Stop."""
        return Step("Never mind.", 0.3, done=True)


class FlagNextDoor(Sound):
    def reset(self, seed):
        super().reset(seed)
        self.flag = 3
        return "The flag is near."


class EmptyAnswerMatches(Env):
    """Name the capital of France."""

    def reset(self, seed):
        return "?"

    def reply(self, text):
        return Step("", float(text in "Paris"), done=True)


class DividesByZero(Sound):
    @tool
    def split(self, ways: int):
        """Share the distance."""
        return Step(str(self.flag / (ways + 1)))


class EmptyText(Sound):
    @tool
    def say(self, word: str):
        """Say a word."""
        return Step(word[0])


class NotJson(Sound):
    def go(self, way):
        return Step(Observation("", {"rng": self.rng}))


class NotFinite(Sound):
    def final_reward(self):
        return float("nan")


class NeverEnds(Sound):
    def go(self, way):
        return Step("Still walking.")


class PartialSnapshot(Sound):
    def snapshot(self):
        return str(self.at).encode()

    def restore(self, snapshot):
        self.at = int(snapshot)


class DrawingDraws(Sound):
    def render(self):
        return np.full((2, 2, 3), self.rng.randrange(256), np.uint8)


class BadToolName(Sound):
    @tool(name="look around")
    def look(self):
        """Look."""
        return "Nothing."

    def tools(self):
        return [*super().tools(), self._tools[-1]]


class Hangs(Sound):
    tool_timeout = 1

    @tool
    def wait(self, seconds: int):
        """Wait."""
        time.sleep(seconds > 1000 and 600)
        return "Waited."


class FragileCriterion(Sound):
    rubric = Rubric(Criterion("left", lambda turn: turn.decision.calls[0].tool == "left", 1, True))
