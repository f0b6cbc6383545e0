"""A real world whose ground is laid by the test: open, but for what it places."""

import numpy as np

from rollyard.envs.terrarium.engine.rules import Ground, Intent, Move
from rollyard.envs.terrarium.engine.state import CHUNK, SPAN, WRAP
from rollyard.envs.terrarium.views import Single

USER, RIVAL, THREAT = 0, 1, 7


class Arena:
    """Places are (dx, dy) from the start. The creature faces north, early in the day."""

    def __init__(self, ground=None, others=None, body=None, **options):
        usual = {"map_profiles": "large_open", "social_directive_chance": 0}
        self.env = Single(render_mode="rgb_array", **usual | options)
        self.env.reset(seed=0)
        self.world = world = self.env._worlds.states("arena")[0]
        self.me = me = world["creature"]
        self.start = np.array([me["x"], me["y"]])
        columns, rows = (self.start // CHUNK)[:, None] + np.arange(-8, 8)
        for row in rows:
            world["chunks"][row % 16, columns % 16] = 1 + (columns + 16) + SPAN * (row + 16)
        world["ground"] = Ground.OPEN
        for name in ("recalled", "planes", "counts", "sightings"):
            me[name] = 0
        for place, kind in (ground or {}).items():
            world["ground"][self.cell(place)] = kind
        self.pinned = {USER: (0, 23), RIVAL: (23, 23), THREAT: (-23, 23), 8: (23, -23)}
        self.pinned |= others or {}
        self.pin(self.pinned)
        me["hour"], me["facing"] = 0, 0
        for name, level in ({"food": 0.7, "water": 0.7, "energy": 0.7} | (body or {})).items():
            me[name] = level
        self.do("wait" if options.get("actions") == "primitive" else "wait_watch")

    def cell(self, place):
        x, y = (self.start + place) & WRAP
        return y, x

    def pin(self, others):
        for who, place in others.items():
            other = self.world["others"][who]
            other["present"] = True
            other["x"], other["y"] = other["post_x"], other["post_y"] = self.start + place

    def free(self, who):
        """Let it move as it will. The others are put back before each tick."""
        del self.pinned[who]

    def do(self, name, ticks=1):
        """Gives the place after each tick."""
        actions = Intent if self.env.action_space.n == len(Intent) else Move
        path = []
        for _ in range(ticks):
            self.pin(self.pinned)
            self.seen, self.reward, self.dead, _, self.info = self.env.step(actions[name.upper()])
            path.append(self.place)
        return path

    @property
    def place(self):
        return tuple((np.array([self.me["x"], self.me["y"]]) - self.start).tolist())

    def steps_to(self, place):
        return abs(place[0] - self.place[0]) + abs(place[1] - self.place[1])

    def sees(self, place):
        cell = self.cell(place)
        return bool(self.me["recalled"][cell]) and self.me["seen_at"][cell] == self.me["tick"]

    def recalls(self, place):
        return Ground(self.me["recalled"][self.cell(place)])
