"""The world as an `Engine`, which tool play and both Gymnasium views run on."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces

from rollyard.batch.compiler import kernel, rule
from rollyard.batch.engine import Engine
from rollyard.batch.records import Array, Float64, Int8, Int64, Record, UInt64
from rollyard.envs.terrarium.engine import observations, profiles
from rollyard.envs.terrarium.engine.body import pressure
from rollyard.envs.terrarium.engine.episode import reset, step
from rollyard.envs.terrarium.engine.observations import (
    write_local,
    write_memory,
    write_scalars,
    write_vector,
)
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.rules import INTENTS, PRIMITIVES, Cause, names
from rollyard.envs.terrarium.engine.soundness import is_sound
from rollyard.envs.terrarium.engine.state import VERSION, Settings, World, directive_of
from rollyard.envs.terrarium.engine.teacher import as_action, taught_intent, two_rules

RESOURCES = ("food", "water", "energy", "temperature", "health")


class Info(Record):
    seed: UInt64
    resources: Annotated[Array, np.float64, len(RESOURCES)]
    survival_pressure: Float64
    visited_count: Int64
    known_world_fraction: Float64
    profile: Int8
    cause: Int8


def engine(
    choices: Array, *, spatial: bool, max_steps: int, render: Callable[[np.void], Array]
) -> Engine:
    chosen = choices[0]
    return Engine(
        version=f"{VERSION}, {choices.tobytes().hex()}",
        world=World.dtype,
        settings=Settings(choices),
        max_steps=max_steps,
        reset=reset,
        step=step,
        actions=INTENTS if chosen["motor"] else PRIMITIVES,
        action_mask=chosen["allowed"][: None if chosen["motor"] else PRIMITIVES] > 0,
        observe=as_grids if spatial else as_vector,
        observation_space=_grids(chosen["radius"]) if spatial else _numbers(observations.VECTOR),
        describe=describe,
        info=Info.dtype,
        labels={"resources": RESOURCES},
        categories={"profile": profiles.NAMES, "cause": (None, *names(Cause)[1:])},
        render=render,
        is_sound=lambda world: is_sound(world, chosen),
        grain=4,
    )


def _numbers(labels: tuple[str, ...]) -> spaces.Box:
    return spaces.Box(-1, 1, (len(labels),), np.float32)


def _grids(radius: int) -> spaces.Dict:
    near, far = 2 * radius + 1, observations.MEMORY_SIDE
    return spaces.Dict(
        local=spaces.Box(0, 1, (len(observations.LOCAL), near, near), np.uint8),
        memory=spaces.Box(0, 1, (len(observations.MEMORY), far, far), np.uint8),
        scalars=_numbers(observations.SCALARS),
    )


@rule
def as_vector(world: World, _settings: Settings, out: Array) -> None:
    write_vector(world.creature, out)


@rule
def as_grids(world: World, _settings: Settings, out: Any) -> None:
    write_local(world.creature, out.local)
    write_memory(world.creature, out.memory)
    write_scalars(world.creature, out.scalars)


@rule
def describe(world: World, _settings: Settings, info: Info) -> None:
    me = world.creature
    for place, level in enumerate((me.food, me.water, me.energy, me.temperature, me.health)):
        info.resources[place] = level
    info.seed, info.profile, info.cause = world.seed, world.profile, world.cause
    info.survival_pressure, info.visited_count = pressure(me), world.visited_count
    info.known_world_fraction = world.known_count / world.size**2


@kernel
def advise(worlds: Array, choices: Array, is_teacher: bool, actions: Array) -> None:
    """Write the action of the teacher, or else of the two rules, for each world."""
    for place in range(len(worlds)):
        me, homebound = worlds[place].creature, PROFILES[worlds[place].profile].oasis
        if is_teacher:
            intent = taught_intent(me, directive_of(me), choices[0].allowed, homebound)
        else:
            intent = two_rules(me)
        actions[place] = as_action(me, choices[0], intent)
