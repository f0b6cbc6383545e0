"""The game's state, read from the memory of Emerald's US version."""

import struct
from functools import lru_cache
from itertools import permutations
from typing import Literal, NamedTuple

from rollyard.envs.emerald import names

Mode = Literal["title", "overworld", "dialog", "menu", "battle", "loading", "other"]

WORK_RAM, INTERNAL_RAM = 0x02000000, 0x03000000
FLAG_COUNT, FIRST_VARIABLE, VARIABLE_COUNT = 0x960, 0x4000, 256
BADGES = ("Stone", "Knuckle", "Dynamo", "Heat", "Balance", "Feather", "Mind", "Rain")

# In internal RAM.
_SCRIPT_STATUS, _SCRIPT_OVER = 0x0E38, 2
_CALLBACKS, _IN_BATTLE = 0x22C4, 0x26F9
_BLOCK_POINTERS = 0x5D8C
_TASKS = slice(0x5E00, 0x5E00 + 16 * 40)
# In work RAM.
_MESSAGE = slice(0x21FC4, 0x21FC4 + 1000)
_PARTY_COUNT, _PARTY, _FOES, _MEMBER = 0x244E9, 0x244EC, 0x24744, 100
_OBJECT_EVENTS, _OBJECT_EVENT_SIZE, _PLAYER_OBJECT_ID = 0x37350, 0x24, 0x37595
# In the save blocks.
_BLOCK_1_SIZE, _BLOCK_2_SIZE = 0x3D88, 0xF2C
_BLOCK_1 = struct.Struct("<hhBB44xH1116xI204x744s2600x300s512s")
"""x, y, map group, map number, layout, money at 0x490, bag at 0x560, flags at 0x1270, variables."""
_BLOCK_2 = struct.Struct("<8s6xHBB154xI")
"""Name, hours, minutes, seconds, and the key at 0xAC."""
_BADGE_BYTE, _BADGE_BIT = divmod(0x867, 8)
# Functions in the cartridge, by which we know what the game is doing.
_OVERWORLD, _BAG, _PARTY_MENU = 0x08085E5D, 0x081AAD5D, 0x081B01B1
_ACTIVE_START_MENU = struct.pack("<IB", 0x0809FA35, 1)

_FACINGS = {1: "down", 2: "up", 3: "left", 4: "right"}
_ORDERS = [*permutations(("growth", "attacks", "effort", "origin"))]
_BAD_EGG, _EGG = 1, 4


class Member(NamedTuple):
    """One Pokémon of a party."""

    species: str
    level: int
    hp: int
    max_hp: int
    moves: tuple[str, ...]


