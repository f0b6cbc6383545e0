"""A policy with no state of its own for Terrarium's `oases`, and its survival over 1,200 steps.

It keeps the oasis's place in its body. Energy and water move in fixed steps and are cut off at 1,
so their last digits tell the hour at which each was last filled: energy's modulo 10, and water's
modulo 8. The creature picks those hours at birth, and so stores one of 80 codes: 20 bearings from
home, by the four ways that the pond can lie from the oasis's middle.
"""

import gymnasium
import numpy as np
from numpy.typing import NDArray

import rollyard.gym  # noqa: F401
from rollyard.envs.terrarium.engine.observations import VECTOR
from rollyard.envs.terrarium.engine.rules import DAY, DX, DY, Move

STEPS = 1200
PROFILES = ("open_oasis", "stony_oasis")
BEARINGS, RADIUS, HALF_APART = 20, 20, 6
WAYS = DX + 1j * DY
"""Places and steps are complex numbers: east, plus i times south."""
COMPASS = ("north", "east", "south", "west")
Readings = dict[str, NDArray[np.float64]]


def offset_of(seen: Readings, thing: str) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """Return the way to the nearest such thing and its steps, which are infinite if unseen."""
    known = seen[f"{thing}_known"] > 0
    steps = np.rint(6 / np.where(known, seen[f"{thing}_nearness"], 1) - 6)
    offset = (seen[f"{thing}_east"] + 1j * seen[f"{thing}_south"]) * steps
    return offset.round(), np.where(known, steps, np.inf)


def stored_code(seen: Readings, hour: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the code in the body, from the hours at which energy and water were last filled.

    In 3,000ths of energy a tick costs 3, and moving and resting are multiples of 10. In 240ths
    of water a tick costs 1, and a sip is a multiple of 8. A day is a multiple of both.
    """
    rested = (hour - 1 - 3 * np.rint(3000 * seen["energy"]).astype(int)) % 10
    drank = (hour + np.rint(240 * seen["water"]).astype(int)) % 8
    return 8 * rested + drank


def code_at_pond(here: NDArray[np.complex128], water: NDArray[np.complex128]) -> NDArray[np.int64]:
    """Return the oasis's code, for a creature that walked from its middle to the pond's edge."""
    way = (water[:, None] * WAYS.conj()).real.argmax(1)
    middle = here - (HALF_APART - 2) * WAYS[way]
    return 4 * (np.rint(np.angle(middle) / (2 * np.pi) * BEARINGS).astype(int) % BEARINGS) + way


def step_along(
    seen: Readings, offset: NDArray[np.complex128], rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return a move along the offset. It never turns back if it can help it, so it rounds rocks."""
    blocked = np.stack([seen[f"blocked_{way}"] for way in COMPASS], 1)
    behind = np.roll(np.stack([seen[f"facing_{way}"] for way in COMPASS], 1), 2, 1)
    gain = (offset[:, None] * WAYS.conj()).real / np.maximum(abs(offset), 1)[:, None]
    return (gain + 0.4 * rng.random(gain.shape) - 1.5 * behind - 9 * blocked).argmax(1)


def act(observations: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a primitive action for each row of observations, from that row and chance alone."""
    seen = dict(zip(VECTOR, observations.astype(float).T, strict=True))
    food, water, energy = seen["food"], seen["water"], seen["energy"]
    turn = np.arctan2(seen["hour_sine"], seen["hour_cosine"]) / (2 * np.pi)
    hour = np.rint(turn * DAY).astype(int) % DAY
    to_home, home_steps = offset_of(seen, "home")
    to_water, water_steps = offset_of(seen, "water")
    to_food, food_steps = offset_of(seen, "food")

    # Water starts at a random level, and is a whole number of 240ths once it has been filled.
    newborn = abs(240 * water - np.rint(240 * water)) > 1e-4
    stored = stored_code(seen, hour)
    code = np.where(newborn, code_at_pond(-to_home, to_water), stored)
    energy_holds_code = stored // 8 == code // 8
    # A need is filled to the top only at an hour that writes the code.
    may_rest = (energy < 0.96) | (hour % 10 == code // 8)
    may_fill = (hour % 8 == code % 8) & energy_holds_code
    may_drink = (water < 0.9) & ((water < 0.8) | may_fill)

    homeward = hour + 1.1 * home_steps > 150
    hungry = (food < 0.72) | ((food < 0.88) & (food_steps <= 2))
    for_food = hungry & (water > 0.45) & ((hour < 85) | (food < water - 0.3)) & ~newborn
    middle = to_home + RADIUS * np.exp(2j * np.pi * (code // 4) / BEARINGS)
    guess = middle + np.where(for_food, -HALF_APART, HALF_APART) * WAYS[code % 4]
    # The code is good to a few cells, so near the guess the creature circles it.
    search = np.where(abs(guess) < 4, guess * np.exp(1.6j), guess)
    in_sight = np.where(for_food, food_steps, water_steps) < np.inf
    offset = np.select([homeward, ~in_sight, for_food], [to_home, search, to_food], to_water)
    arrived = np.where(homeward, home_steps == 0, ~for_food & (water_steps <= 1))

    rules = (
        (newborn & ~arrived & in_sight, (to_water[:, None] * WAYS.conj()).real.argmax(1)),
        ((water_steps <= 1) & may_drink, Move.DRINK),
        ((food_steps <= 1) & (food < 0.88), Move.EAT),
        ((arrived | (energy < 0.03)) & may_rest, Move.REST),
        (arrived, Move.WAIT),
    )
    return np.select(*zip(*rules, strict=True), step_along(seen, offset, rng))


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
