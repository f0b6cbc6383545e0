"""A frame of what the creature sees, in full colour, and of what it remembers, dimmed."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollyard.core.pictures import Frame
from rollyard.envs.terrarium.engine.rules import DX, DY, NIGHTFALL, ROLES, Ground, Mode, Move
from rollyard.envs.terrarium.engine.state import WRAP

_REACH, _CELL, _PANEL = 19, 10, 34
_SIDE = (2 * _REACH + 1) * _CELL
_DARK, _INK, _SOIL = (13, 16, 20), (236, 238, 232), (150, 170, 104)
_Colour = tuple[int, int, int]
_LOOKS: dict[Ground, tuple[_Colour, str, _Colour]] = {
    Ground.UNKNOWN: (_DARK, "", _DARK),
    Ground.OPEN: (_SOIL, "", _SOIL),
    Ground.ROCK: ((84, 86, 94), "block", (118, 120, 128)),
    Ground.WALL: ((40, 52, 66), "", _DARK),
    Ground.WATER: ((58, 132, 214), "wave", (140, 196, 244)),
    Ground.FOOD: (_SOIL, "dot", (206, 48, 92)),
    Ground.RICH_FOOD: (_SOIL, "ball", (252, 200, 32)),
    Ground.BARE: (_SOIL, "dot", (112, 104, 72)),
    Ground.COVER: ((44, 108, 60), "ball", (60, 134, 72)),
    Ground.SHELTER: ((122, 84, 50), "roof", (206, 160, 106)),
    Ground.HOME: ((122, 84, 50), "roof", (255, 244, 214)),
    Ground.HOT: ((226, 128, 58), "wave", (246, 176, 92)),
    Ground.FOG: ((196, 204, 204), "wave", (218, 224, 226)),
    Ground.CURIO: (_SOIL, "gem", (168, 72, 232)),
    Ground.DULL: (_SOIL, "gem", (128, 124, 128)),
}
_ROLE_COLOURS = ((64, 232, 240), (255, 150, 210), (240, 36, 36))
_BARS = {
    "food": (226, 84, 120),
    "water": (84, 156, 232),
    "energy": (240, 208, 72),
    "temperature": (236, 140, 70),
    "health": (104, 204, 120),
}


def frame_of(me: np.void) -> Frame:
    """Return the frame for a `Creature` record."""
    offsets = np.arange(-_REACH, _REACH + 1)
    cells = np.ix_((me["y"] + offsets) & WRAP, (me["x"] + offsets) & WRAP)
    in_sight = me["seen_at"][cells] == me["tick"] & 0xFFFF
    light = np.where(in_sight, 1 if me["hour"] >= NIGHTFALL else 0, 2)
    tiles = _tiles()[light, me["recalled"][cells]]
    image = Image.new("RGB", (_SIDE, _SIDE + _PANEL), _DARK)
    image.paste(Image.fromarray(tiles.swapaxes(1, 2).reshape(_SIDE, _SIDE, 3)))
    pen = ImageDraw.Draw(image)
    _draw_others(pen, me)
    _draw_creature(pen, me)
    _draw_panel(pen, me)
    return np.array(image)


def _draw_others(pen: ImageDraw.ImageDraw, me: np.void) -> None:
    """Draw the user, rivals and threats. One that is only remembered is a ring."""
    for role, seen in zip(ROLES, me["sightings"], strict=True):
        dx, dy, colour = seen["x"] - me["x"], seen["y"] - me["y"], _ROLE_COLOURS[role]
        if seen["known"] and max(abs(dx), abs(dy)) <= _REACH:
            now = seen["tick"] == me["tick"]
            pen.ellipse(_box(dx, dy, 1), colour if now else None, _DARK if now else colour)


def _draw_creature(pen: ImageDraw.ImageDraw, me: np.void) -> None:
    low = me["last_move"] in (Move.HIDE, Move.PEEK, Move.REST)
    pen.ellipse(_box(0, 0, -1 if low else 1), _INK, _DARK)
    pen.ellipse(_box(0.3 * DX[me["facing"]], 0.3 * DY[me["facing"]], -3), _DARK)


def _draw_panel(pen: ImageDraw.ImageDraw, me: np.void) -> None:
    pen.rectangle((0, _SIDE, _SIDE, _SIDE + _PANEL), (26, 30, 36))
    width = _SIDE // len(_BARS)
    for place, (name, colour) in enumerate(_BARS.items()):
        left, top = place * width + 6, _SIDE + 21
        pen.text((left, _SIDE + 5), name, _INK, _font())
        pen.rectangle((left, top, left + width - 12, top + 5), (58, 64, 72))
        pen.rectangle((left, top, left + round((width - 12) * me[name]), top + 5), colour)
    mode = Mode(me["steer"] if me["tick"] < me["steer_until"] else me["heard"])
    pen.text(
        (6, 4), f"tick {me['tick']}, {'night' if me['hour'] >= NIGHTFALL else 'day'}", _INK, _font()
    )
    if mode:
        pen.text((_SIDE - 6, 4), mode.name.lower(), _ROLE_COLOURS[0], _font(), "ra")


def _box(dx: float, dy: float, grown: int) -> tuple[int, int, int, int]:
    left, top = round((_REACH + dx) * _CELL), round((_REACH + dy) * _CELL)
    return left - grown, top - grown, left + _CELL - 1 + grown, top + _CELL - 1 + grown


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(11)


@cache
def _tiles() -> Frame:
    """Return the tiles, by light (day, night, memory), ground, row and column."""
    down, across = np.mgrid[:_CELL, :_CELL] - (_CELL - 1) / 2
    shapes = {
        "": np.zeros((_CELL, _CELL), bool),
        "block": np.maximum(abs(down + 0.5), abs(across + 0.5)) <= 3,
        "wave": (abs(down - np.sin(across)) < 0.7) & (abs(across) < 3),
        "dot": np.hypot(down, across) < 3,
        "ball": np.hypot(down, across) < 4.1,
        "roof": (abs(across) < down + 4.5) & (down < 4) & (abs(across) < 4),
        "gem": abs(down) + abs(across) < 5,
    }
    looks = (_LOOKS[ground] for ground in Ground)
    day = np.array([np.where(shapes[shape][..., None], ink, back) for back, shape, ink in looks])
    lit = np.array([day, day * (0.62, 0.68, 0.9), day * 0.34 + np.multiply(_DARK, 0.66)])
    lit[:, Ground.UNKNOWN] = _DARK
    return lit.astype(np.uint8)
