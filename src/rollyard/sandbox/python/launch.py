"""Starting the fork server, in the strongest isolation that this system has."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from rollyard.core.errors import Fault, UsageError

Isolation: TypeAlias = Literal["auto", "bubblewrap", "landlock", "unsafe"]

_CHILD = Path(__file__).with_name("child")
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from child.fork_server import main; "
    "sys.path.pop(); settings = sys.argv[2]; del sys.argv[1:]; main(settings)"
)
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_TIME_ZONES = [*filter(None, (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep))]
_START_SECONDS = 120

_lock = threading.Lock()
_running: dict[tuple[int, Isolation], tuple[subprocess.Popen[bytes], socket.socket]] = {}


def fork_server(isolation: Isolation) -> socket.socket:
    """Return the socket to this process's fork server, which is started if it is not running."""
    with _lock:
        known = _running.get(key := (os.getpid(), isolation))
        if known is None or known[0].poll() is not None:
            known = _running[key] = _first_that_starts(isolation)
        return known[1]


def _first_that_starts(isolation: Isolation) -> tuple[subprocess.Popen[bytes], socket.socket]:
    reasons = []
    for each in ("bubblewrap", "landlock") if isolation == "auto" else (isolation,):
        try:
            return _start(each)
        except OSError as error:
            reasons.append(f"{each}: {error}")
    raise UsageError(
        f"there is no sandbox here ({'; '.join(reasons)}). Install bubblewrap, or use Linux 5.13 "
        "or later, as Docker and Podman give on other systems. To run the code with no protection, "
        "choose the sandbox 'unsafe'."
    )


def _start(isolation: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    if os.name != "posix" or (sys.platform != "linux" and isolation != "unsafe"):
        raise OSError(f"it does not work on {sys.platform}")
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library, jailed = Path(sysconfig.get_path("stdlib")), isolation == "bubblewrap"
    readable = [*map(str, _readable(library))]
    settings = {"confined": isolation != "unsafe", "jailed": jailed, "readable": readable}
    folder = "/" if jailed else str(_CHILD.parent)
    arguments = ("-c", _BOOT, folder, json.dumps(settings | {"library": str(library)}))
    jail = _bubblewrap(python, library) if jailed else []
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [*jail, str(python), "-S", "-P", "-B", "-X", "utf8", *arguments],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={"PYTHONHASHSEED": "0"},
            cwd="/",
            start_new_session=True,
        )
    assert process.stderr
    ours.settimeout(_START_SECONDS)
    with process.stderr, suppress(TimeoutError):
        if ours.recv(1):
            return process, ours
        ours.close()
        said = process.stderr.read().decode(errors="replace").strip().splitlines()
        process.wait()
        raise OSError(said[-1] if said else "it exited")
    ours.close()
    raise Fault("sandbox_down", f"the sandbox did not start in {_START_SECONDS} s. Try again.")


def _readable(library: Path) -> Iterator[Path]:
    """Yield the paths that a worker may read: the standard library and shared objects.

    Installed packages are left out, as they may hold tasks' answers.
    """
    yield from (each for each in library.iterdir() if not each.name.endswith("-packages"))
    yield from Path(sys.base_prefix, "lib").glob("*.so*")
    yield from map(Path, ("/etc/ld.so.cache", *_TIME_ZONES))
    if shared := sysconfig.get_config_var("MULTIARCH"):
        yield from (Path(folder, shared) for folder in ("/lib", "/usr/lib"))


def _bubblewrap(python: Path, library: Path) -> list[str]:
    """Return the bwrap command that jails the fork server.

    It has no --die-with-parent, which goes by the thread. The server exits when its socket closes.
    """
    if (program := shutil.which("bwrap")) is None:
        raise OSError("bwrap is not installed")
    command = [program, "--unshare-all", "--cap-drop", "ALL", "--hostname", "sandbox"]
    shared = Path(sys.base_prefix, "lib").glob("*.so*")
    for path in map(str, (*_SYSTEM_LIBRARIES, *_TIME_ZONES, *shared, library, python)):
        command += ["--ro-bind-try", path, path]
    for packages in (*library.glob("*-packages"), *Path("/usr/lib").glob("python3*/*-packages")):
        command += ["--tmpfs", str(packages)]
    command += ["--ro-bind", str(_CHILD), "/child", "--dev-bind", os.devnull, os.devnull]
    return [*command, "--remount-ro", "/", "--chdir", "/"]
