"""A real `rollyard view` process on a loopback port, and an environment that draws."""

from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import numpy as np

from rollyard import Env, Store, player, tool
from rollyard.core.step import Call, Step
from tests.support import started


@contextmanager
def viewing(folder):
    process = started("view", "--port", 0, "--store", folder)
    try:
        url = process.stderr.readline().split()[-1]
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
            yield SimpleNamespace(url=url, http=http, store=Store(folder))
    finally:
        process.terminate()
        assert "Traceback" not in process.communicate()[1]


class Lamp(Env):
    """Brighten the lamp. Its frame is as red as it is bright."""

    isolation = "inline"

    def reset(self, seed):
        self.level = 0
        return "Dark."

    @tool
    def brighten(self) -> Step:
        self.level += 1
        return Step(f"Level {self.level}.", reward=self.level % 7 == 0, done=self.level == 60)

    @player
    def scripted(self, observation, rng):
        while True:
            yield Call("brighten")

    def render(self):
        return np.full((8, 8, 3), (self.level, 0, 0), np.uint8)
