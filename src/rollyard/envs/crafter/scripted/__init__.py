"""A scripted player that uses only what it has seen."""

from random import Random

from rollyard.core.step import Call, Observation
from rollyard.core.tools import Script


def play(observation: Observation, rng: Random) -> Script:
    yield Call("terminate", {"reason": "I have no goals yet."})
