"""Every tile that a frame is made of, from the textures of Danijar Hafner's `crafter` (MIT)."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from rollyard.batch.records import Array
from rollyard.core.errors import UsageError
from rollyard.envs.crafter.engine.rules import (
    ITEM_NAMES,
    MOST,
    VIEW_COLUMNS,
    VIEW_ROWS,
    Direction,
    Kind,
    Material,
)

SMALLEST, LARGEST = 2 * VIEW_COLUMNS, 2048
PLAYER_SPRITES = len(Kind)
"""Sprites are numbered by `Kind`; from here by the player's direction; and last, asleep."""
SLEEPING_SPRITE = PLAYER_SPRITES + len(Direction)
STATIC_STARTS = 2**14

_SPRITES: dict[int, str] = {
    **{kind: kind.name.lower().replace("_", "-") for kind in Kind if kind > Kind.PLAYER},
    **{PLAYER_SPRITES + way: f"player-{way.name.lower()}" for way in Direction},
    Kind.RIPE_PLANT: "plant-ripe",
    SLEEPING_SPRITE: "player-sleep",
}


class Atlas(NamedTuple):
    cells: Array
    """[material, sprite, row, bytes of that row]"""
    items: Array
    """[item, amount, row, bytes of that row]"""
    vignette: Array
    """How much of the night's static each pixel gets, in the frame's lines that hold the view."""
    static: Array


@lru_cache(maxsize=4)
def atlas(size: int) -> Atlas:
    """Return the tiles for frames of `size` pixels a side."""
    unit = size // VIEW_COLUMNS
    cells = np.full((len(Material), SLEEPING_SPRITE + 1, unit, unit, 3), 127, np.uint8)
    for material in list(Material)[1:]:
        cells[material] = _texture(material.name.lower(), unit)[..., :3]
    for sprite, name in _SPRITES.items():
        _paint(cells[:, sprite], name, 0, unit)

    items = np.zeros((len(ITEM_NAMES), MOST + 1, unit, unit, 3), np.uint8)
    for item, name in enumerate(ITEM_NAMES):
        _paint(items[item, 1:], name, int(0.1 * unit), int(0.8 * unit))
    for amount in range(1, MOST + 1):
        _paint(items[:, amount], str(amount), int(0.4 * unit), int(0.6 * unit))

    across, down = np.linspace(-1, 1, VIEW_COLUMNS * unit), np.linspace(-1, 1, VIEW_ROWS * unit)
    vignette = 1 - np.exp(-2 * (across**2 + down[:, None] ** 2))
    spare = size - VIEW_COLUMNS * unit
    vignette = np.pad(vignette, [(0, 0), (spare // 2, spare - spare // 2)])
    static = np.random.RandomState(0).uniform(32, 127, STATIC_STARTS + size)
    return Atlas(
        cells.reshape(*cells.shape[:3], -1),
        items.reshape(*items.shape[:3], -1),
        vignette.astype(np.float32),
        static.astype(np.float32),
    )


def _paint(tiles: Array, name: str, corner: int, side: int) -> None:
    patch = tiles[..., corner : corner + side, corner : corner + side, :]
    texture = _texture(name, side)
    if texture.shape[-1] == 3:
        patch[:] = texture
        return
    over, under = texture.astype(np.float32) / 255, patch.astype(np.float32) / 255
    alpha = over[..., 3:]
    patch[:] = 255 * (alpha * over[..., :3] + (1 - alpha) * under)


def _texture(name: str, side: int) -> Array:
    with Image.open(_assets() / f"{name}.png") as image:
        return np.asarray(image.resize((side, side), Image.Resampling.NEAREST))


@cache
def _assets() -> Path:
    # Found without importing the package, which takes longer than drawing.
    package = find_spec("crafter")
    if package is None or package.origin is None:
        raise UsageError("frames need the original's textures. Run: pip install crafter==1.8.3")
    return Path(package.origin).parent / "assets"