class Save(NamedTuple):
    """What the save blocks hold."""

    name: str
    map_id: tuple[int, int]
    location: str
    position: tuple[int, int]
    badges: int
    """A bit for each."""
    money: int
    inventory: tuple[tuple[str, int], ...]
    flags: bytes
    variables: bytes
    seconds: int

    def flag(self, number: int) -> bool:
        return bool(self.flags[number // 8] >> number % 8 & 1)

    def variable(self, number: int) -> int:
        return struct.unpack_from("<H", self.variables, 2 * (number - FIRST_VARIABLE))[0]


class Game(NamedTuple):
    """The game's state at one frame.

    `save` is None before a new game. `message` is the last that was shown outside a battle.
    """

    mode: Mode
    save: Save | None
    facing: str | None
    party: tuple[Member, ...]
    foes: tuple[Member, ...]
    message: str


def read_game(work: memoryview, internal: memoryview, before: Game | None = None) -> Game:
    """Return the game's state, from its work RAM and internal RAM.

    Between maps the game moves its save blocks, which takes more than a frame.

    It has no frame callback meanwhile, and whenever it has none, the save of `before` stands.
    """
    main, _, each_frame = struct.unpack_from("<3I", internal, _CALLBACKS)
    save = before.save if before and not each_frame else _save(work, internal)
    message = _text(bytes(work[_MESSAGE]).partition(b"\xff")[0])
    if save is None:
        return Game("title", None, None, (), (), message)
    mode = _mode(internal, main) if each_frame else "loading"
    player = _OBJECT_EVENTS + _OBJECT_EVENT_SIZE * (work[_PLAYER_OBJECT_ID] % 16)
    party = _party(bytes(work[_PARTY : _PARTY + _MEMBER * min(work[_PARTY_COUNT], 6)]))
    foes: tuple[Member, ...] = ()
    if internal[_IN_BATTLE] & 2:
        mode, foes = "battle", _party(bytes(work[_FOES : _FOES + _MEMBER * 6]))
    return Game(mode, save, _FACINGS.get(work[player + 0x18] & 0xF), party, foes, message)


def _mode(internal: memoryview, main: int) -> Mode:
    if main != _OVERWORLD:
        return "menu" if main in (_BAG, _PARTY_MENU) else "other"
    if _ACTIVE_START_MENU in bytes(internal[_TASKS]):
        return "menu"
    return "overworld" if internal[_SCRIPT_STATUS] == _SCRIPT_OVER else "dialog"


def _save(work: memoryview, internal: memoryview) -> Save | None:
    one, two = struct.unpack_from("<2I", internal, _BLOCK_POINTERS)
    one, two = one - WORK_RAM, two - WORK_RAM
    if not (0 <= one <= len(work) - _BLOCK_1_SIZE and 0 <= two <= len(work) - _BLOCK_2_SIZE):
        return None
    x, y, group, number, layout, money, bag, flags, variables = _BLOCK_1.unpack_from(work, one)
    if not layout:  # No map has been entered yet.
        return None
    name, hours, minutes, seconds, key = _BLOCK_2.unpack_from(work, two)
    return Save(
        _text(name),
        (group, number),
        names.MAPS.get((group, number)) or f"Map {group}.{number}",
        (x, y),
        (flags[_BADGE_BYTE] | flags[_BADGE_BYTE + 1] << 8) >> _BADGE_BIT & 0xFF,
        money ^ key,
        _inventory(bag, key & 0xFFFF),
        flags,
        variables,
        (hours * 60 + minutes) * 60 + seconds,
    )


# These change seldom, and decoding them would take longer than all the rest.
_text = lru_cache(maxsize=16)(names.decoded)


@lru_cache(maxsize=16)
def _inventory(bag: bytes, key: int) -> tuple[tuple[str, int], ...]:
    counts: dict[str, int] = {}
    for item, count in struct.iter_unpack("<2H", bag):
        if item:
            name = names.ITEMS.get(item, f"Item {item}")
            counts[name] = counts.get(name, 0) + (count ^ key)
    return tuple(counts.items())


@lru_cache(maxsize=16)
def _party(data: bytes) -> tuple[Member, ...]:
    members = (_member(data[at : at + _MEMBER]) for at in range(0, len(data), _MEMBER))
    return tuple(filter(None, members))


def _member(data: bytes) -> Member | None:
    """Decode one Pokémon, or return None for an empty slot.

    Its inner 48 bytes are four parts, encrypted, in an order that its personality picks.
    """
    personality, trainer, kind, checksum = struct.unpack_from("<2I11xB8xH", data)
    level, hp, max_hp = struct.unpack_from("<BxHH", data, 84)
    words = (word ^ personality ^ trainer for word in struct.unpack_from("<12I", data, 32))
    halves = struct.unpack("<24H", struct.pack("<12I", *words))
    if sum(halves) & 0xFFFF != checksum:
        # A frame can end while the game has it decrypted in place.
        halves = struct.unpack_from("<24H", data, 32)
    if kind & _BAD_EGG or sum(halves) & 0xFFFF != checksum:
        return Member("Unknown", level, hp, max_hp, ())
    growth, attacks = (6 * _ORDERS[personality % 24].index(part) for part in ("growth", "attacks"))
    if not (species := halves[growth]):
        return None
    if kind & _EGG:
        return Member("Egg", level, hp, max_hp, ())
    moves = (
        names.MOVES.get(move, f"Move {move}") for move in halves[attacks : attacks + 4] if move
    )
    return Member(names.SPECIES.get(species, f"Species {species}"), level, hp, max_hp, (*moves,))
