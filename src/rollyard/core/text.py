"""Text from outside: a user's file, however it was saved, and strings that UTF-8 cannot hold."""

import codecs
import gzip
import zlib
from pathlib import Path

from rollyard.core.errors import UsageError


def read_text(path: Path) -> str:
    """The text of a file in UTF-8 or UTF-16, gzipped or not, without BOM or carriage returns."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except FileNotFoundError:
        raise UsageError(f"there is no file {path}. Check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UsageError(f"{path} is a damaged gzip file. Fetch or compress it again.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encodable(text: str) -> str:
    """A lone surrogate cannot be sent or stored."""
    return text if text.isascii() else text.encode(errors="replace").decode()
