"""The process that holds a workspace's namespaces, and so its files and its network.

It is a shell of this machine's that obeys only us, and ends when our end of its socket closes,
however we die. It is process 1 of its namespace, so all else ends with it, and as its mounts are
its own, none is left. What the agent runs is in a `Shell`, one level further in.
"""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rollyard.core.errors import Fault, UsageError
from rollyard.sandbox.workspace.rootfs import PATH

STATE = "/dev/shm"
"""Where the holder has the workspace's disk, which is a tmpfs."""
PRIVATE = f"{STATE}/private"
"""A second tmpfs, for pipes and the verifier's files, which must work when the disk is full."""
SHELLS = 3
START_SECONDS = 60.0
_LEAST_PRIVATE = 256 * 2**20
_REMEDIES = {
    "No space left": "Raise disk_mb, and memory_mb with it.",
    "execvp": "Its image needs a /bin/sh.",
    "namespace|mount|uid map": "It needs user namespaces, and Linux 6.6 or later for its overlay.",
}
_LISTEN = (
    "import socket; s = socket.create_server(('127.0.0.1', 0), backlog=1024); "
    "socket.send_fds(socket.socket(fileno=1), [b'.'], [s.fileno()])"
)


def bubblewrap() -> str:
    if sys.platform == "linux" and (found := shutil.which("bwrap")):
        return found
    raise UsageError("a workspace needs Linux and bubblewrap. Install it: apt install bubblewrap")


class Holder:
    """A workspace's namespaces. `state` is its tmpfs as this process reaches it."""

    def __init__(self, disk_bytes: int, writable: Iterable[Path], *, network: bool) -> None:
        """All of this machine is read-only to it, but the files that are `writable`."""
        self._control, theirs = socket.socketpair()
        pairs = [socket.socketpair() for _ in range(SHELLS)]
        self.sockets = [(ours, far.fileno()) for ours, far in pairs]
        """For each shell: our end of its socket, and the holder's number for the other."""
        command = [bubblewrap(), "--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL"]
        command += ["--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts"]
        command += ["--hostname", "workspace", *([] if network else ["--unshare-net"])]
        command += ["--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev"]
        command += [word for file in map(str, writable) for word in ("--bind", file, file)]
        for size, folder in ((disk_bytes, STATE), (max(disk_bytes, _LEAST_PRIVATE), PRIVATE)):
            command += ["--size", str(size), "--tmpfs", folder]
        command += ["--chdir", "/", "--", "bash", "--norc", "--noprofile"]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                pass_fds=[far.fileno() for _, far in pairs],
                env={"PATH": PATH},
                start_new_session=True,
            )
        finally:
            for each in (theirs, *(far for _, far in pairs)):
                each.close()
        self._control.settimeout(START_SECONDS)
        self._network, self.pid = network, 0
        try:
            self.pid = int(self.run("read pid rest < /proc/self/stat; echo $pid"))
        except BaseException:
            self.close()
            raise
        self.state = f"/proc/{self.pid}/root{STATE}"

    def run(self, script: str) -> str:
        """Run a script in the holder, and return its output. Raises `Fault` if it fails."""
        said = b""
        with suppress(OSError):
            self.send(f'{script}\necho "=$?="')
            while not said.endswith(b"=\n") and (more := self._control.recv(4096)):
                said += more
        if not said.endswith(b"=0=\n"):
            raise not_started(said.decode(errors="replace").rsplit("=", 2)[0])
        return said[:-4].decode(errors="replace")

    def send(self, script: str) -> None:
        self._control.sendall(os.fsencode(script) + b"\n")

    def mount(self, layers: Mapping[str, Path]) -> None:
        """Mount an overlay of each layer. Their upper folders have been made."""
        table = ["own /proc proc defaults"]
        Path(self.state, "root").mkdir()
        for name, lower in layers.items():
            Path(self.state, f"lower-{name}").symlink_to(lower)
            Path(self.state, f"work-{name}").mkdir()
            folders = ",".join(f"{k}dir={STATE}/{k}-{name}" for k in ("lower", "upper", "work"))
            table.append(f"layer-{name} {STATE}/root/{name} overlay {folders},userxattr")
        # To start `mount` takes longer than to mount, so one call does them all.
        Path(self.state, "private", "fstab").write_text("\n".join(table) + "\n")
        steps = [f"mount -n --all --fstab {PRIVATE}/fstab"]
        if not self._network:
            steps.append("echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start")
        if not os.geteuid():
            # Root owns /dev/null, and could change its mode for the whole machine.
            steps = [f"mount -n -o remount,bind,ro /dev & {steps[0]}", *steps[1:], "wait $!"]
        self.run(" && ".join(steps))

    def listen(self) -> socket.socket:
        """Return a socket that listens on the workspace's own loopback."""
        self.send(shlex.join([sys.executable, "-I", "-S", "-c", _LISTEN]))
        said, descriptors, _, _ = socket.recv_fds(self._control, 4096, 1)
        if not descriptors:
            raise not_started(said.decode(errors="replace"))
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        """End every process of the workspace, and wait for that."""
        for each in (self._control, *(ours for ours, _ in self.sockets)):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        with suppress(OSError):  # It may be busy, and so not see that.
            if self.pid and self._process.poll() is None:
                os.kill(self.pid, signal.SIGKILL)
        self._process.wait()


def not_started(said: str) -> Fault:
    words = " ".join(said.split())[-400:].rstrip(".") or "it gave no reason"
    remedy = next((each for sign, each in _REMEDIES.items() if re.search(sign, words)), "")
    return Fault("workspace_failed", f"the workspace could not start: {words}. {remedy}".rstrip())
