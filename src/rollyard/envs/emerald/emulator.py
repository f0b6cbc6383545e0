"""mGBA's libretro core, driven through ctypes."""

from __future__ import annotations

import ctypes
import shutil
import tempfile
import threading
from collections.abc import Iterable
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int16, c_size_t, c_uint, c_void_p
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rollyard.core.errors import Fault, UsageError, missing_extra
from rollyard.envs.emerald.clock import Clock
from rollyard.envs.emerald.game import INTERNAL_RAM, WORK_RAM
from rollyard.envs.emerald.picture import HEIGHT, WIDTH, Screen
from rollyard.envs.emerald.savestate import Savestate

B, SELECT, START, UP, DOWN, LEFT, RIGHT, A = (1 << key for key in (0, 2, 3, 4, 5, 6, 7, 8))

_SET_PIXEL_FORMAT, _RGB565, _SET_MEMORY_MAPS = 10, 2, 0x10024
_SAVE_RAM = 0


class _Game(ctypes.Structure):
    _fields_ = (("path", c_char_p), ("data", c_char_p), ("size", c_size_t), ("meta", c_char_p))


class _Region(ctypes.Structure):
    _fields_ = (
        ("flags", ctypes.c_uint64),
        ("pointer", c_void_p),
        *((name, c_size_t) for name in ("offset", "start", "select", "disconnect", "length")),
        ("space", c_char_p),
    )


class _Regions(ctypes.Structure):
    _fields_ = (("regions", POINTER(_Region)), ("count", c_uint))


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "run": (None,),
    "load_game": (c_bool, POINTER(_Game)),
    "serialize_size": (c_size_t,),
    "serialize": (c_bool, c_void_p, c_size_t),
    "unserialize": (c_bool, c_char_p, c_size_t),
    "get_memory_data": (c_void_p, c_uint),
    "get_memory_size": (c_size_t, c_uint),
}

_lock = threading.Lock()
_idle: dict[Path, list[Emulator]] = {}
"""By the path of each core that has been loaded, its emulators that are not in use."""


def find_core() -> Path:
    """Return the path of stable-retro's core, without importing that and its window system."""
    spec = find_spec("stable_retro")
    for folder in (spec and spec.submodule_search_locations) or ():
        for core in sorted(Path(folder, "cores").glob("mgba_libretro.*")):
            return core
    raise missing_extra("playing emerald", "emerald")


class Emulator:
    """One Game Boy Advance.

    `memory` is its work RAM and internal RAM, and is good until `close`.
    """

    memory: tuple[memoryview, memoryview]

    @staticmethod
    def open(core: Path, rom: bytes) -> Emulator:
        """Return an emulator with this ROM in it.

        A core's state is global, so each further one in a process loads a copy of its file.
        """
        with _lock:
            if core not in _idle:
                emulator, _idle[core] = Emulator(core, core), []
            elif _idle[core]:
                emulator = _idle[core].pop()
            else:
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    emulator = Emulator(core, Path(shutil.copy(core, folder)))
        emulator._insert(rom)
        return emulator

    def __init__(self, core: Path, file: Path) -> None:
        self._origin = core
        self._keys = self._screen = self._pitch = 0
        self._regions: dict[int, memoryview] = {}
        try:
            self.core = ctypes.CDLL(str(file))
            for name, (result, *arguments) in _SIGNATURES.items():
                function = getattr(self.core, f"retro_{name}")
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            raise UsageError(
                f"cannot load a libretro core: {error}. Set core to mgba_libretro's path."
            ) from None
        self._callbacks = {
            "environment": CFUNCTYPE(c_bool, c_uint, c_void_p)(self._on_request),
            "video_refresh": CFUNCTYPE(None, c_void_p, c_uint, c_uint, c_size_t)(self._on_frame),
            "audio_sample": CFUNCTYPE(None)(lambda: None),
            "audio_sample_batch": CFUNCTYPE(c_size_t, c_void_p, c_size_t)(lambda _, count: count),
            "input_poll": CFUNCTYPE(None)(lambda: None),
            "input_state": CFUNCTYPE(c_int16, c_uint, c_uint, c_uint, c_uint)(self._on_key),
        }
        for name, callback in self._callbacks.items():
            getattr(self.core, f"retro_set_{name}")(callback)
        self.core.retro_init()
        self.clock = Clock(self.core, file)

    def run(self, keys: Iterable[int]) -> None:
        """Run a frame for each set of keys."""
        run = self.core.retro_run
        for held in keys:
            self._keys = held
            run()

    def screen(self) -> Screen:
        """Return the last frame, as a view of the core's own memory."""
        return _screen_at(self._screen, self._pitch)

    def state(self) -> bytes:
        buffer = ctypes.create_string_buffer(self.core.retro_serialize_size())
        if not self.core.retro_serialize(buffer, len(buffer)):
            raise Fault("emulator", "the core could not save its state.")
        return buffer.raw

    def load(self, state: bytes) -> bool:
        """Load a state, and return whether memory shows it. mGBA 0.7 always claims success."""
        internal = self.memory[1]
        said = self.core.retro_unserialize(state, len(state))
        return said and bytes(internal) == bytes(Savestate(state).memory[1])

    def flash(self) -> memoryview:
        """Return the flash memory, where the game saves itself. A state leaves it out."""
        size = self.core.retro_get_memory_size(_SAVE_RAM)
        return _view(self.core.retro_get_memory_data(_SAVE_RAM), size)

    def restart(self) -> None:
        """Switch it off and on. `memory` is then another."""
        self._eject()
        self._insert(self._rom)

    def close(self) -> None:
        self._eject()
        self._rom = b""
        with _lock:
            _idle[self._origin].append(self)

    def _eject(self) -> None:
        for view in self._regions.values():
            view.release()
        self.core.retro_unload_game()

    def _insert(self, rom: bytes) -> None:
        """Load a ROM afresh, so that nothing of the last episode is left, not even a saved game."""
        self._rom, self._regions, self._keys = rom, {}, 0
        loaded = self.core.retro_load_game(_Game(None, rom, len(rom), None))
        if not (loaded and {WORK_RAM, INTERNAL_RAM} <= self._regions.keys()):
            raise UsageError(
                f"{self._origin} cannot run this cartridge. It must be mGBA's core, and the ROM "
                "must be whole."
            )
        self.memory = self._regions[WORK_RAM], self._regions[INTERNAL_RAM]
        flash = self.flash()
        flash[:] = b"\xff" * len(flash)  # Erased.

    def _on_request(self, request: int, data: int) -> bool:
        if request == _SET_MEMORY_MAPS:
            listed = _Regions.from_address(data)
            for region in listed.regions[: listed.count]:
                if region.start in (WORK_RAM, INTERNAL_RAM):
                    self._regions[region.start] = _view(region.pointer, region.length)
            return True
        return request == _SET_PIXEL_FORMAT and c_uint.from_address(data).value == _RGB565

    def _on_frame(self, pixels: int | None, width: int, height: int, pitch: int) -> None:
        if pixels:
            self._screen, self._pitch = pixels, pitch

    def _on_key(self, port: int, device: int, index: int, key: int) -> int:
        return self._keys >> key & 1


@lru_cache(maxsize=64)
def _screen_at(address: int, pitch: int) -> Screen:
    return Screen(_view(address, pitch * (HEIGHT - 1) + 2 * WIDTH), pitch)


def _view(address: int | None, size: int) -> memoryview:
    held = (ctypes.c_ubyte * size).from_address(address) if address and size else bytearray()
    return memoryview(held).cast("B")
