"""The files that a workspace starts with, beyond those of its image."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rollyard.core.errors import UsageError
from rollyard.sandbox.workspace.files import Entry, Files, folder_files
from rollyard.sandbox.workspace.rootfs import RootFs
from rollyard.util.files import expanded

TESTS, REWARDS = "/tests", "/logs/verifier"

_FOLDER, _FILE = stat.S_IFDIR | 0o755, stat.S_IFREG | 0o644
_APT = "etc/apt/apt.conf.d"


def first_files(
    rootfs: RootFs,
    workdir: str,
    copy: Mapping[str, str | Path],
    mounts: Iterable[Path],
    hidden: Iterable[Path],
    *,
    network: bool,
) -> Files:
    """Return the copies, the mount points, the folders that must be there, and a few settings."""
    files: Files = {}
    for target, source in copy.items():
        if not (source := expanded(source)).is_dir():
            raise UsageError(f"{source} is not a folder, so it cannot be copied.")
        place = rootfs.resolved(os.path.normpath(PurePosixPath(workdir, target)))
        files |= {place[1:]: Entry(_FOLDER, 0), **folder_files(source, place)}
    system = [layer for name, layer in rootfs.layers.items() if name]
    for path in lying_under(system, (Path.home(), Path.cwd(), Path("/usr/src"), *hidden)):
        files[str(path)[1:]] = Entry(_FOLDER, 0, b"y")
    files["etc/hosts"] = Entry(_FILE, 0, b"127.0.0.1 localhost workspace\n::1 localhost\n")
    with suppress(OSError):
        if network:
            files["etc/resolv.conf"] = Entry(_FILE, 0, Path("/etc/resolv.conf").read_bytes())
    if network and rootfs.entry(_APT):  # It would change to a user of its own, and there is none.
        files[f"{_APT}/99one-user"] = Entry(_FILE, 0, b'APT::Sandbox::User "root";\n')
    for mount in mounts:
        if not mount.exists():
            raise UsageError(f"{mount} does not exist, so it cannot be mounted.")
        files[rootfs.resolved(str(mount))[1:]] = Entry(_FOLDER if mount.is_dir() else _FILE, 0)
    wanted = [*files, "proc", "dev", "tmp", TESTS, REWARDS, "logs/agent", rootfs.resolved(workdir)]
    paths = [PurePosixPath("/", each) for each in (*wanted, *rootfs.layers)]
    for path_in in {str(each)[1:] for made in paths for each in (made, *made.parents)} - {*files}:
        lower = rootfs.entry(path_in)
        mode = lower.mode if lower and stat.S_ISDIR(lower.mode) else _FOLDER
        files[path_in] = Entry(mode | 0o1777 * (path_in == "tmp"), 0)
    files.pop("", None)
    return files


def lying_under(tops: Iterable[Path], folders: Iterable[Path]) -> list[Path]:
    """Return those of the folders that are inside any of `tops`, and not inside each other."""
    if not (around := {*tops}):
        return []
    found = {p for p in map(Path.resolve, folders) if p.is_dir() and around.intersection(p.parents)}
    return sorted(path for path in found if found.isdisjoint(path.parents))
