"""Finding the user's cartridge image and savestates."""

import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rollyard.core.errors import UsageError
from rollyard.envs.emerald import savestate
from rollyard.envs.emerald.savestate import Savestate
from rollyard.envs.emerald.scenarios import Scenario
from rollyard.util.file_stamp import file_stamp
from rollyard.util.files import expanded

CARTRIDGE = Path(__file__).with_name("cartridge") / "practice.gba"

ROM, ASSETS, SPEEDRUN = "POKEMON_EMERALD_ROM", "POKEMON_EMERALD_ASSETS", "POKEAGENT_SPEEDRUN_ROOT"
_FOLDERS = ("", "Emerald-GBAdvance", "Emerald-GBAdvance/splits", "tests/states")
_ROM_NAMES = ("emerald.gba", "rom.gba")
_SET_ROM = f"Set {ROM} to your own image of Pokémon Emerald (US)"
_SET_ASSETS = f"Set {ASSETS} to the folder that holds it, or {SPEEDRUN} to a checkout that does"


class Assets(NamedTuple):
    """The ROM and the savestate that a scenario needs.

    With no savestate, the cartridge is played from its start.
    """

    rom: Path
    state: Savestate | None


def assets_of(scenario: Scenario) -> Assets:
    """Return a scenario's files, or raise one error that names all that is missing."""
    if scenario.savestate is None:
        return Assets(CARTRIDGE, None)
    folders = _folders(scenario)
    problems, state, rom = [], None, CARTRIDGE
    try:
        file = _find_savestate(scenario.savestate, folders)
        folders.insert(0, file.parent)
        state = _read(file, file_stamp(file))
    except UsageError as error:
        problems.append(str(error))
    if not (state and state.code == savestate.PRACTICE):
        try:
            rom = _checked(_find_rom(folders))
        except UsageError as error:
            problems.append(str(error))
    if problems:
        practice = "The scenario 'practice' needs no files."
        raise UsageError(f"{scenario.id} cannot be played. {' '.join(problems)} {practice}")
    return Assets(rom, state)


def _folders(scenario: Scenario) -> list[Path]:
    """Return the folders to search, in order."""
    roots = [expanded(root) for name in (ASSETS, SPEEDRUN) if (root := os.getenv(name))]
    own = [scenario.folder] if scenario.folder else []
    return own + [root / folder for root in roots for folder in _FOLDERS]


def _find_savestate(name: str, folders: list[Path]) -> Path:
    """Return the path of a savestate, which may be gzipped."""
    given = expanded(name)
    # The public splits each have a folder of their own name.
    places = [folder / inner / given for folder in folders for inner in ("", given.stem)]
    for place in [given] if given.is_absolute() else places:
        for file in (place, Path(f"{place}.gz")):
            if os.path.isfile(file):  # noqa: PTH113  (Path's raises for a folder that is shut.)
                return file
    raise UsageError(f"Its savestate, {name}, was not found. {_SET_ASSETS}.")


@lru_cache(maxsize=16)
def _read(file: Path, stamp: object) -> Savestate:
    """Return a file's savestate. `stamp` serves only as part of the cache key."""
    try:
        return Savestate.read(file)
    except UsageError as error:
        raise UsageError(f"{error} Or set {ASSETS} to another folder.") from None


def _find_rom(folders: list[Path]) -> Path:
    """Return the ROM that the environment variable names, or else the first in the folders."""
    if named := os.getenv(ROM):
        return expanded(named)
    for file in (folder / name for folder in folders for name in _ROM_NAMES):
        if os.path.isfile(file):  # noqa: PTH113
            return file
    raise UsageError(f"There is no ROM. {_SET_ROM}, or put emerald.gba beside the savestates.")


def _checked(rom: Path) -> Path:
    """Return the path if its header is that of Pokémon Emerald (US), and raise otherwise."""
    try:
        with rom.open("rb") as file:
            header = file.read(0xC0)
    except OSError as error:
        raise UsageError(f"Cannot read the ROM {rom}: {error.strerror}. {_SET_ROM}.") from None
    if header[0xB2:0xB3] != b"\x96":
        raise UsageError(f"{rom} is not a Game Boy Advance ROM. {_SET_ROM}, unzipped.")
    if header[0xAC:0xB0] != savestate.EMERALD:
        raise UsageError(f"{rom} is {savestate.other_game(header[0xA0:0xB0])}. {_SET_ROM}.")
    return rom
