"""Facts about the machine that this runs on."""

import os
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

_MANY_FILES = 65_536
_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Return how many CPU cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def allow_many_files() -> int:
    """Raise this process's limit on open files, which is often 1,024, and return it."""
    try:
        import resource
    except ImportError:  # Windows has no such limit on sockets.
        return _MANY_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MANY_FILES if hard == resource.RLIM_INFINITY else min(hard, _MANY_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft if soft >= 0 else _MANY_FILES


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def free_memory() -> int:
    """Return the bytes of memory that this process could still use."""
    import psutil

    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # A container may have a lower limit.
        used = dict(map(str.split, (_CGROUP / "memory.stat").read_text().splitlines()))
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return free
