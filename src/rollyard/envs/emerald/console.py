"""A console with a game under way: what is on its screen and in its memory, and its snapshots."""

import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from rollyard.core.errors import UsageError
from rollyard.envs.emerald.assets import CARTRIDGE, ROM, Assets
from rollyard.envs.emerald.emulator import Emulator
from rollyard.envs.emerald.game import Game, read_game
from rollyard.envs.emerald.picture import PngEncoder
from rollyard.envs.emerald.savestate import SIZE, Savestate, version_of

_BOOT_FRAMES = 20


class ConsoleSnapshot(BaseModel):
    """`game` is kept too, as memory alone cannot tell it while the save blocks are moving."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    state: bytes
    flash: bytes
    png: bytes
    game: Game


class Console:
    """An emulator with a scenario loaded, and the game's state and picture after each input."""

    png: bytes

    def __init__(self, core: Path, assets: Assets) -> None:
        booted = _booted(core)
        state = assets.state or booted
        self.emulator = Emulator.open(core, assets.rom.read_bytes())
        self.emulator.clock.time.value = state.clock
        if not self.emulator.load(state.for_core(version_of(booted.raw))):
            self.emulator.close()
            raise UsageError(
                f"mGBA refused the savestate. Check that {ROM} is the whole ROM that it was saved "
                "with, or set core to the mgba_libretro of the version that saved it."
            )
        self.game = read_game(*self.emulator.memory)
        self._encoder = PngEncoder()

    def play(self, keys: Sequence[int]) -> None:
        """Run a frame for each set of keys, and then read the game and the screen."""
        self.emulator.run(keys)
        self.game = read_game(*self.emulator.memory, self.game)
        self.png = self._encoder.png(self.emulator.screen())

    def snapshot(self) -> ConsoleSnapshot:
        state, flash = self.emulator.state(), bytes(self.emulator.flash())
        return ConsoleSnapshot(
            state=zlib.compress(state, 1),
            flash=zlib.compress(flash, 1),
            png=self.png,
            game=self.game,
        )

    def restore(self, snapshot: ConsoleSnapshot) -> None:
        """Load a snapshot. A bad one raises `ValueError` or `zlib.error`, and changes nothing."""
        state, saved = zlib.decompress(snapshot.state), zlib.decompress(snapshot.flash)
        here = self.emulator.state(), bytes(self.emulator.flash())
        if len(state) < SIZE or not self._load(state, saved):
            self._load(*here)
            raise ValueError("the core refused it")
        self.game, self.png = snapshot.game, snapshot.png

    def _load(self, state: bytes, saved: bytes) -> bool:
        # After a load, mGBA 0.7 draws only the lines that it thinks have changed, and misses some.
        self.emulator.restart()
        loaded = self.emulator.load(state)
        flash = self.emulator.flash()
        flash[:] = saved[: len(flash)].ljust(len(flash), b"\xff")
        return loaded


@cache
def _booted(core: Path) -> Savestate:
    """Return the start of the practice course, which also shows the core's savestate version."""
    emulator = Emulator.open(core, CARTRIDGE.read_bytes())
    emulator.run([0] * _BOOT_FRAMES)
    state = Savestate(emulator.state()[:SIZE])
    emulator.close()
    return state
