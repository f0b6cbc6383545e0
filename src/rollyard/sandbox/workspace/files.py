"""A workspace's own files: those of its overlay's upper layer, as values that can be stored."""

import base64
import hashlib
import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias

_OPAQUE = "user.overlay.opaque"
_DEEPEST = 100
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Entry(NamedTuple):
    """A file, folder or link. `mode` has its kind; a device stands for a file that was removed.

    `data` is a file's content or a link's target. For a folder it is not empty if the folder hides
    the one of the same name in the image.
    """

    mode: int
    mtime_ns: int
    data: bytes = b""


Files: TypeAlias = dict[str, Entry]
"""By path from the root, with no slash before it."""
Changes: TypeAlias = dict[str, Entry | None]


class TooLarge(Exception):
    """The changes are more than may be kept, or cannot all be read."""


class UpperLayers:
    """Reads the upper layers from outside, and finds what has changed since it last looked.

    The workspace may be changing them meanwhile, so no link is ever followed.
    """

    def __init__(self, folders: Mapping[str, str]) -> None:
        """`folders` has each layer's folder, by where it is mounted."""
        self._folders = folders
        self._stamps: dict[str, tuple[int, ...]] = {}

    def write(self, files: Files) -> None:
        """Fill the layers, before they are mounted."""
        folders = {""}
        for path, entry in sorted(files.items()):
            parent, _, name = path.rpartition("/")
            if parent not in folders or name in ("", ".", ".."):
                raise ValueError(f"'{path}' lies in no folder")
            place = self._place(path)
            if stat.S_ISDIR(entry.mode):
                folders.add(path)
                Path(place).mkdir(exist_ok=True)
                if entry.data:
                    os.setxattr(place, _OPAQUE, b"y")
            elif stat.S_ISLNK(entry.mode):
                Path(place).symlink_to(os.fsdecode(entry.data))
            elif stat.S_ISREG(entry.mode):
                Path(place).write_bytes(entry.data)
            else:
                os.mknod(place, stat.S_IFIFO if stat.S_ISFIFO(entry.mode) else stat.S_IFCHR)
        for path, entry in sorted(files.items(), reverse=True):
            if not stat.S_ISLNK(entry.mode):
                Path(self._place(path)).chmod(stat.S_IMODE(entry.mode))
            os.utime(self._place(path), ns=(entry.mtime_ns,) * 2, follow_symlinks=False)
        self._stamps = {path: _stamp(os.lstat(self._place(path))) for path in files}

    def changes(self, most_bytes: float) -> Changes:
        """Return what has changed since the last call. If that raises, it counts for nothing."""
        changes: Changes = {}
        stamps = {}
        for path, folder, name, facts in self._walk():
            stamps[path] = _stamp(facts)
            if self._stamps.get(path) != stamps[path]:
                most_bytes -= len(path) + (facts.st_size if stat.S_ISREG(facts.st_mode) else 0)
                if most_bytes < 0:
                    raise TooLarge
                try:
                    changes[path] = Entry(
                        facts.st_mode, facts.st_mtime_ns, _data(folder, name, facts)
                    )
                except PermissionError:
                    raise TooLarge from None
                except OSError:  # It has just been removed or replaced.
                    del stamps[path]
        changes |= dict.fromkeys(self._stamps.keys() - stamps.keys())
        self._stamps = stamps
        return changes

    def _place(self, path: str) -> str:
        top, _, rest = path.partition("/")
        return (
            f"{self._folders[top]}/{rest}"
            if top in self._folders
            else f"{self._folders['']}/{path}"
        )

    def _walk(self) -> Iterator[tuple[str, int, str, os.stat_result]]:
        for mount, folder in self._folders.items():
            with opened(folder, None) as top:
                if mount:
                    yield mount, top, ".", os.fstat(top)
                yield from (
                    each for each in _under(top, mount, 0) if mount or each[0] not in self._folders
                )


def _under(folder: int, prefix: str, depth: int) -> Iterator[tuple[str, int, str, os.stat_result]]:
    if depth > _DEEPEST:
        raise TooLarge
    for name in os.listdir(folder):
        path = f"{prefix}/{name}" if prefix else name
        try:
            facts = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISDIR(facts.st_mode):
                with opened(name, folder) as inner:
                    yield path, folder, name, facts
                    yield from _under(inner, path, depth + 1)
            elif not stat.S_ISSOCK(facts.st_mode):
                yield path, folder, name, facts
        except PermissionError:
            raise TooLarge from None
        except OSError:  # It has just been removed or replaced.
            continue


@contextmanager
def opened(name: str, folder: int | None, flags: int = _FOLDER) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _data(folder: int, name: str, facts: os.stat_result) -> bytes:
    if stat.S_ISLNK(facts.st_mode):
        return os.fsencode(os.readlink(name, dir_fd=folder))
    if stat.S_ISREG(facts.st_mode):
        with opened(name, folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as file:
            return os.pread(file, facts.st_size, 0)
    if stat.S_ISDIR(facts.st_mode):
        with opened(name, folder) as inner, suppress(OSError):
            return os.getxattr(inner, _OPAQUE)
    return b""


def _stamp(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_mode, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino


def small_file(path: str) -> bytes | None:
    """Return the start of a plain file, or None if there is none. It may not be a link."""
    with (
        suppress(OSError),
        opened(path, None, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as file,
    ):
        return os.pread(file, 2**20, 0)
    return None


def applied(files: Files, changes: Changes) -> Files:
    """Return the files after these changes, less any whose folder is gone."""
    kept: Files = {}
    for path, entry in sorted({**files, **changes}.items()):
        parent = path.rpartition("/")[0]
        if entry and (not parent or (parent in kept and stat.S_ISDIR(kept[parent].mode))):
            kept[path] = entry
    return kept


def packed(changes: Mapping[str, Entry | None]) -> bytes:
    rows = {
        path: entry and (entry.mode, entry.mtime_ns, base64.b64encode(entry.data).decode())
        for path, entry in changes.items()
    }
    return zlib.compress(json.dumps(rows).encode(), 1)


def unpacked(data: bytes) -> Changes:
    """Return what `packed` was given. Raises `ValueError` if it is damaged."""
    try:
        rows = json.loads(zlib.decompress(data)).items()
        return {
            path: row and Entry(int(row[0]), int(row[1]), base64.b64decode(row[2]))
            for path, row in rows
        }
    except (zlib.error, TypeError, LookupError, AttributeError) as error:
        raise ValueError(error) from None


def folder_files(source: Path, target: str) -> Files:
    """Return a folder of this machine as files at `target`. Links stay links."""
    files: Files = {}
    for file in sorted(source.rglob("*")):
        facts, data = file.lstat(), b""
        if file.is_symlink():
            data = os.fsencode(file.readlink())
        elif file.is_file():
            data = file.read_bytes()
        elif not file.is_dir():
            continue
        path = PurePosixPath(target.lstrip("/"), file.relative_to(source))
        files[str(path)] = Entry(facts.st_mode, facts.st_mtime_ns, data)
    return files


def digest_of(folder: Path) -> str:
    """Return a hash of a folder's names and contents, and of which files may be run."""
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        mode = file.lstat().st_mode
        about = str(file.relative_to(folder)), stat.S_IFMT(mode), bool(mode & 0o100)
        digest.update(repr((about, file.is_symlink() and file.readlink())).encode())
        if stat.S_ISREG(mode):
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]
