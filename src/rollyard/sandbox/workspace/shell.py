"""A shell inside a workspace, which starts commands. It is process 1 of a namespace of its own.

The agent, the verifier and an agent program each have one. They share the workspace's files and
network, and cannot see or signal each other's processes.
"""

import os
import re
import secrets
import select
import shlex
import signal
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rollyard.sandbox.workspace.holder import PRIVATE, START_SECONDS, STATE, Holder, bubblewrap
from rollyard.sandbox.workspace.output import Output
from rollyard.util.processes import children_of, is_alive

_PIPES = "/dev/.rollyard"
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")
"""As root has in a container, and only over the workspace's own files and processes."""
_SHELL, _COMMAND = "ROLLYARD_SHELL", "ROLLYARD_COMMAND"
_POLL_SECONDS = 0.2
_KILL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Completed:
    """What came of a command. `output` has its standard output and error, in order.

    `status` is None if it was stopped, and `stopped` then says why: `timeout`, `output_limit`, or
    `shell_lost` if the shell died, and with it all background processes.
    """

    status: int | None
    output: str
    stopped: str | None = None


class Request(NamedTuple):
    """A command for a shell. `errors_apart` keeps its standard error out of its output."""

    command: str
    seconds: float
    kept_bytes: int
    most_bytes: int
    variables: Mapping[str, str] = {}
    input: bytes = b""
    errors_apart: bool = False


class Outcome(NamedTuple):
    status: int | None
    output: bytes
    errors: bytes
    stopped: str | None


