"""The kinds of map, as one table."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np


class Profile(NamedTuple):
    """The parameters of one kind of map.

    Shares are of the ground. A gap is the side of the square that holds one such place.
    """

    stones: float = 0.02
    boulders: float = 0.04
    cover: float = 0.10
    hot: float = 0.0
    fog: float = 0.0
    curios: float = 0.001
    water_gap: int = 18
    food_gap: int = 16
    shelter_gap: int = 16
    rich: float = 0.25
    """The share of food patches that are large and rich."""
    sight: float = 1.0
    chill: float = 0.55
    threats: int = 2
    rivals: int = 1
    leash: int = 8
    """How far the user lets the creature get before following."""
    crowded: bool = False
    """Whether rivals keep by the user, and not by food."""
    meagre: bool = False
    """Whether every pond and patch is of the smallest size."""
    maze: bool = False
    patrols: bool = False
    guarded_food: bool = False
    jealous_rivals: bool = False
    walled_shelter: bool = False
    hot_food: bool = False
    oasis: bool = False
    """Whether there is one pond and one patch of food, far from home, and no other shelter."""
    memory: int = 1
    """The creature remembers for this many times `memory_steps`."""


BY_NAME = {
    "mixed_biomes": Profile(boulders=0.07, cover=0.14, hot=0.10, fog=0.08, curios=0.003),
    "cover_maze": Profile(
        maze=True, stones=0, boulders=0, cover=0.3, threats=4, patrols=True,
        water_gap=12, food_gap=11, shelter_gap=11,
    ),
    "risk_reward": Profile(rich=0.5, threats=5, guarded_food=True, food_gap=15),
    "fog_world": Profile(sight=0.6, fog=0.3, water_gap=13, food_gap=12, shelter_gap=12),
    "territory_competition": Profile(rivals=6, threats=1, jealous_rivals=True, rich=0.4),
    "social_cover": Profile(cover=0.32, rivals=4, threats=1, leash=4, crowded=True),
    "scarcity": Profile(
        meagre=True, water_gap=24, food_gap=22, rich=0, cover=0.04, boulders=0.02, threats=1,
    ),
    "shelter_maze": Profile(walled_shelter=True, chill=0.8, shelter_gap=13, boulders=0),
    "food_vs_heat": Profile(hot_food=True, hot=0.12, cover=0.06),
    "dense_obstacles": Profile(
        stones=0.2, boulders=0.06, water_gap=13, food_gap=12, shelter_gap=12,
    ),
    "large_open": Profile(
        stones=0.002, boulders=0, cover=0.015, curios=0, water_gap=22, food_gap=21, shelter_gap=21,
    ),
    "curiosity_grove": Profile(curios=0.03, cover=0.18, threats=1),
    "open_oasis": Profile(
        oasis=True, memory=24, sight=0.6, stones=0, boulders=0, cover=0.04, curios=0, threats=0,
        rivals=0, chill=0.8, leash=999,
    ),
    "stony_oasis": Profile(
        oasis=True, memory=24, sight=0.6, stones=0.04, boulders=0, curios=0, threats=0, rivals=0,
        chill=0.8, leash=999,
    ),
}  # fmt: skip
NAMES = tuple(BY_NAME)
USUAL = tuple(name for name, each in BY_NAME.items() if not each.oasis)
"""The profiles that are played by default."""

_NOISE = NormalDist(0.5, 0.22)
"""About how the values of `terrain._noise` are spread."""


def _as_levels(profile: Profile) -> Profile:
    """Return the profile with each patch's share as the level of noise that gives it."""
    patches = {name: getattr(profile, name) for name in ("boulders", "cover", "hot", "fog")}
    levels: Any = {
        name: _NOISE.inv_cdf(1 - share) if share else 2.0 for name, share in patches.items()
    }
    return profile._replace(**levels)


PROFILES = np.array(
    [tuple(_as_levels(each)) for each in BY_NAME.values()],
    np.dtype([*Profile.__annotations__.items()], align=True),
)
