"""Reading a file that may be compressed, whatever it is named."""

import io
from typing import IO, cast


class DamagedFile(Exception):
    """A compressed file is corrupt or cut short."""


def decompressed(file: IO[bytes]) -> io.BufferedReader:
    """Return a stream of the file's bytes, decompressed if its content is compressed."""
    return io.BufferedReader(Decompressing(file))


class Decompressing(io.RawIOBase):
    """The raw stream behind `decompressed`. Reading it may raise `DamagedFile`."""

    def __init__(self, file: IO[bytes]) -> None:
        from xopen import xopen

        # xopen would trust a name, and a browser may unpack a download but leave it named `.gz`.
        self._data = xopen(io.BufferedReader(_Nameless(file)), "rb", threads=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            return cast("io.BufferedReader", self._data).readinto1(buffer)
        except Exception as error:
            # Each of xopen's backends has its own classes. Only the system's errors have a number.
            if getattr(error, "errno", None):
                raise
            raise DamagedFile from error


class _Nameless(io.RawIOBase):
    """A file's bytes, without its name."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = cast("io.BufferedReader", file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self._file.readinto1(buffer)
