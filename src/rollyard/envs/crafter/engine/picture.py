"""What the player sees, as pixels. Drawing only reads the world."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint64

from rollyard.batch.compiler import inlined, kernel, rule
from rollyard.batch.records import Array, copy_bytes
from rollyard.envs.crafter.engine.rules import VIEW_COLUMNS, VIEW_ROWS, Kind
from rollyard.envs.crafter.engine.state import Player, World, daylight, material_at, occupant_at
from rollyard.envs.crafter.engine.tables import ITEMS
from rollyard.envs.crafter.engine.textures import (
    PLAYER_SPRITES,
    SLEEPING_SPRITE,
    STATIC_STARTS,
    Atlas,
    atlas,
)

_ONE, _HALF, _SATURATION = float32(1), float32(0.5), float32(0.4)
_NIGHT_RED, _NIGHT_GREEN, _NIGHT_BLUE = float32(0), float32(16), float32(64)


def frame_of(world: Any, size: int) -> Array:
    frame = np.empty((size, size, 3), np.uint8)
    draw(world, atlas(size), frame)
    return frame


@kernel
def draw(world: World, atlas: Atlas, frame: Array) -> None:
    """Fill `frame`, which is square, and of the size that `atlas` was made for."""
    _draw(world, atlas, frame.reshape(frame.size), len(frame))


@rule
def _draw(world: World, atlas: Atlas, frame: Array, size: int) -> None:
    player, unit = world.player, atlas.cells.shape[2]
    stride, border = 3 * size, (size - VIEW_COLUMNS * unit) // 2
    origin = border * stride + 3 * border
    _clear(frame)
    for row in range(VIEW_ROWS):
        for column in range(VIEW_COLUMNS):
            x, y = player.x + column - VIEW_COLUMNS // 2, player.y + row - VIEW_ROWS // 2
            tile = atlas.cells[material_at(world, x, y), _sprite(player, occupant_at(world, x, y))]
            _paste(tile, frame[origin + unit * (row * stride + 3 * column) :], stride)
    for item in range(ITEMS):
        row, column = VIEW_ROWS + item // VIEW_COLUMNS, item % VIEW_COLUMNS
        if player.inventory[item] > 0:
            tile = atlas.items[item, player.inventory[item]]
            _paste(tile, frame[origin + unit * (row * stride + 3 * column) :], stride)
    for line in range(VIEW_ROWS * unit):
        # The border is shaded too, and cleared again, as whole lines vectorise better.
        pixels = frame[(border + line) * stride :]
        static = atlas.static[_static_start(world, line) :]
        _light(pixels, daylight(world), atlas.vignette[line], static)
        if player.sleeping:
            _shade_asleep(pixels, size)
        _clear(pixels[: 3 * border])
        _clear(pixels[3 * (border + VIEW_COLUMNS * unit) : stride])


@rule
def _sprite(player: Player, kind: int) -> int:
    if kind != Kind.PLAYER:
        return kind
    return SLEEPING_SPRITE if player.sleeping else PLAYER_SPRITES + player.facing


@inlined
def _clear(pixels: Array) -> None:
    for i in range(len(pixels)):
        pixels[i] = 0


@inlined
def _paste(tile: Array, frame: Array, stride: int) -> None:
    for line in range(tile.shape[0]):
        copy_bytes(frame[line * stride :], tile[line])


@rule
def _static_start(world: World, line: int) -> int:
    """Return a line's offset in the night's static: a hash, which takes no draws from the game."""
    code = world.seed + uint64(world.steps * 4096 + line) * uint64(0x9E3779B97F4A7C15)
    code = (code ^ code >> uint64(32)) * uint64(0xD6E8FEB86659FD93)
    return int(int32((code >> uint64(40)) % uint64(STATIC_STARTS)))


@rule
def _light(pixels: Array, light: float, vignette: Array, static: Array) -> None:
    """Mix a line with its look by night: noisy, pale and blue."""
    day, darkness = float32(light), float32(max(0.0, 1 - 2 * light))
    for i in range(len(vignette)):
        red, green, blue = pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2]
        share = darkness * vignette[i]
        dim_red = _mix(red, static[i], share)
        dim_green = _mix(green, static[i], share)
        dim_blue = _mix(blue, static[i], share)
        grey = _grey(dim_red, dim_green, dim_blue)
        pixels[3 * i] = _shade(red, dim_red, grey, _NIGHT_RED, day)
        pixels[3 * i + 1] = _shade(green, dim_green, grey, _NIGHT_GREEN, day)
        pixels[3 * i + 2] = _shade(blue, dim_blue, grey, _NIGHT_BLUE, day)


@rule
def _shade_asleep(pixels: Array, width: int) -> None:
    for i in range(width):
        dark = _grey(int32(pixels[3 * i]), int32(pixels[3 * i + 1]), int32(pixels[3 * i + 2])) >> 1
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = dark, dark, dark + 8


@inlined
def _shade(level: int, dim: int32, grey: int32, tint: float32, day: float32) -> int32:
    night = _HALF * (float32(_mix(grey, float32(dim), _SATURATION)) + tint)
    return int32(day * float32(level) + (_ONE - day) * night)


@inlined
def _mix(level: int | int32, other: float32, share: float32) -> int32:
    return int32(float32(level) + share * (other - float32(level)))


@inlined
def _grey(red: int32, green: int32, blue: int32) -> int32:
    return int32(int32(19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16)
