"""Paths as people type them, and files that are replaced whole."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFT = ".draft"


def expanded(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. One that names no user stays, where `Path` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path, *, unnamed: bool = False) -> Iterator[Path]:
    """Give a draft to write. A reader finds the old file or that, whenever the writer dies.

    An `unnamed` draft dies with its writer, where the system has such files. Any other that a
    dead writer left is removed by the next.
    """
    draft = path.with_name(f".{path.name}.{os.getpid()}{DRAFT}")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_dead_drafts(path)
    handle = _unnamed_file(path.parent) if unnamed else None
    written = draft if handle is None else Path(f"/proc/self/fd/{handle}")
    try:
        yield written
        with written.open("r+b") as file:
            os.fsync(file.fileno())
        if handle is not None:
            # Python follows the link only if it is given a handle, which the path then overrides.
            os.link(written, draft, src_dir_fd=handle, follow_symlinks=True)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
        if handle is not None:
            os.close(handle)


def _unnamed_file(folder: Path) -> int | None:
    with suppress(AttributeError, OSError):
        if Path("/proc/self/fd").is_dir():
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _remove_dead_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*{DRAFT}"):
        import psutil

        writer = draft.name.removeprefix(f".{path.name}.").removesuffix(DRAFT)
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            with suppress(OSError):
                draft.unlink()


def replace_text(path: Path, text: str) -> None:
    """Write a text file atomically."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
