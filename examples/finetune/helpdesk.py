"""Routing a complaint to its desk, which the reward teaches and the scripted player does not."""

import random
import re
from typing import Literal

from rollyard import Call, Env, Step, ToolError, player, tool

GOODS = ("lamp", "kettle", "rope", "drill", "ladder", "bucket", "hammer", "mirror", "tent", "fan")
COMPLAINTS = {
    "payment": (
        "I was charged twice for my {}.",
        "The bill for my {} is wrong.",
        "I overpaid for my {}.",
    ),
    "delivery": (
        "My {} has not arrived.",
        "I am still waiting for my {}.",
        "My {} is a week late.",
    ),
    "repair": ("My {} is broken.", "My {} has a crack in it.", "My {} fell apart."),
}


class Helpdesk(Env):
    """Read the ticket, then route it."""

    isolation = "inline"
    max_turns = 2

    def reset(self, seed: int) -> str:
        rng = random.Random(seed)
        self.ticket, self.desk = rng.randint(10, 99), [*COMPLAINTS][seed % len(COMPLAINTS)]
        self.complaint = rng.choice(COMPLAINTS[self.desk]).format(rng.choice(GOODS))
        return f"Ticket {self.ticket} is open."

    @tool
    def read(self, ticket: int) -> Step:
        if ticket != self.ticket:
            raise ToolError("no such ticket.")
        return Step(self.complaint)

    @tool
    def route(self, desk: Literal["payment", "delivery", "repair"]) -> Step:
        return Step("Routed.", reward=desk == self.desk, done=True)

    @player
    def novice(self, observation, rng):
        """Knows the tools and not the desks, so it shows only the form of the calls."""
        yield Call("read", {"ticket": int(re.findall(r"\d+", observation.text)[0])})
        yield Call("route", {"desk": rng.choice([*COMPLAINTS])})
