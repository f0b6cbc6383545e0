"""A policy with no state of its own for Terrarium's `oases`, and its survival over 1,200 steps.

Sleep leaves nothing in the body, so each dawn starts a blind search, which hunger and thirst end
after about 110 ticks. The creature walks one route by the hour, round as much of home as that
allows. Having found pond or food, it sweeps nearby for the other, and then goes home. The sweep
is timed by a need that had run out, or else by its energy, which it first rests to the full.

It leaves nothing to chance, so a search that works on one day works on the next.
"""

from itertools import pairwise

import gymnasium
import numpy as np
from numpy.typing import NDArray

import rollyard.gym  # noqa: F401
from rollyard.envs.terrarium.engine import rules
from rollyard.envs.terrarium.engine.observations import VECTOR
from rollyard.envs.terrarium.engine.rules import DAY, DX, DY, HUNGER, ON_WAKING, THIRST, Move

STEPS, PROFILES = 1200, ("open_oasis", "stony_oasis")
COMPASS, WAYS = ("north", "east", "south", "west"), DX + 1j * DY
"""Places and steps are complex numbers: east, plus i times south."""
LEAD, SUPPLIED, EARLIEST_FIND = 2, 190, 8
"""The steps that it aims ahead, the hour until which needs must last, and a bound on any find."""
SIP_TICKS, MEAL_TICKS = round(rules.SIP / THIRST), round(rules.RICH_MEAL / HUNGER)
DRY_HOUR, EMPTY_HOUR = round(ON_WAKING / THIRST) - 1, round(ON_WAKING / HUNGER) - 1
WOBBLE = 0.2 * np.random.default_rng(0).random((DAY, len(WAYS)))
"""A fixed liking for each way at each hour, which frees the creature from among rocks."""
Readings = dict[str, NDArray[np.float64]]
Offsets, Counts = NDArray[np.complex128], NDArray[np.int64]


def path_through(*corners: complex) -> Offsets:
    """Return the place on a path at each tick of a day, at a step a tick."""
    legs = [abs((end - start).real) + abs((end - start).imag) for start, end in pairwise(corners)]
    return np.interp(np.arange(DAY + LEAD), np.cumsum([0, *legs]), np.array(corners, complex))


ROUTE = path_through(0, 18 - 1j, 17 + 10j, 13 + 18j, -4 + 18j, -19 + 15j, -17 - 27j)
FROM_FOOD, FROM_POND = (
    np.diff(path_through(0, out, out + 10j, 2 + 10j, 2 - 10j, -2 - 10j, -2 + 30j)) for out in (9, 7)
)
"""The steps of each sweep: away from home along the longer axis, plus i times along the shorter."""


def offset_of(seen: Readings, thing: str) -> tuple[Offsets, NDArray[np.float64]]:
    """Return the way to the nearest such thing and its steps, which are infinite if unseen."""
    known = seen[f"{thing}_known"] > 0
    steps = np.rint(6 / np.where(known, seen[f"{thing}_nearness"], 1) - 6)
    offset = (seen[f"{thing}_east"] + 1j * seen[f"{thing}_south"]) * steps
    return offset.round(), np.where(known, steps, np.inf)


def sweep(start: Counts, hour: Counts, from_pond: NDArray[np.bool_]) -> Offsets:
    """Return the next step of a sweep that began at this hour, and so at that part of the route."""
    place, ticks = ROUTE[start.clip(1, DAY)], (hour - start).clip(0, DAY)
    axis = WAYS[(place[:, None] * WAYS.conj()).real.argmax(1)]
    step = np.where(from_pond, FROM_POND[ticks], FROM_FOOD[ticks])
    return axis * np.where((place / axis).imag < 0, step.conj(), step)


def step_along(seen: Readings, offset: Offsets, hour: Counts) -> Counts:
    """Return a move along the offset. If that is long it avoids turning back, to round rocks."""
    blocked = np.stack([seen[f"blocked_{way}"] for way in COMPASS], 1)
    behind = np.roll(np.stack([seen[f"facing_{way}"] for way in COMPASS], 1), 2, 1)
    length = np.maximum(abs(offset), 1)[:, None]
    gain = (offset[:, None] * WAYS.conj()).real / length - 1.5 * behind * (length > 1.5)
    return (gain + WOBBLE[hour] - 9 * blocked).argmax(1)


def act(observations: NDArray[np.float32], rng: np.random.Generator) -> Counts:
    """Return a primitive action for each row of observations, from that row alone."""
    seen = dict(zip(VECTOR, observations.astype(float).T, strict=True))
    turn = np.arctan2(seen["hour_sine"], seen["hour_cosine"]) / (2 * np.pi)
    hour = np.rint(turn * DAY).astype(int) % DAY
    to_home, home_steps = offset_of(seen, "home")
    to_water, water_steps = offset_of(seen, "water")
    to_food, food_steps = offset_of(seen, "food")
    fed_until = np.rint(hour + seen["food"] / HUNGER)
    watered_until = np.rint(hour + seen["water"] / THIRST)
    hungry, thirsty = fed_until < SUPPLIED, watered_until < SUPPLIED

    # A need that had run out tells the hour at which it was met. Energy tells the steps since rest.
    sips, ticks_dry = np.divmod(watered_until - DRY_HOUR, SIP_TICKS)
    ran_out = np.where(hungry, ticks_dry, fed_until - MEAL_TICKS - EMPTY_HOUR) > 0
    met = np.where(hungry, DRY_HOUR + ticks_dry + sips, fed_until - MEAL_TICKS + 1)
    walked = (1 - seen["energy"]) / (rules.TIRING_MOVE + rules.TIRING_AWAKE)
    start = np.rint(np.where(ran_out, met, hour - walked)).astype(int)
    unrested = (start < EARLIEST_FIND) | ((seen["resting"] > 0) & (walked > 0))

    to_drink, to_eat = thirsty & (water_steps < np.inf), hungry & (food_steps < np.inf)
    goals = (
        (to_drink, to_water / water_steps.clip(1)),
        (to_eat, to_food / food_steps.clip(1)),
        (hungry & thirsty, ROUTE[hour + LEAD] + to_home),
        (hungry | thirsty, sweep(start, hour, hungry)),
    )
    move = step_along(seen, np.select(*zip(*goals, strict=True), to_home), hour)
    choices = (
        (thirsty & (water_steps <= 1), Move.DRINK),
        (hungry & (food_steps <= 1), Move.EAT),
        (to_drink | to_eat, move),
        ((hungry != thirsty) & ~ran_out & unrested, Move.REST),
        (~hungry & ~thirsty & (home_steps == 0), Move.REST),
    )
    return np.select(*zip(*choices, strict=True), move)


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
