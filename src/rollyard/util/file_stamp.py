"""The cache key for anything that is read from a file."""

from pathlib import Path


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when the file is edited or replaced.

    It is None for a file that cannot be reached, which leaves the error to whoever reads it.
    """
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size
