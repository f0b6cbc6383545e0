"""The smallest engine: actions add up, and the episode ends at a target that the seed sets."""

from typing import Annotated, NamedTuple

import numpy as np
from gymnasium import spaces

from rollyard.batch.compiler import rule
from rollyard.batch.engine import Engine
from rollyard.batch.records import Array, Int64, Record, UInt64


class World(Record):
    seed: UInt64
    total: Int64


class Info(Record):
    seed: UInt64
    score: Annotated[Array, np.int64, 2]


class Settings(NamedTuple):
    least_target: int


@rule
def target(world, settings):
    return settings.least_target + np.int64(world.seed % np.uint64(7))


@rule
def reset(world, settings, seed):
    world.seed, world.total = seed, 0


@rule
def step(world, settings, action):
    world.total += action
    return float(action), world.total >= target(world, settings)


@rule
def observe(world, settings, out):
    out.total[0] = world.total
    out.parity[0], out.parity[1] = world.total % 2, 1 - world.total % 2


@rule
def describe(world, settings, info):
    info.seed = world.seed
    info.score[0], info.score[1] = world.total, target(world, settings)


TALLY = Engine(
    version="tally",
    world=World.dtype,
    settings=Settings(least_target=5),
    max_steps=8,
    reset=reset,
    step=step,
    actions=3,
    observe=observe,
    observation_space=spaces.Dict(
        total=spaces.Box(0, 20, (1,), np.float32), parity=spaces.MultiBinary(2)
    ),
    describe=describe,
    info=Info.dtype,
    labels={"score": ("total", "target")},
    render=lambda world: np.full((2, 2, 3), world["total"], np.uint8),
    is_sound=lambda world: world["total"] >= 0,
    grain=1,
)
