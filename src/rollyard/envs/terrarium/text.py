"""The creature's state in words. All of it comes from a `Creature`, and none from its world."""

from functools import lru_cache

import numpy as np

from rollyard.envs.terrarium.engine.rules import (
    DAY,
    FAR,
    NIGHTFALL,
    ROLES,
    TOO_COLD,
    TOO_HOT,
    Ground,
    Intent,
    Mode,
    Role,
    names,
)
from rollyard.envs.terrarium.engine.state import SPAN, WRAP

_MODES = {
    Mode.APPROACH_USER: ("come to the user", "come here"),
    Mode.AVOID: ("keep away from the user", "give me some space"),
    Mode.PLAY_NEAR: ("play close to the user", "play with me"),
    Mode.SEEK_FOOD: ("find food and eat", "go and eat"),
    Mode.SEEK_WATER: ("find water and drink", "go find a drink"),
    Mode.HIDE: ("hide in cover", "stay out of sight"),
    Mode.REST: ("lie still and rest", "have a rest"),
    Mode.EXPLORE: ("see new ground", "go exploring"),
    Mode.RETURN_HOME: ("go back home", "go home"),
}
MEANINGS = "\n".join(f"{mode.name.lower()}: {what}" for mode, (what, _) in _MODES.items())
PHRASES = {mode: words for mode, (_, words) in _MODES.items()}
"""What the user says for each."""

INTENT_NOTES = {
    Intent.SURVIVE: "leave the choice to the teacher",
    Intent.FOLLOW_DIRECTIVE: "the same, heeding the directive",
    Intent.SEEK: "food or water, whichever is nearer",
    Intent.REST_NEAR: "by the user",
    Intent.INSPECT: "a curio",
    Intent.WAIT_WATCH: "see all round",
    Intent.LOOK_FORWARD: "see further in the dark",
    Intent.LOOK_TOWARD: "the nearest other",
    Intent.PEEK: "see all round, staying low",
    Intent.SEEK_MEMORY: "go back to the oldest place remembered",
    Intent.IGNORE_USER: "turn your back",
}

_SIGNS = "?#~f%A^*:.FH#,,"
_OTHER_SIGNS = b"URT"
LEGEND = (
    "On the map, north is up: @ you, U user, R rival, T threat, ? unknown, . open, # rock, "
    "~ water, f food, F rich food, % cover, A shelter, H home, ^ hot, : fog, * curio, "
    "and a comma for a bush or a curio that is spent."
)
_REACH = 5
_SIDE = 2 * _REACH + 1
_AROUND = (np.arange(SPAN)[:, None] + np.arange(-_REACH, _REACH + 2)) & WRAP
_TABLE = _SIGNS.encode().ljust(256)
_KINDS = [(kind, names(Ground)[kind]) for kind in range(Ground.WATER, Ground.FOG)]
_ROLES, _ROLE_OF = names(Role), ROLES.tolist()
_WAYS, _GROUNDS = ("north", "east", "south", "west"), names(Ground)


def state(me: np.void, said: str) -> str:
    """Return an observation's text. `said` is what the user was heard to ask, if anything."""
    tick, hour, x, y = int(me["tick"]), int(me["hour"]), int(me["x"]), int(me["y"])
    time = f"night, dawn in {DAY - hour}" if hour >= NIGHTFALL else f"night in {NIGHTFALL - hour}"
    heat = float(me["temperature"])
    feeling = " (too cold)" if heat < TOO_COLD else " (too hot)" if heat > TOO_HOT else ""
    underfoot = _GROUNDS[me["recalled"].item(y & WRAP, x & WRAP)]
    lines = [
        f"Tick {tick}, {time}. You face {_WAYS[int(me['facing'])]}, on {underfoot} ground.",
        f"Food {float(me['food']):.2f}, water {float(me['water']):.2f}, "
        f"energy {float(me['energy']):.2f}, temperature {heat:.2f}{feeling}, "
        f"health {float(me['health']):.2f}.",
        f"Nearest: {'; '.join(_bearings(me, x, y))}.",
    ]
    for name, (east, south) in zip(("water", "food"), me["smell"].tolist(), strict=True):
        if east or south:
            way = (1 if east > 0 else 3) if abs(east) > abs(south) else (2 if south > 0 else 0)
            lines.append(f"You smell {name} to the {_WAYS[way]}.")
    if said:
        lines.append(f'The user says: "{said}"')
    if tick < int(me["steer_until"]):
        lines.append(f"Your directive: {Mode(me['steer']).name.lower()}.")
    return "\n".join([*lines, _map(me, x, y, tick)])


def _bearings(me: np.void, x: int, y: int) -> list[str]:
    spots = me["nearest"].tolist()
    found = [f"{name} {_way(*spots[kind][:2])}" for kind, name in _KINDS if spots[kind][2] < FAR]
    found.append(f"home {_way(int(me['home_x']) - x, int(me['home_y']) - y)}")
    for name, (dx, dy, distance, age, alert) in zip(
        _ROLES, me["nearest_other"].tolist(), strict=True
    ):
        if distance < FAR:
            note = f" (seen {age} ago)" if age else " (chasing you)" if alert else ""
            found.append(f"{name} {_way(dx, dy)}{note}")
    return found


@lru_cache(4096)
def _way(dx: int, dy: int) -> str:
    across = f"{dx}E" if dx > 0 else f"{-dx}W" if dx else ""
    along = f"{dy}S" if dy > 0 else f"{-dy}N" if dy else ""
    return f"{across} {along}".strip() or "here"


def _map(me: np.void, x: int, y: int, tick: int) -> str:
    # One column too many, which becomes the line ends.
    cells = me["recalled"].take(_AROUND[y & WRAP, :-1], 0).take(_AROUND[x & WRAP], 1)
    signs = bytearray(cells.tobytes().translate(_TABLE))
    signs[_SIDE :: _SIDE + 1] = b"\n" * _SIDE
    for role, (at_x, at_y, when, known, _) in zip(_ROLE_OF, me["sightings"].tolist(), strict=True):
        if known and when == tick and max(abs(at_x - x), abs(at_y - y)) <= _REACH:
            signs[(at_y - y + _REACH) * (_SIDE + 1) + at_x - x + _REACH] = _OTHER_SIGNS[role]
    signs[_REACH * (_SIDE + 2)] = ord("@")
    return signs[:-1].decode()
