"""Workspaces against Podman's containers, on the same root file system: busybox and Python.

It needs podman, runc and busybox-static, and pulls nothing. Run it from the clone's root:

    python -m benchmarks.workspace_speed
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil

from rollyard import Workspace
from tests import images

ROUNDS, IDLE = 7, 128


def milliseconds(work: Callable[[], object], times: int) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times * 1000


def compare(what: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    rounds = [(milliseconds(ours, 40), milliseconds(theirs, 4)) for _ in range(ROUNDS)]
    here, there = map(statistics.median, zip(*rounds, strict=True))
    print(f"{what}: ours {here:.1f} ms, Podman {there:.0f} ms, {there / here:.1f}×")


def podman(*words: str) -> str:
    return subprocess.check_output(["podman", *words], text=True)


def echo(workspace: Workspace) -> None:
    assert workspace.run("/bin/echo hi").output == "hi\n"


def whole_life() -> None:
    with Workspace(images.BASE) as workspace:
        echo(workspace)


def idle_megabytes() -> tuple[float, float]:
    """Return what the idle workspaces' processes take, and what the whole machine has lost."""
    own, free = psutil.Process(), psutil.virtual_memory().available
    with ExitStack() as stack:
        for _ in range(IDLE):
            echo(stack.enter_context(Workspace(images.BASE)))
        taken = sum(each.memory_full_info().pss for each in (own, *own.children(recursive=True)))
        return taken / 1e6, (free - psutil.virtual_memory().available) / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PATH"] = f"{images.podman_in(Path(folder)).parent}:{os.environ['PATH']}"
        os.environ["XDG_CACHE_HOME"] = folder
        command = "sh", "-c", "/bin/echo hi"
        whole_life()
        compare(
            "start, one command and teardown",
            whole_life,
            lambda: podman("run", "--rm", images.BASE, *command),
        )
        container = podman("run", "--detach", images.BASE, "sleep", "600").strip()
        try:
            with Workspace(images.BASE) as workspace:
                compare(
                    "a command",
                    lambda: echo(workspace),
                    lambda: podman("exec", container, *command),
                )
        finally:
            podman("rm", "--force", "--time", "0", container)
        taken, lost = idle_megabytes()
        print(f"{IDLE} idle: {taken:.0f} MB in processes, this one too; {lost:.0f} MB less is free")
        podman("rmi", "--all", "--force")


if __name__ == "__main__":
    main()
