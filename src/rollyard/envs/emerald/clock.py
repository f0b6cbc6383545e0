"""Stopping the cartridge's real-time clock.

libretro has no way to set it: mGBA asks the C library. So we put a function of our own in the slot
where the core keeps the address of `localtime_r`. No other code in the process is touched, and the
time zone then makes no difference either.
"""

import ctypes
import mmap
import struct
from pathlib import Path
from typing import Any

_LocalTime = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_RELOCATIONS, _SYMBOLS = 4, 11
_SECTION = struct.Struct("<4xI16xQQI20x")
"""Type, offset, size, and the section that it refers to."""


class Clock:
    """The fixed time that a core sees. `stopped` is False unless it is a 64-bit ELF library."""

    def __init__(self, library: ctypes.CDLL, path: Path) -> None:
        self.time = ctypes.c_int64(0)
        """Seconds since 1970."""
        self.stopped = False
        slots, symbols = _linkage(path.read_bytes())
        if b"localtime_r" not in slots:
            return
        libc = ctypes.CDLL(None)
        in_utc = _LocalTime(("gmtime_r", libc))
        self._read = _LocalTime(lambda _, result: in_utc(ctypes.addressof(self.time), result))
        slot = _address(library.retro_run) - symbols[b"retro_run"] + slots[b"localtime_r"]
        # Some builds have their slots made read-only once they are filled.
        page, size = ctypes.c_void_p(slot - slot % mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE)
        if libc.mprotect(page, size, mmap.PROT_READ | mmap.PROT_WRITE) == 0:
            ctypes.c_void_p.from_address(slot).value = _address(self._read)
            self.stopped = True


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _linkage(elf: bytes) -> tuple[dict[bytes, int], dict[bytes, int]]:
    """Return, by name, the slot of each address that the library imports, and each symbol's own."""
    if not elf.startswith(b"\x7fELF\x02\x01"):
        return {}, {}
    first, count = struct.unpack_from("<40xQ12xH", elf)
    sections = [*_SECTION.iter_unpack(elf[first : first + count * _SECTION.size])]
    symbols: list[tuple[bytes, int]] = []
    slots: dict[bytes, int] = {}
    for kind, at, size, link in sections:
        if kind == _SYMBOLS:
            for name, value in struct.iter_unpack("<I4xQ8x", elf[at : at + size]):
                start = sections[link][1] + name
                symbols.append((elf[start : elf.index(0, start)], value))
    for kind, at, size, _ in sections:
        if kind == _RELOCATIONS:
            entries = struct.iter_unpack("<Q4xI8x", elf[at : at + size])
            slots |= {symbols[symbol][0]: slot for slot, symbol in entries if symbol}
    return slots, dict(symbols)
