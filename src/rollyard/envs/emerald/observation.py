"""The game's state as an agent is shown it."""

import re
from functools import lru_cache

from rollyard.core.pictures import data_url
from rollyard.core.step import Observation
from rollyard.envs.emerald.game import BADGES, Game, Member, Save
from rollyard.util.json import JsonObject

_PLAYER = ("name", "map_id", "location", "position", "facing", "badges", "money", "game_time")
_NO_GAME = "State: title. No game has begun."
_BADGES_LINE = re.compile(r"^State: .*\nBadges: (.*)\. Money: ", re.MULTILINE)


def observe(game: Game, png: bytes | None, *notes: str) -> Observation:
    """Return the observation of a game, with these notes after its text."""
    player = _player(game.save, game.facing) if game.save else dict.fromkeys(_PLAYER)
    inventory = game.save.inventory if game.save else ()
    data = {
        "player_state": player,
        "party": [{**member._asdict(), "moves": [*member.moves]} for member in game.party],
        "inventory": [{"item": item, "quantity": count} for item, count in inventory],
        "flags": {"game_state": game.mode, "in_battle": game.mode == "battle"},
        "frame_png": data_url(png) if png else None,
    }
    lines = _lines(game, game.save, str(player["game_time"])) if game.save else [_NO_GAME]
    if game.message and game.mode in ("dialog", "title"):
        lines.append(f"Last message: {game.message}")
    return Observation("\n".join((*lines, *notes)), data, (png,) if png else ())


def badges_in(text: str) -> list[str]:
    """Return the names of the badges that an observation's text lists.

    Its data holds only their count, and to add to that would stop stored episodes from replaying.
    """
    found = _BADGES_LINE.search(text)
    return [name for name in found[1].split(", ") if name in BADGES] if found else []


def _player(save: Save, facing: str | None) -> JsonObject:
    minutes, seconds = divmod(save.seconds, 60)
    return {
        "name": save.name,
        "map_id": [*save.map_id],
        "location": save.location,
        "position": {"x": save.position[0], "y": save.position[1]},
        "facing": facing,
        "badges": save.badges.bit_count(),
        "money": save.money,
        "game_time": f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
    }


def _lines(game: Game, save: Save, time: str) -> list[str]:
    x, y = save.position
    return [
        f"State: {game.mode}. {save.name} is in {save.location} at x={x}, y={y}, "
        f"facing {game.facing or 'nowhere'}. Time: {time}.",
        _belongings(save.badges, save.money, game.party, save.inventory),
    ]


@lru_cache(maxsize=16)
def _belongings(
    won: int, money: int, party: tuple[Member, ...], inventory: tuple[tuple[str, int], ...]
) -> str:
    badges = ", ".join(name for bit, name in enumerate(BADGES) if won >> bit & 1)
    bag = ", ".join(f"{item} ×{count}" for item, count in inventory)
    return (
        f"Badges: {badges or 'none'}. Money: {money}.\n"
        f"Party: {'; '.join(map(_described, party)) or 'none'}.\n"
        f"Bag: {bag or 'empty'}."
    )


def _described(member: Member) -> str:
    moves = f" ({', '.join(member.moves)})" if member.moves else ""
    return f"{member.species}, level {member.level}, {member.hp}/{member.max_hp} HP{moves}"
