"""Changing a running workspace's files from outside, so that its processes need not end."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rollyard.sandbox.workspace.files import Entry, Files, opened


def change_files(root: str, before: Files, after: Files) -> None:
    """Change the mounted overlay at `root`, so that its own files go from `before` to `after`.

    No link is followed. Raises `OSError` if a file cannot be changed, or a path is not plain.
    """
    changed = {path: entry for path, entry in sorted(after.items()) if before.get(path) != entry}
    for path in sorted(before.keys() - after.keys(), reverse=True):
        with suppress(FileNotFoundError, NotADirectoryError), _beside(root, path) as place:
            _remove(*place)
    for path, entry in changed.items():
        with _beside(root, path) as place:
            _put(*place, before.get(path), entry)
    for path, entry in sorted(after.items(), reverse=True):
        if not stat.S_ISCHR(entry.mode):
            with _beside(root, path) as (folder, name):
                os.utime(name, ns=(entry.mtime_ns,) * 2, dir_fd=folder, follow_symlinks=False)


@contextmanager
def _beside(root: str, path: str) -> Iterator[tuple[int, str]]:
    """Yield the open folder that a path is in, and its name there."""
    *folders, name = parts = path.split("/")
    if {"", ".", ".."} & {*parts}:
        raise OSError(f"'{path}' is not a plain path")
    with ExitStack() as stack:
        folder = stack.enter_context(opened(root, None))
        for each in folders:
            folder = stack.enter_context(opened(each, folder))
        yield folder, name


def _kind(folder: int, name: str) -> int | None:
    with suppress(FileNotFoundError):
        return stat.S_IFMT(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)
    return None


def _remove(folder: int, name: str) -> None:
    if (kind := _kind(folder, name)) == stat.S_IFDIR:
        shutil.rmtree(name, dir_fd=folder)
    elif kind:
        os.unlink(name, dir_fd=folder)


def _put(folder: int, name: str, old: Entry | None, new: Entry) -> None:
    kind, mode = stat.S_IFMT(new.mode), stat.S_IMODE(new.mode)
    was_emptied = kind == stat.S_IFDIR and new.data and not (old and old.data)
    # A file is written in place, as a service may have it open.
    stays = kind == _kind(folder, name) and kind != stat.S_IFLNK and not was_emptied
    if not stays:
        _remove(folder, name)
    if kind == stat.S_IFDIR:
        if not stays:
            os.mkdir(name, dir_fd=folder)
        with opened(name, folder) as made:
            os.fchmod(made, mode)
    elif kind == stat.S_IFREG:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
        with opened(name, folder, flags) as made, open(made, "wb", closefd=False) as file:
            file.write(new.data)
            os.fchmod(made, mode)
    elif kind == stat.S_IFLNK:
        os.symlink(new.data, name, dir_fd=folder)
    elif kind == stat.S_IFIFO and not stays:
        os.mkfifo(name, mode, dir_fd=folder)
