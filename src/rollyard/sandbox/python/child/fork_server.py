"""The fork server: a warm process that forks a worker for each request, times it, and kills it.

It never sees any code or data, so no worker can find another's in its memory. A request brings two
sockets: the worker's channel, and a timer. On the timer comes the CPU time that the worker may use
from now, or 0 for no limit. The worker is killed when that is spent, or when the timer closes.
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
from .channel import CHANNEL_FD, send

READY, TOO_SLOW = b"R", b"T"
_PRELOADED = (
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
_POLL_SECONDS = 0.02


class ForkServer:
    """The server's state: its control socket, its workers, and their CPU deadlines."""

    def __init__(self, confined: bool, jailed: bool, readable: list[str], library: str) -> None:
        for name in _PRELOADED:
            import_module(name)
        self.control = socket.socket(fileno=os.dup(0))
        self.nowhere = os.open(os.devnull, os.O_RDWR)
        self.workers: dict[int, int] = {}
        """Each worker's process, by its timer."""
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
            for handle, _ in self.poller.poll(1000 * _POLL_SECONDS if busy else None):
                if handle in self.workers:
                    self.set_deadline(handle)
                elif handle == self.control.fileno():
                    self.fork_worker()
            for timer in [
                each for each, due in self.deadlines.items() if self.cpu_time(each) > due
            ]:
                with suppress(OSError):
                    os.write(timer, TOO_SLOW)
                self.kill_worker(timer)

    def fork_worker(self) -> None:
        """Fork a worker for the next request; or exit, if the host has gone."""
        request, handles, _, _ = socket.recv_fds(self.control, 8, 2)
        if not request:  # However rollyard ended, its end of this socket has closed.
            for timer in [*self.workers]:
                self.kill_worker(timer)
            for process in self.dying:
                os.waitpid(process, 0)
            os._exit(0)
        channel, timer = handles
        parent = os.getpid()
        if not (process := os.fork()):
            self.become_worker(channel, timer, int.from_bytes(request), parent)
        os.close(channel)
        self.workers[timer] = process
        self.poller.register(timer, select.POLLIN)

    def become_worker(self, channel: int, timer: int, memory: int, parent: int) -> NoReturn:
        """In the fork: close all other files, apply the limits and the filter, and serve."""
        try:
            os.setsid()
            for number in range(CHANNEL_FD):
                os.dup2(self.nowhere, number)
            os.dup2(channel, CHANNEL_FD)
            # No further than need be: some builds of Python close each number in turn.
            highest = max(self.control.fileno(), self.nowhere, channel, timer, *self.workers)
            os.closerange(CHANNEL_FD + 1, highest + 1)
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

    def set_deadline(self, timer: int) -> None:
        """Read a worker's new allowance from its timer, or kill it if that has closed."""
        try:
            [seconds] = struct.unpack("d", os.read(timer, 8))
        except (OSError, struct.error):
            self.kill_worker(timer)
            return
        self.deadlines.pop(timer, None)
        if seconds:
            self.deadlines[timer] = self.cpu_time(timer) + seconds

    def cpu_time(self, timer: int) -> float:
        if sys.platform != "linux":
            return time.monotonic()
        with suppress(OSError):
            return time.clock_gettime(~self.workers[timer] << 3 | 2)  # That process's CPU clock.
        return 0.0

    def kill_worker(self, timer: int) -> None:
        process = self.workers.pop(timer)
        self.deadlines.pop(timer, None)
        self.poller.unregister(timer)
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(process, signal.SIGKILL)
        self.dying.append(process)
        os.close(timer)


def main(settings: str) -> None:
    try:
        server = ForkServer(**json.loads(settings))
    except OSError as error:
        sys.exit(str(error))
    server.serve()
