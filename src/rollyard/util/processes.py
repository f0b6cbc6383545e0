"""Finding and ending the processes that an environment's code has left behind."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

_STARTED_AT = 19
"""The field of /proc/PID/stat, counted from after the name, that has its start in clock ticks."""


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for each in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                each.kill()


def kill_started_by_thread(thread_id: int | None, seconds: float) -> None:
    """Kill what that thread of this process started in the last seconds. Only Linux can tell.

    An older process may be shared with other episodes, and so is left.
    """
    with suppress(AttributeError, OSError):
        since = time.clock_gettime(time.CLOCK_BOOTTIME) - seconds
        for pid in map(int, Path(f"/proc/self/task/{thread_id}/children").read_text().split()):
            with suppress(OSError):
                if _latest_start(pid) >= since:
                    os.kill(pid, signal.SIGSTOP)  # Or a shell would go on to its next command.
                    kill_descendants(pid)
                    os.kill(pid, signal.SIGKILL)


def _latest_start(pid: int) -> float:
    """Return the latest that it may have started, in seconds since the boot."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[_STARTED_AT]) + 2) / os.sysconf("SC_CLK_TCK")


def kill_marked(mark: str) -> bool:
    """Kill each process that was started with this text among its variables. Only Linux can tell.

    Return whether there was any.
    """
    found = False
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as variables:  # noqa: PTH123
            if mark.encode() in variables.read():
                os.kill(int(pid), signal.SIGKILL)
                found = True
    return found


def children_of(pid: int) -> list[int]:
    """Return the children of a process's first thread. Only Linux can tell."""
    with suppress(OSError):
        return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
    return []


def is_alive(pid: int) -> bool:
    """Return whether a process is there, and has not ended. Only Linux can tell."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return False
