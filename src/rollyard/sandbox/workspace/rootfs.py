"""What a workspace starts from: a root file system, or this machine's own system folders."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from filelock import FileLock

from rollyard.sandbox.workspace.files import Entry

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MOST_PARTS = 1000
"""Of a path with its links, which may lead in a circle."""
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "os-release", "mime.types"),
    *("protocols", "services", "ssl/certs", "ssl/openssl.cnf", "terminfo", "fonts", "magic"),
    *("python3*", "perl", "java-*", "debian_version"),
)
"""All that is taken from `/etc`, as the rest may hold keys or tell of the user."""
_EMPTY = ("etc/ssl", "root", "home", "opt", "run", "srv", "mnt", "var/log", "var/tmp", "tmp")
_WRITTEN = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
}


@dataclass(frozen=True, slots=True)
class RootFs:
    """The read-only layers under a workspace, by where each is mounted; "" is the root.

    The rest is what an image says of how to run in it.
    """

    layers: Mapping[str, Path]
    variables: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    entrypoint: tuple[str, ...] = ()

    def entry(self, path: str, most_bytes: int = 0) -> Entry | None:
        """Return what it has at a path, by no link. A larger file's data is only a NUL."""
        top, _, rest = path.partition("/")
        file = self.layers[top] / rest if top and top in self.layers else self.layers[""] / path
        with suppress(OSError):
            facts = file.lstat()
            if file.parent.resolve() == file.parent:
                data = os.fsencode(file.readlink()) if stat.S_ISLNK(facts.st_mode) else b""
                if stat.S_ISREG(facts.st_mode):
                    data = file.read_bytes() if facts.st_size <= most_bytes else b"\0"
                return Entry(facts.st_mode, facts.st_mtime_ns, data)
        return None

    def resolved(self, path: str) -> str:
        """Return an absolute path with its links followed, as they would be inside."""
        done, left = "/", path.split("/")
        for _ in range(_MOST_PARTS):
            if not left:
                break
            here = os.path.normpath(PurePosixPath(done, left.pop(0)))
            if (found := self.entry(here[1:])) and stat.S_ISLNK(found.mode):
                left[:0] = (target := os.fsdecode(found.data)).split("/")
                here = "/" if target.startswith("/") else done
            done = here
        return done


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Return a folder in the user's cache. If it is not there, `make` fills a draft of it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = home / "rollyard" / "workspaces" / name
    if not folder.is_dir():
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                for stale in folder.parent.glob(f"{name}.draft-*"):
                    shutil.rmtree(stale, ignore_errors=True)
                draft = Path(tempfile.mkdtemp(prefix=f"{name}.draft-", dir=folder.parent))
                try:
                    make(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    return folder.resolve()


def host() -> RootFs:
    """Return this machine's programs and libraries, with an `/etc` that holds nothing private."""
    layers = {name: Path("/", name) for name in _SYSTEM if _is_folder(Path("/", name))}
    return RootFs({"": cached(f"host-{_host_stamp()}", _make_skeleton), **layers})


@cache
def _host_stamp() -> str:
    files = [file for pattern in _ETC for file in sorted(Path("/etc").glob(pattern))]
    stamps = [(str(file), file.lstat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((stamps, _WRITTEN)).encode()).hexdigest()[:16]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _make_skeleton(root: Path) -> None:
    for name in _EMPTY:
        (root / name).mkdir(parents=True)
    for name in _SYSTEM:
        if (source := Path("/", name)).is_symlink():
            (root / name).symlink_to(source.readlink())
        elif source.is_dir():
            (root / name).mkdir()
    for source in (file for pattern in _ETC for file in Path("/etc").glob(pattern)):
        target = root / source.relative_to("/")
        with suppress(OSError):
            if _is_folder(source):
                shutil.copytree(source, target, symlinks=True, ignore=_private)
            elif not _private(str(source.parent), [source.name]):
                shutil.copy(source, target, follow_symlinks=False)
    for name, text in _WRITTEN.items():
        (root / name).write_text(text)
    root.chmod(0o755)


def _private(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not Path(folder, name).lstat().st_mode & 0o004]
