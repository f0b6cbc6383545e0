"""The screen as a PNG, in a fraction of the time that the frames before it took.

A frame seldom has over 255 colours, so it takes a palette, and a third of the bytes to compress.
It is compressed in strips, each on its own, so that only those that changed are done again,
and those that are alike are done once.
"""

import io
import struct
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollyard.core.pictures import Frame, png_of

WIDTH, HEIGHT = 240, 160
_STRIP, _STRIPS = 16, 10
"""The rows in a strip, and their number."""
_ADLER = 65521


class Screen:
    """Views of rows of RGB565 that start `pitch` bytes apart. Nothing is copied."""

    def __init__(self, rows: memoryview, pitch: int) -> None:
        step, size = _STRIP * pitch, (_STRIP - 1) * pitch + 2 * WIDTH
        self.strips = [rows[at * step :][:size] for at in range(_STRIPS)]
        self.pixels: NDArray[np.uint16] = np.ndarray(
            (_STRIPS, _STRIP, WIDTH), np.uint16, rows, strides=(step, pitch, 2)
        )


def _chunk(kind: bytes, body: bytes) -> bytes:
    return b"%b%b%b%b" % (len(body).to_bytes(4), kind, body, zlib.crc32(kind + body).to_bytes(4))


_START = b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", struct.pack(">2I2B3x", WIDTH, HEIGHT, 8, 3))
_END = _chunk(b"IEND", b"")


class PngEncoder:
    """An incremental PNG encoder. The same pixels always give the same bytes.

    A replay compares them. So a palette is just the colours on the screen, in order.
    """

    def __init__(self) -> None:
        self._png = self._head = b""
        self._seen = [b""] * _STRIPS
        self._numbers = np.zeros(1 << 16, np.uint8)
        """Each colour's place in the palette, from 1; or else 0."""
        self._indices = range(0)
        self._bytes = bytearray(HEIGHT * (1 + WIDTH))
        """Each row starts with 0, for no filter."""
        lines = np.frombuffer(self._bytes, np.uint8).reshape(_STRIPS, _STRIP, 1 + WIDTH)
        self._lines, self._cells = [each.data.cast("B") for each in lines], [*lines[:, :, 1:]]
        self._packer = zlib.compressobj(1, wbits=-13, memLevel=6)
        self._packed, self._sums = [b""] * _STRIPS, [0] * _STRIPS

    def png(self, screen: Screen) -> bytes:
        # `startswith` compares memory in place, where `==` on a view goes byte by byte.
        same = map(bytes.startswith, self._seen, screen.strips)
        if not (strips := [at for at, kept in enumerate(same) if not kept]):
            return self._png
        for at in strips:
            self._seen[at] = screen.strips[at].tobytes()
        pixels = screen.pixels
        drawn = self._indices and self._draw(pixels, strips)
        if drawn or (self._choose_palette(pixels) and self._draw(pixels, range(_STRIPS))):
            self._png = self._joined()
        else:
            self._png = png_of(_rgb(pixels.reshape(HEIGHT, WIDTH)))
        return self._png

    def _choose_palette(self, pixels: NDArray[np.uint16]) -> bool:
        """Make a palette of the screen's colours, and return whether they fit in one."""
        # Four pixels that repeat those above them, or those before them, add no colour.
        fours, row = pixels.view(np.uint64).ravel(), WIDTH // 4
        rest = fours[row:]
        fresh = rest.compress((rest != fours[:-row]) & (rest != fours[row - 1 : -1]))
        used = np.zeros(1 << 16, np.bool_)
        used.put(np.concatenate((fours[:row], fresh)).view(np.uint16), True)
        colours = used.nonzero()[0]
        self._indices = range(1, len(colours) + 1 if len(colours) < 256 else 0)
        if self._indices:
            self._numbers[:] = 0
            self._numbers[colours] = self._indices
            self._head = _START + _chunk(b"PLTE", bytes(3) + _rgb(colours).tobytes())
        return bool(self._indices)

    def _draw(self, pixels: NDArray[np.uint16], strips: Iterable[int]) -> bool:
        """Compress these strips, and return whether the palette is still exactly right."""
        lines, packed, sums, packer = self._lines, self._packed, self._sums, self._packer
        for at in strips:
            if (twin := self._seen.index(self._seen[at])) < at:
                lines[at][:], packed[at], sums[at] = lines[twin], packed[twin], sums[twin]
                continue
            self._cells[at][...] = numbered = self._numbers.take(pixels[at])
            if 0 in numbered.tobytes():
                return False
            packed[at] = packer.compress(lines[at]) + packer.flush(zlib.Z_FULL_FLUSH)
            sums[at] = zlib.adler32(lines[at], 0)
        return all(map(self._bytes.__contains__, self._indices))

    def _joined(self) -> bytes:
        low, high, size = 1, 0, _STRIP * (1 + WIDTH)
        for each in self._sums:  # The checksum of the whole, from those of its parts.
            low, high = low + (each & 0xFFFF), high + (each >> 16) + low * size
        ending = struct.pack(">2s2H", b"\x03\x00", high % _ADLER, low % _ADLER)
        return self._head + _chunk(b"IDAT", b"".join((b"\x78\x01", *self._packed, ending))) + _END


def decode(png: bytes) -> Frame:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def _rgb(colours: NDArray[np.integer[Any]]) -> Frame:
    """Convert RGB565 to RGB. The console has five bits a channel, so green's sixth is left out."""
    channels = colours[..., None] >> (11, 6, 0) & 31
    return (channels << 3 | channels >> 2).astype(np.uint8)
