"""Reading a user's text file, however it was saved, and mending strings that UTF-8 cannot hold."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from rollyard.util.compression import DamagedFile, Decompressing
from rollyard.util.errors import UsageError

LONGEST_TEXT = 512 << 20
"""The most characters that are held at once: a line, or a file that is read whole."""
FREELY_UNPACKED, MOST_GROWTH = 128 << 20, 100
"""Past the first of these, in bytes, a gzip file may grow only by the second, as a factor."""


def read_text(path: Path) -> str:
    """Return the text of a file, as `read_lines` reads it."""
    return joined(path, read_lines(path))


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 or UTF-16 file, gzipped or not, less BOM and carriage returns."""
    import webencodings

    number = 1
    try:
        with path.open("rb") as file:
            data = io.BufferedReader(_Limited(file, path))
            _, encoding = webencodings.decode(data.peek(3)[:3], "utf-8")
            with io.TextIOWrapper(data, encoding.codec_info.name) as text:
                line = text.readline(LONGEST_TEXT + 2).removeprefix("\ufeff")
                while line:
                    if len(line) > LONGEST_TEXT:
                        raise _too_long(f"{path}, line {number}")
                    yield line
                    number += 1
                    line = text.readline(LONGEST_TEXT + 1)
    except FileNotFoundError:
        raise UsageError(f"there is no file {path}. Check the path.") from None
    except DamagedFile:
        raise UsageError(f"{path} is a damaged gzip file. Fetch or compress it again.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        # The bytes that it names start within the line that was being read.
        number += error.object.count(b"\n", 0, error.start)
        raise UsageError(f"{path}, line {number}: this is not UTF-8. Save it as UTF-8.") from None


def joined(path: Path, lines: Iterable[str]) -> str:
    """Return lines of a file as one text, unless it is too long to hold."""
    held, size = [], 0
    for line in lines:
        if (size := size + len(line)) > LONGEST_TEXT:
            raise _too_long(str(path))
        held.append(line)
    return "".join(held)


def encodable(text: str) -> str:
    """Return the text with any lone surrogate replaced, as one cannot be sent or stored."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _too_long(place: str) -> UsageError:
    return UsageError(
        f"{place} is longer than {LONGEST_TEXT >> 20} MiB, the limit for text that is read at once."
        " Check that it is the right file. If it holds rows, save them as JSONL, one to a line."
    )


class _Limited(Decompressing):
    """A file's decompressed bytes, refused once they have grown more than real data does."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        super().__init__(file)
        self._path = path
        self._packed = file if file.seekable() else None
        self._size = 0

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = super().readinto(buffer)
        self._size += count
        if (
            self._size > FREELY_UNPACKED
            and self._packed
            and self._size > MOST_GROWTH * self._packed.tell()
        ):
            raise UsageError(
                f"{self._path} unpacks to over {FREELY_UNPACKED >> 20} MiB and {MOST_GROWTH} times"
                " its size, the limit for a gzip file. If it is the right file, unpack it first."
            )
        return count
