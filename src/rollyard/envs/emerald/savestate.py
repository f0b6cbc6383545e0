"""mGBA's savestates: raw, gzipped, or inside the PNG that the desktop program writes."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rollyard.core.errors import UsageError

SIZE = 0x61000
EMERALD, PRACTICE = b"BPEE", b"ZRYE"
"""Game codes."""

_MAGIC = 0x01000000
_LARGEST_FILE = 16 << 20
_PNG = b"\x89PNG\r\n\x1a\n"
_CODE, _CLOCK = slice(0x1C, 0x20), slice(0x2B0, 0x2B7)
_INTERNAL, _WORK = slice(0x19000, 0x21000), slice(0x21000, SIZE)
_OLD_VIDEO_EVENT, _VIDEO_EVENT = slice(0x1E0, 0x1E4), slice(0x1F4, 0x1F8)
_SOUND_QUEUES, _FETCHED = slice(0x1D8, 0x1DC), slice(0x2F8, 0x300)
_VIDEO_MOVED = 7
"""The version that moved the time of the next video event, and changed the sound queues."""


@dataclass(frozen=True, slots=True)
class Savestate:
    """mGBA's raw state, with the screenshot that came with it, if any."""

    raw: bytes
    screenshot: bytes | None = None

    @staticmethod
    def read(path: Path) -> Savestate:
        """Read a state of Emerald's US version, or of the practice course."""
        try:
            with path.open("rb") as file:
                data = file.read(_LARGEST_FILE)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}. Name a savestate.") from None
        try:
            if data.startswith(b"\x1f\x8b"):
                data = zlib.decompressobj(wbits=31).decompress(data, _LARGEST_FILE)
            state = _unwrapped(data) if data.startswith(_PNG) else Savestate(data[:SIZE])
        except zlib.error:
            raise UsageError(f"{path} is damaged, and cannot be unpacked. Copy it again.") from None
        if len(state.raw) < 4 or not 0 <= version_of(state.raw) < 256:
            raise UsageError(
                f"{path} is not a Game Boy Advance savestate of mGBA's, or is cut off. Save a "
                "state in mGBA; a .sav file will not do."
            )
        if len(state.raw) < SIZE:
            held = f"it holds {len(state.raw):,} of a savestate's {SIZE:,} bytes"
            raise UsageError(f"{path} is cut off: {held}. Copy it again.")
        if state.code not in (EMERALD, PRACTICE):
            raise UsageError(f"{path} is a savestate of {other_game(state.raw[0x10:0x20])}.")
        return state

    @property
    def code(self) -> bytes:
        return self.raw[_CODE]

    @property
    def memory(self) -> tuple[memoryview, memoryview]:
        """Work RAM and internal RAM."""
        return memoryview(self.raw)[_WORK], memoryview(self.raw)[_INTERNAL]

    @property
    def clock(self) -> int:
        """The time that the game last read from its clock, or else the start of 2000."""
        digits = self.raw[_CLOCK].hex()
        try:
            read = datetime.strptime(f"20{digits[:6]} {digits[8:]}", "%Y%m%d %H%M%S")
        except ValueError:
            read = datetime(2000, 1, 1)
        return int(read.replace(tzinfo=UTC).timestamp())

    def for_core(self, version: int) -> bytes:
        """Return the state as a core of that version takes it. A core rejects a newer one."""
        if version >= (own := version_of(self.raw)):
            return self.raw
        older = bytearray(self.raw)
        struct.pack_into("<I", older, 0, _MAGIC + version)
        # Without these, it fetches its next instructions again, which may be its own BIOS's.
        older[_FETCHED] = bytes(8)
        if version < _VIDEO_MOVED <= own:
            older[_OLD_VIDEO_EVENT], older[_SOUND_QUEUES] = older[_VIDEO_EVENT], bytes(4)
        return bytes(older)


def version_of(raw: bytes) -> int:
    return int.from_bytes(raw[:4], "little") - _MAGIC


def other_game(header: bytes) -> str:
    """Return words for an error: which game a header names, and which is wanted."""
    title, code = (
        ascii(each.rstrip(b"\0").decode("latin-1")) for each in (header[:12], header[12:])
    )
    kind = "Emerald for another region" if header[12:15] == EMERALD[:3] else "another game"
    return f"{kind} (title {title}, code {code}). Only the US version, BPEE, can be read"


def _unwrapped(png: bytes) -> Savestate:
    """Split a PNG into the state, which is a chunk of its own, and the screenshot."""
    raw, picture, at = b"", [_PNG], len(_PNG)
    while at + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, at)
        if kind == b"gbAs":
            raw = zlib.decompressobj().decompress(png[at + 8 : at + 8 + size], SIZE)
        elif kind[:1].isupper():
            picture.append(png[at : at + size + 12])
        at += size + 12
    return Savestate(raw, b"".join(picture))
