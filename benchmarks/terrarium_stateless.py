"""A policy with no state of its own for Terrarium's `oases`, and its survival over 1,200 steps.

It keeps the oasis's place in the last digits of its energy. In 3,000ths, a tick costs 3, a move
10 more, and a rest or a tick at home gives 120. The creature moves at every hour but a fixed few,
so the hour tells what it has spent, and the remainder modulo 120 is a code that it sets at birth:
30 bearings from home, by the four ways that the pond can lie from the oasis's middle.

Full energy would erase the code. So by night it steps in and out of home, just enough to be warm.
"""

import gymnasium
import numpy as np
from numpy.typing import NDArray

import rollyard.gym  # noqa: F401
from rollyard.envs.terrarium.engine.observations import VECTOR
from rollyard.envs.terrarium.engine.rules import DAY, DX, DY, Move

STEPS = 1200
PROFILES = ("open_oasis", "stony_oasis")
BEARINGS, RADIUS, HALF_APART = 30, 24, 6
FULL, CODES = 3000, 120
PAUSES = np.isin(np.arange(DAY), range(30, 126, 3))
"""The 32 hours for eating and drinking. With 168 moves, a day costs a multiple of `CODES`."""
COSTS = np.where(PAUSES, 3, 13)
SPENT = COSTS.cumsum() - COSTS
WAYS = DX + 1j * DY
"""Places and steps are complex numbers: east, plus i times south."""
COMPASS = ("north", "east", "south", "west")
Readings = dict[str, NDArray[np.float64]]
Offsets = NDArray[np.complex128]


def offset_of(seen: Readings, thing: str) -> tuple[Offsets, NDArray[np.float64]]:
    """Return the way to the nearest such thing and its steps, which are infinite if unseen."""
    known = seen[f"{thing}_known"] > 0
    steps = np.rint(6 / np.where(known, seen[f"{thing}_nearness"], 1) - 6)
    offset = (seen[f"{thing}_east"] + 1j * seen[f"{thing}_south"]) * steps
    return offset.round(), np.where(known, steps, np.inf)


def code_at_middle(to_home: Offsets, to_water: Offsets) -> NDArray[np.int64]:
    """Return the oasis's code, for a creature that stands in its middle."""
    bearing = np.rint(np.angle(-to_home) / (2 * np.pi) * BEARINGS).astype(int) % BEARINGS
    return 4 * bearing + (to_water[:, None] * WAYS.conj()).real.argmax(1)


def step_along(
    seen: Readings, offset: Offsets, shunned: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return a move along the offset. Until it is close it avoids turning back, to round rocks."""
    blocked = shunned + np.stack([seen[f"blocked_{way}"] for way in COMPASS], 1)
    behind = np.roll(np.stack([seen[f"facing_{way}"] for way in COMPASS], 1), 2, 1)
    length = np.maximum(abs(offset), 1)[:, None]
    gain = (offset[:, None] * WAYS.conj()).real / length - 1.5 * behind * (length > 2)
    return (gain + 0.4 * rng.random(gain.shape) - 9 * blocked).argmax(1)


def act(observations: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a primitive action for each row of observations, from that row and chance alone."""
    seen = dict(zip(VECTOR, observations.astype(float).T, strict=True))
    food, water, energy = seen["food"], seen["water"], seen["energy"]
    turn = np.arctan2(seen["hour_sine"], seen["hour_cosine"]) / (2 * np.pi)
    hour = np.rint(turn * DAY).astype(int) % DAY
    to_home, home_steps = offset_of(seen, "home")
    to_water, water_steps = offset_of(seen, "water")
    to_food, food_steps = offset_of(seen, "food")
    code = (np.rint(FULL * energy).astype(int) + SPENT[hour]) % CODES

    # Energy starts at a random level, and is a whole number of 3,000ths once it has been filled.
    # The hour of filling sets the code's last digit, and each wait after that adds ten.
    newborn = abs(FULL * energy - np.rint(FULL * energy)) > 2e-4
    at_middle = (abs(to_water) == 5) & (water_steps == 5) & (food_steps <= 5)
    wanted = code_at_middle(to_home, to_water)
    may_fill = at_middle & (SPENT[(hour + 1) % DAY] % 10 == wanted % 10)
    writing = at_middle & (energy > 0.975) & (code != wanted)

    homeward = (hour + 1.15 * home_steps > 152) & (hour + 0.3 * home_steps < DAY)
    thirsty = water < np.where((water_steps <= 1) | (hour > 85), 0.7, 0.25)
    for_food = (food < 0.75) & ~thirsty & ((hour < 85) | (food < water - 0.25))
    middle = to_home + RADIUS * np.exp(2j * np.pi * (code // 4) / BEARINGS)
    guess = middle + np.where(for_food, -HALF_APART, HALF_APART) * WAYS[code % 4]
    # The code is good to a few cells, so near the guess the creature circles it.
    search = np.where(abs(guess) < 3, 3 * np.exp(1j * (np.angle(guess) + 1.6)), guess)
    in_sight = np.where(for_food, food_steps, water_steps) < np.inf
    offset = np.select([homeward, ~in_sight, for_food], [to_home, search, to_food], to_water)
    cold, tired = seen["temperature"] < -0.48, energy < 0.8 - 0.014 * (DAY - hour)
    may_enter = (energy < 0.96) & (cold | tired)
    shunned = (to_home[:, None] == WAYS) & ~may_enter[:, None]

    rules = (
        (newborn & ((energy < 0.96) | may_fill), Move.REST),
        (newborn | writing | (energy == 1), Move.WAIT),
        (~PAUSES[hour], step_along(seen, offset, shunned, rng)),
        ((water_steps <= 1) & (water < 0.9), Move.DRINK),
        ((food_steps <= 1) & (food < 0.9), Move.EAT),
        (energy < 0.2, Move.REST),
    )
    return np.select(*zip(*rules, strict=True), Move.WAIT)


def survival(first_seed: int = 0, worlds: int = 1000) -> dict[str, float]:
    """Return the share of first episodes survived, by profile. The first seed must be even."""
    envs = gymnasium.make_vec(
        "rollyard/Terrarium-v0",
        worlds,
        threads=1,
        map_profiles="oases",
        actions="primitive",
        memory_steps=0,
        social_directive_chance=0,
    )
    observations, _ = envs.reset(seed=first_seed)
    rng, alive = np.random.default_rng(first_seed), np.ones(worlds, bool)
    for _ in range(STEPS):
        observations, _, terminated, _, _ = envs.step(act(observations, rng))
        alive &= ~terminated
    envs.close()
    return {name: alive[place::2].mean() for place, name in enumerate(PROFILES)}


if __name__ == "__main__":
    for profile, share in survival().items():
        print(f"{profile}: {share:.1%}")
