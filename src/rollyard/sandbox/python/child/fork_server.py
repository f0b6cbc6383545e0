"""The warm process. It forks a cell for each request, times it by its CPU, and ends it.

It never sees any code or data, so no cell can find another's in its memory. A request brings two
sockets: the cell's line, and a leash. On the leash comes the CPU time that the cell may use from
now, or 0 for no limit. The cell is killed when that is spent, or when the leash closes.
"""

import gc
import json
import os
import random
import resource
import select
import signal
import site
import socket
import struct
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from . import worker
from .channel import LINE, send

READY, TOO_SLOW = b"R", b"T"
_WARM = (
    "bisect",
    "collections",
    "copy",
    "functools",
    "heapq",
    "itertools",
    "math",
    "string",
    "typing",
)
_PATROL_SECONDS = 0.02


class Warden:
    def __init__(self, confined: bool, jailed: bool, readable: list[str], library: str) -> None:
        for name in _WARM:
            import_module(name)
        self.control = socket.socket(fileno=os.dup(0))
        self.nowhere = os.open(os.devnull, os.O_RDWR)
        self.cells: dict[int, int] = {}
        """Each cell's process, by its leash."""
        self.deadlines: dict[int, float] = {}
        self.dying: list[int] = []
        """Killed, and not waited for: taking one down costs as much as forking the next."""
        self.poller = select.poll()
        self.kernel = import_module(".kernel", __package__) if confined else None
        if self.kernel:
            self.filter = self.kernel.Filter()
            if not (self.kernel.read_only(readable, library) or jailed):
                raise OSError("this kernel has no Landlock")
        os.environ.clear()
        site.setquit()
        os.register_at_fork(after_in_child=lambda: random.seed(0))
        gc.freeze()

    def serve(self) -> None:
        self.poller.register(self.control, select.POLLIN)
        self.control.send(READY)
        while True:
            self.dying = [each for each in self.dying if not os.waitpid(each, os.WNOHANG)[0]]
            busy = self.deadlines or self.dying
            for handle, _ in self.poller.poll(1000 * _PATROL_SECONDS if busy else None):
                if handle in self.cells:
                    self.heed(handle)
                elif handle == self.control.fileno():
                    self.admit()
            for leash in [each for each, due in self.deadlines.items() if self.used(each) > due]:
                with suppress(OSError):
                    os.write(leash, TOO_SLOW)
                self.end(leash)

    def admit(self) -> None:
        request, handles, _, _ = socket.recv_fds(self.control, 8, 2)
        if not request:  # However rollyard ended, its end of this socket has closed.
            for leash in [*self.cells]:
                self.end(leash)
            for process in self.dying:
                os.waitpid(process, 0)
            os._exit(0)
        line, leash = handles
        parent = os.getpid()
        if not (process := os.fork()):
            self.become_cell(line, leash, int.from_bytes(request), parent)
        os.close(line)
        self.cells[leash] = process
        self.poller.register(leash, select.POLLIN)

    def become_cell(self, line: int, leash: int, memory: int, parent: int) -> NoReturn:
        try:
            os.setsid()
            for number in range(LINE):
                os.dup2(self.nowhere, number)
            os.dup2(line, LINE)
            # No further than need be: some builds of Python close each number in turn.
            highest = max(self.control.fileno(), self.nowhere, line, leash, *self.cells)
            os.closerange(LINE + 1, highest + 1)
            limits = {"AS": memory, "FSIZE": 0, "CORE": 0, "NOFILE": 16, "NPROC": 0}
            for name, most in limits.items():
                resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))
            if self.kernel:
                self.kernel.die_with_parent()
            if os.getppid() == parent:
                if self.kernel:
                    self.filter.apply()
                send(READY)
                worker.serve()
        finally:
            os._exit(1)

    def heed(self, leash: int) -> None:
        try:
            [seconds] = struct.unpack("d", os.read(leash, 8))
        except (OSError, struct.error):
            self.end(leash)
            return
        self.deadlines.pop(leash, None)
        if seconds:
            self.deadlines[leash] = self.used(leash) + seconds

    def used(self, leash: int) -> float:
        if sys.platform != "linux":
            return time.monotonic()
        with suppress(OSError):
            return time.clock_gettime(~self.cells[leash] << 3 | 2)  # That process's CPU clock.
        return 0.0

    def end(self, leash: int) -> None:
        process = self.cells.pop(leash)
        self.deadlines.pop(leash, None)
        self.poller.unregister(leash)
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(process, signal.SIGKILL)
        self.dying.append(process)
        os.close(leash)


def main(settings: str) -> None:
    try:
        warden = Warden(**json.loads(settings))
    except OSError as error:
        sys.exit(str(error))
    warden.serve()
