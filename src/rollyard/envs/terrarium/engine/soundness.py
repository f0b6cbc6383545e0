"""Whether a record from outside is safe for the rules, which do not check their indices."""

import numpy as np

from rollyard.batch.snapshots import within
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.rules import (
    DAY,
    FAR,
    LONGEST_MEMORY,
    LONGEST_RADIUS,
    MODES,
    REGROWTH,
    Cause,
    Ground,
    Move,
)
from rollyard.envs.terrarium.engine.state import MOST_SPENT

_NEAR_THE_MAP = 64


def is_sound(world: np.void, choices: np.void) -> bool:
    me, others, last = world["creature"], world["others"], int(world["size"]) - 1
    places = [others[name] for name in ("x", "y", "post_x", "post_y")]
    modes = [me["heard"], me["steer"], world["asked"], world["planned"], world["planned_heard"]]
    levels = np.array([me[name] for name in ("food", "water", "energy", "temperature", "health")])
    return bool(
        world["profile"] in choices["profiles"][: choices["profile_count"]]
        and world["size"] in choices["sizes"][: choices["size_count"]]
        and me["memory_steps"]
        == min(choices["memory_steps"] * PROFILES[world["profile"]]["memory"], LONGEST_MEMORY)
        and within([me["x"], me["y"], me["home_x"], me["home_y"]], 0, last)
        and within(places, -_NEAR_THE_MAP, last + _NEAR_THE_MAP)
        and within(me["bounds"], -FAR, FAR)
        and within(me["tick"], 0, 2**31 - 1)
        and within(me["hour"], 0, DAY - 1)
        and within(me["facing"], 0, 3)
        and within(me["last_move"], 0, max(Move))
        and within(me["trail"][:, 2], 0, LONGEST_RADIUS)
        and within(modes, 0, MODES - 1)
        and within(world["cause"], 0, max(Cause))
        and within(world["spent_first"], 0, MOST_SPENT - 1)
        and within(world["spent_count"], 0, 2 * REGROWTH)
        and max(world["ground"].max(), me["recalled"].max()) <= max(Ground)
        and ((levels >= 0) & (levels <= 1)).all()
        and np.isfinite(me["smell"]).all()
    )
