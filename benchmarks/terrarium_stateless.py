"""A policy with no state of its own for Terrarium's `oases`, and its survival over 1,200 steps.

It keeps the oasis's place in its bedtime. A tick at home by night resets the body, but not the
clock. So the creature waits outside, steps in at the one hour that stands for its oasis, and leaves
at once. Its food then tells the ticks since that hour, until the same hour of the next night.

Bedtimes name the bearing from home, and the four ways that the pond can lie from the middle. The
cold takes much of its health, which the next tick at home gives back.
"""

import gymnasium
import numpy as np
from numpy.typing import NDArray

import rollyard.gym  # noqa: F401
from rollyard.envs.terrarium.engine.observations import VECTOR
from rollyard.envs.terrarium.engine.rules import DAY, DX, DY, ENOUGH, HUNGER, THIRST, Move

STEPS, PROFILES = 1200, ("open_oasis", "stony_oasis")
BEARINGS, RADIUS, HALF_APART, CIRCLE, JOURNEY = 13, 24, 6, 3, 70
EARLIEST = DAY - 4 * BEARINGS
WAYS = DX + 1j * DY
"""Places and steps are complex numbers: east, plus i times south."""
COMPASS = ("north", "east", "south", "west")
Readings, Offsets = dict[str, NDArray[np.float64]], NDArray[np.complex128]


def offset_of(seen: Readings, thing: str) -> tuple[Offsets, NDArray[np.float64]]:
    """Return the way to the nearest such thing and its steps, which are infinite if unseen."""
    known = seen[f"{thing}_known"] > 0
    steps = np.rint(6 / np.where(known, seen[f"{thing}_nearness"], 1) - 6)
    offset = (seen[f"{thing}_east"] + 1j * seen[f"{thing}_south"]) * steps
    return offset.round(), np.where(known, steps, np.inf)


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
    food, water, spent = seen["food"], seen["water"], 3000 * (1 - seen["energy"])
    hour = np.rint(np.arctan2(seen["hour_sine"], seen["hour_cosine"]) / (2 * np.pi) * DAY) % DAY
    facing = np.stack([seen[f"facing_{way}"] for way in COMPASS], 1) @ WAYS
    to_home, home_steps = offset_of(seen, "home")
    to_water, water_steps = offset_of(seen, "water")
    to_food, food_steps = offset_of(seen, "food")

    # Until its first sleep, water is no whole number of ticks. The newborn walks straight to the
    # pond, reads its bedtime from there, and rests until `JOURNEY` ticks before it.
    newborn = abs(water / THIRST - np.rint(water / THIRST)) > 2e-5
    way = (to_water[:, None] * WAYS.conj()).real.argmax(1)
    angle = np.angle(to_water - (HALF_APART - 1) * WAYS[way] - to_home)
    bedtime = EARLIEST + BEARINGS * way + np.rint(angle / (2 * np.pi) * BEARINGS) % BEARINGS
    # On that journey energy is the clock: in 3,000ths, a move costs 13 and a wait 3.
    walking = (abs(spent - np.rint(spent)) < 2e-4) & (spent > 12)
    walked = (np.rint(spent) + 10 * (9 * np.rint(spent) % 13)) / 13
    # After that food is the clock: it is 0.25 on waking, and the day's one meal adds 0.5.
    fasting = (food <= 0.25) & (water <= 0.25)
    awake = np.rint((np.where(fasting, 0.25, 0.75) - food) / HUNGER)
    left = np.select([~newborn, walking], [DAY - awake, JOURNEY - walked], bedtime - hour)

    side, bearing = np.divmod((hour + left - EARLIEST).astype(int) % DAY, BEARINGS)
    middle = to_home + RADIUS * np.exp(2j * np.pi * bearing / BEARINGS)
    guess = middle + np.where(fasting, -HALF_APART, HALF_APART) * WAYS[side % 4]
    # The guess is good to a few cells, so near it the creature circles.
    circling = guess + CIRCLE * np.exp(1j * (np.angle(-guess) + 0.9))
    search = np.where(abs(guess) < CIRCLE + 2, circling, guess)
    # A newborn that lacks food for the day first walks away from the pond, eats and turns round.
    short = newborn & ~walking & (food - (DAY - hour) * HUNGER < ENOUGH)
    hungry = np.where(newborn, short, fasting)
    turning = ~short & (food_steps < np.inf) & ((to_food * facing.conj()).real >= 0)
    at_pond, sees_pond = water_steps <= 1, water_steps < np.inf
    ready = walking | (at_pond & (left <= JOURNEY) & (spent == 0))
    homeward = np.where(newborn, ready, (left <= JOURNEY) & (water - left * THIRST > ENOUGH))
    goals = (
        (homeward, to_home),
        (newborn & ~sees_pond, np.where(turning, -facing, facing)),
        (newborn, np.where(short, -1, 1) * WAYS[way]),
        (hungry & (food_steps < np.inf), to_food),
        (~hungry & sees_pond, to_water),
    )
    shunned = (to_home[:, None] == WAYS) & (left > 1)[:, None]
    move = step_along(seen, np.select(*zip(*goals, strict=True), search), shunned, rng)
    rules = (
        (homeward & (home_steps <= 2) & ((left - home_steps) % 2 == 1) & (left > 0), Move.WAIT),
        (homeward, move),
        (hungry & (food_steps <= 1), Move.EAT),
        (hungry | ~at_pond, move),
        ((water < 0.8) & (~newborn | (left > JOURNEY + 1)), Move.DRINK),
    )
    return np.select(*zip(*rules, strict=True), Move.REST)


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