class Shell:
    """One shell. It starts when it is first needed, and again if it has died."""

    def __init__(
        self, holder: Holder, number: int, mounts: Sequence[str], preamble: str, joining: str
    ) -> None:
        """`mounts` are further arguments of bubblewrap. The holder runs `joining` before it starts
        the shell, and the shell runs `preamble` before each command."""
        self._holder, self._preamble = holder, preamble
        self._socket, theirs = holder.sockets[number]
        self._pipes = f"{holder.state}/private/pipes-{number}"
        command = [bubblewrap(), "--unshare-user", "--disable-userns", "--unshare-pid"]
        command += ["--as-pid-1", "--new-session", "--cap-drop", "ALL"]
        command += [word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")]
        # /proc/sys would be writable if this machine's root started it.
        command += ["--bind", f"{STATE}/root", "/", "--proc", "/proc", "--remount-ro", "/proc"]
        command += ["--dev", "/dev", "--ro-bind", f"{PRIVATE}/pipes-{number}", _PIPES, *mounts]
        command += ["--remount-ro", "/dev", "--clearenv", "--chdir", "/", "--", "/bin/sh"]
        closed = " ".join(f"{each}>&-" for _, each in holder.sockets)
        started = f"({joining}exec {shlex.join(command)}) <&{theirs} >&{theirs} 2>&1 {closed}"
        self._launch = f"{{ {started}; echo ' lost' >&{theirs}; }} 2>/dev/null &"
        self._pid = 0
        """The shell's own, as this process sees it; 0 unless it runs."""
        self._lock = threading.Lock()
        self.cancelled = False
        """Set from another thread to stop the command under way."""

    def run(self, request: Request) -> Outcome:
        with self._lock:
            if self._pid and not is_alive(self._pid):
                self.stop()
            if not self._pid and (said := self.start()):
                return Outcome(None, said, b"", "shell_lost")
            return self._run(request)

    def has_processes(self) -> bool:
        """Return whether anything that it started still runs."""
        return bool(self._pid) and any(map(is_alive, children_of(self._pid)))

    def stop(self) -> None:
        """End it, and all that it started."""
        if pid := self._pid:
            self._pid = 0
            if is_alive(pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            self._wait_for(b"", time.monotonic() + START_SECONDS)

    def start(self) -> bytes:
        """Start the shell, and return why that failed, or nothing."""
        Path(self._pipes).mkdir(exist_ok=True)
        before = {*children_of(self._holder.pid)}
        self._holder.run(self._launch)
        mark = self._send(f"command -v bash >/dev/null && {_SHELL}=bash || {_SHELL}=sh")
        said, found = self._wait_for(mark, time.monotonic() + START_SECONDS)
        if not found:
            return said.removesuffix(b" lost\n") or b"it did not answer"
        # Under the holder: its background job, bubblewrap, and then the shell.
        pids = {*children_of(self._holder.pid)} - before
        for _ in range(2):
            pids = {child for pid in pids for child in children_of(pid)}
        self._pid = min(pids)
        return b""

    def _send(self, line: str) -> bytes:
        """Send a line, and return the mark that the shell writes after it, before its status."""
        mark = secrets.token_hex(8)
        with suppress(OSError):
            self._socket.sendall(f"{line}; echo {mark} $?\n".encode(errors="replace"))
        return mark.encode()

    def _wait_for(self, mark: bytes, deadline: float) -> tuple[bytes, bool]:
        """Return what the shell says before it dies or time is up, and whether the mark came."""
        said = b""
        while (left := deadline - time.monotonic()) > 0 and not said.endswith(b" lost\n"):
            if _ready([self._socket.fileno()], min(left, _POLL_SECONDS)):
                said = said[-4096:] + (self._receive() or b" lost\n")
                if mark and re.search(mark + rb" \d+\n", said):
                    return said, True
        return said, False

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(4096, socket.MSG_DONTWAIT)
        except OSError:
            return b""

    def _run(self, request: Request) -> Outcome:
        names = ("output", "errors")[: 1 + request.errors_apart]
        outputs = [Output(f"{self._pipes}/{name}", request.kept_bytes) for name in names]
        try:
            status, stopped = self._attend(request, outputs)
        except BaseException:
            self.stop()
            raise
        finally:
            kept = [each.close() for each in outputs]
            Path(self._pipes, "input").unlink(missing_ok=True)
        return Outcome(status, kept[0], b"".join(kept[1:]), stopped)

    def _attend(self, request: Request, outputs: list[Output]) -> tuple[int | None, str | None]:
        """Start a command, read its output until it ends or is stopped, and return how it ended."""
        if request.input:
            Path(self._pipes, "input").write_bytes(request.input)
        source = f"{_PIPES}/input" if request.input else "/dev/null"
        errors = f"{_PIPES}/errors" if request.errors_apart else "&1"
        # By a variable, so that `pkill -f` and `ps` do not find the command's own text.
        given = exporting({**request.variables, _COMMAND: f"unset {_COMMAND}; {request.command}"})
        started = f"{self._preamble}; {given}; exec ${_SHELL} -c 'eval \"${_COMMAND}\"'"
        earlier = {*children_of(self._pid)}
        mark = self._send(f"(exec <{source} >{_PIPES}/output 2>{errors}; {started})")
        deadline, said = time.monotonic() + request.seconds, b""
        reading, line = {each.descriptor: each for each in outputs}, self._socket.fileno()
        while True:
            for ready in _ready([line, *reading], min(deadline - time.monotonic(), _POLL_SECONDS)):
                if ready == line:
                    said = said[-4096:] + (self._receive() or b" lost\n")
                elif not reading[ready].read():
                    del reading[ready]
            if said.endswith(b" lost\n"):
                self._pid = 0
                return None, "shell_lost"
            if found := re.search(mark + rb" (\d+)\n", said):
                return int(found[1]), None
            floods = any(each.size > request.most_bytes for each in outputs)
            if floods or self.cancelled or time.monotonic() > deadline:
                self.cancelled = False
                self._interrupt(earlier, mark)
                return None, "output_limit" if floods else "timeout"

    def _interrupt(self, earlier: set[int], mark: bytes) -> None:
        """Kill what the command started. If that does not work, kill all that the shell has."""
        deadline = time.monotonic() + _KILL_SECONDS
        while time.monotonic() < deadline:
            doomed = [pid for pid in children_of(self._pid) if pid not in earlier and is_alive(pid)]
            if not doomed:
                break
            for pid in doomed:  # Their children then come to the shell, and are next.
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
        said, found = self._wait_for(mark, max(deadline, time.monotonic() + _POLL_SECONDS))
        if said.endswith(b" lost\n"):
            self._pid = 0
        elif doomed or not found:
            self.stop()


def exporting(variables: Mapping[str, str]) -> str:
    """Return the command that sets these variables, less those whose names a shell refuses."""
    named = (f"{k}={v}" for k, v in variables.items() if k.isascii() and k.isidentifier())
    return shlex.join(["export", *named])


def _ready(descriptors: list[int], seconds: float) -> list[int]:
    if -1 in descriptors:  # The workspace has been closed, and reading will show that.
        return [-1]
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiting.poll(max(seconds, 0) * 1000)]
