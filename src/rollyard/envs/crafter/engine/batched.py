"""The game as an `Engine`, for the Gymnasium views."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollyard.batch.compiler import kernel, rule
from rollyard.batch.engine import Engine
from rollyard.batch.records import Array, Record, UInt64, prefetch
from rollyard.envs.crafter.engine import textures
from rollyard.envs.crafter.engine.episode import begin, play
from rollyard.envs.crafter.engine.mask import ACTIONS, write_mask
from rollyard.envs.crafter.engine.picture import draw, frame_of
from rollyard.envs.crafter.engine.rules import (
    ACHIEVEMENT_NAMES,
    ACTIVE_WITHIN,
    ITEM_NAMES,
    SIZE,
    Action,
    Item,
)
from rollyard.envs.crafter.engine.soundness import is_sound
from rollyard.envs.crafter.engine.state import ACHIEVEMENTS, VERSION, Land, World
from rollyard.envs.crafter.engine.symbolic import CHOICES, write_semantic, write_symbolic
from rollyard.envs.crafter.engine.tables import ITEMS
from rollyard.envs.crafter.engine.worldgen import generate, lands

FRAME = 64
_LAND = Land.dtype
_CACHE_LINE = 64


class Settings(NamedTuple):
    pool: Array
    atlas: textures.Atlas | None


class Info(Record):
    seed: UInt64
    inventory: Annotated[Array, np.int32, ITEMS]
    achievements: Annotated[Array, np.int32, ACHIEVEMENTS]
    player_pos: Annotated[Array, np.int32, 2]


class SemanticInfo(Info):
    semantic: Annotated[Array, np.uint8, (SIZE, SIZE)]


class MaskedInfo(Info):
    action_mask: Annotated[Array, np.uint8, ACTIONS]


class WholeInfo(SemanticInfo):
    action_mask: Annotated[Array, np.uint8, ACTIONS]


def engine(
    *, pixels: bool, semantic: bool, masked: bool, pool: int, max_steps: int, render_size: int
) -> Engine:
    infos: dict[tuple[bool, bool], Any] = {
        (False, False): (describe, Info),
        (True, False): (describe_with_map, SemanticInfo),
        (False, True): (describe_with_mask, MaskedInfo),
        (True, True): (describe_wholly, WholeInfo),
    }
    describer, info = infos[semantic, masked]
    space: spaces.Space[Any] = (
        spaces.Box(0, 255, (FRAME, FRAME, 3), np.uint8)
        if pixels
        else spaces.MultiDiscrete(CHOICES, np.uint8)
    )
    atlas = textures.atlas(FRAME) if pixels else None
    return Engine(
        version=f"{VERSION}, pool of {pool}",
        world=World.dtype,
        settings=Settings(lands(range(pool)), atlas),
        max_steps=max_steps,
        reset=reset,
        step=step,
        actions=len(Action),
        observe=as_pixels if pixels else as_symbols,
        observation_space=space,
        describe=describer,
        info=info.dtype,
        labels={"inventory": ITEM_NAMES, "achievements": ACHIEVEMENT_NAMES},
        render=lambda world: frame_of(world, render_size),
        is_sound=is_sound,
        grain=1 if pixels else 16,
        warm=warm,
    )


@rule
def reset(world: World, settings: Settings, seed: int) -> None:
    if len(settings.pool) > 0:
        begin(world, settings.pool[seed % np.uint64(len(settings.pool))])
    else:
        _begin_afresh(world, seed)


@kernel
def _begin_afresh(world: World, seed: int) -> None:
    land = np.zeros(1, _LAND)
    generate(land[0], seed)
    begin(world, land[0])


@rule
def step(world: World, _settings: Settings, action: int) -> tuple[float, bool]:
    reward = play(world, action)
    return reward, world.player.inventory[Item.HEALTH] == 0


@rule
def warm(world: World) -> None:
    """Prefetch the memory that the world's next step will read."""
    for x in range(world.player.x - ACTIVE_WITHIN, world.player.x + ACTIVE_WITHIN + 1):
        prefetch(world.cells, x * SIZE + world.player.y)
    for line in range(5):
        prefetch(world.player.achievements, line * _CACHE_LINE)
        prefetch(world.creatures, line * _CACHE_LINE)
        prefetch(world.rng.draws, 4 * world.rng.used + line * _CACHE_LINE)
    prefetch(world.active, 0)


@rule
def as_symbols(world: World, _settings: Settings, out: Array) -> None:
    write_symbolic(world, out)


@rule
def as_pixels(world: World, settings: Any, out: Array) -> None:
    draw(world, settings.atlas, out)


@rule
def describe(world: World, _settings: Settings, info: Info) -> None:
    info.seed = world.seed
    for item in range(ITEMS):
        info.inventory[item] = world.player.inventory[item]
    for achievement in range(ACHIEVEMENTS):
        info.achievements[achievement] = world.player.achievements[achievement]
    info.player_pos[0], info.player_pos[1] = world.player.x, world.player.y


@rule
def describe_with_map(world: World, settings: Settings, info: SemanticInfo) -> None:
    describe(world, settings, info)
    write_semantic(world, info.semantic)


@rule
def describe_with_mask(world: World, settings: Settings, info: MaskedInfo) -> None:
    describe(world, settings, info)
    write_mask(world, info.action_mask)


@rule
def describe_wholly(world: World, settings: Settings, info: WholeInfo) -> None:
    describe_with_map(world, settings, info)
    write_mask(world, info.action_mask)
