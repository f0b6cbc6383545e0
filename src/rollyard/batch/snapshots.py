"""Arrays of records as versioned bytes."""

import zlib
from hashlib import sha256
from typing import Any

import numpy as np

from rollyard.batch.records import Array
from rollyard.core.errors import UsageError

MAGIC = b"rollyard worlds\n"


def pack(version: str, *arrays: Array) -> bytes:
    """Return the arrays as compressed bytes, behind a hash of the version and their layout."""
    return _header(version, arrays) + zlib.compress(b"".join(map(np.ndarray.tobytes, arrays)), 1)


def unpack(snapshot: bytes, version: str, *like: Array) -> list[Array]:
    """Return a snapshot's arrays, shaped as `like`. Their engine must still check the values."""
    if not isinstance(snapshot, bytes) or not snapshot.startswith(MAGIC):
        raise UsageError("this is not a snapshot. Pass the bytes that snapshot() returned.")
    header = _header(version, like)
    if not snapshot.startswith(header):
        raise UsageError(
            "this snapshot is of another environment, version, set of options or number of "
            "worlds. Restore it where it was made, or replay the actions."
        )
    sizes = [array.nbytes for array in like]
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(snapshot[len(header) :], sum(sizes) + 1)
    except zlib.error:
        raise damaged() from None
    if len(data) != sum(sizes) or not stream.eof or stream.unused_data:
        raise damaged()
    arrays, start = [], 0
    for array in like:
        # Copied as bytes, as a copy by fields would leave the padding between them undefined.
        arrays.append(np.frombuffer(data, np.uint8, array.nbytes, start).copy().view(array.dtype))
        start += array.nbytes
    return arrays


def within(values: Any, least: int, most: int) -> bool:
    """Return whether all the values lie from `least` to `most`, for an engine's `is_sound`."""
    values = np.asarray(values, np.int64)
    return bool(((least <= values) & (values <= most)).all())


def damaged() -> UsageError:
    return UsageError("this snapshot is damaged. Restore another, or replay the actions.")


def _header(version: str, arrays: tuple[Array, ...]) -> bytes:
    layout = [(array.shape, array.dtype.descr) for array in arrays]
    return MAGIC + sha256(repr((version, layout)).encode()).digest()[:8]
