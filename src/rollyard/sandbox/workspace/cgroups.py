"""Limits on a workspace's memory and processes, through the control groups that may be made."""

import logging
import os
import time
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from rollyard.util.processes import is_alive

log = logging.getLogger(__name__)

_ROOT = Path("/sys/fs/cgroup")
_PREFIX = "rollyard-"
_LIMITS = {"memory": ("memory.max", "memory.limit_in_bytes"), "pids": ("pids.max",)}
_REMOVE_SECONDS = 2.0

_numbers = count()


class Cgroup:
    """One workspace's control groups. A process joins by writing 0 to each file in `entries`."""

    def __init__(self, memory_bytes: int, processes: int) -> None:
        name = f"{_PREFIX}{os.getpid()}-{next(_numbers)}"
        self._folders = {parent / name for parent in parents().values()}
        for folder in self._folders:
            folder.mkdir(exist_ok=True)
        for controller, parent in parents().items():
            most = memory_bytes if controller == "memory" else processes
            # Swap would let it take more, and slow the whole machine.
            swap = {"memory.memsw.limit_in_bytes": most, "memory.swap.max": 0}
            values = dict.fromkeys(_LIMITS[controller], most)
            values |= swap if controller == "memory" else {}
            for file, value in values.items():
                if (path := parent / name / file).exists():
                    path.write_text(str(value))
        # Where there is `tasks`, joining by it spares the kernel a lock that takes milliseconds.
        self.entries = [
            folder / ("tasks" if (folder / "tasks").exists() else "cgroup.procs")
            for folder in self._folders
        ]

    def remove(self) -> None:
        deadline = time.monotonic() + _REMOVE_SECONDS
        for folder in self._folders:
            while not _removed(folder) and time.monotonic() < deadline:
                time.sleep(0.001)


@cache
def parents() -> dict[str, Path]:
    """Return, for `memory` and `pids`, where a group with that limit can be made, if anywhere.

    The groups that a killed process left there are removed.
    """
    own: dict[str, Path] = {}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own |= dict.fromkeys(controllers.split(","), _ROOT / controllers / path.lstrip("/"))
    found = {}
    for controller, files in _LIMITS.items():
        # In version 2 a group that has processes can have no limited children, but its parent can.
        unified = [own[""], own[""].parent] if "" in own else []
        places = [own[controller]] if controller in own else unified
        if parent := next((each for each in places if _can_limit(each, files)), None):
            found[controller] = parent
    for parent in found.values():
        for folder in parent.glob(f"{_PREFIX}*-*"):
            owner = folder.name.split("-")[1]
            if owner.isdecimal() and not is_alive(int(owner)):
                _removed(folder)
    return found


def _can_limit(parent: Path, files: tuple[str, ...]) -> bool:
    probe = parent / f"{_PREFIX}{os.getpid()}-probe{next(_numbers)}"
    if not (parent.is_relative_to(_ROOT) and os.access(parent / "cgroup.procs", os.W_OK)):
        return False
    try:
        probe.mkdir()
        return any(os.access(probe / file, os.W_OK) for file in files)
    except OSError:
        return False
    finally:
        _removed(probe)


def _removed(folder: Path) -> bool:
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()


def rough_limits(memory_bytes: int, processes: int) -> str:
    """Return the holder's commands for the limits that no control group enforces."""
    limits = {"memory": f"ulimit -d {memory_bytes // 1024}", "pids": f"ulimit -u {processes}"}
    return "".join(f"{line}; " for name, line in limits.items() if name not in parents())


@cache
def warn_of_missing_limits() -> None:
    if "memory" not in parents():
        log.warning(
            "No cgroup can be made here, so a workspace's memory is limited only for each process."
        )
    if "pids" not in parents() and not os.geteuid():
        log.warning(
            "No cgroup can be made here, so as root a workspace's processes are not limited."
        )
