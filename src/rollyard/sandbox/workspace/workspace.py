"""A shell and a file system for one episode, apart from the rest of this machine."""

import math
import os
import shlex
import socket
import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Self

from rollyard.core.errors import Fault, ToolError, UsageError
from rollyard.sandbox.workspace import cgroups
from rollyard.sandbox.workspace.files import (
    Changes,
    Files,
    TooLarge,
    UpperLayers,
    applied,
    folder_files,
    packed,
    small_file,
    unpacked,
)
from rollyard.sandbox.workspace.first_files import REWARDS, TESTS, first_files, lying_under
from rollyard.sandbox.workspace.holder import PRIVATE, STATE, Holder, not_started
from rollyard.sandbox.workspace.images import HOST, rootfs_of
from rollyard.sandbox.workspace.live_files import change_files
from rollyard.sandbox.workspace.rootfs import PATH, RootFs
from rollyard.sandbox.workspace.shell import Completed, Outcome, Request, Shell, exporting
from rollyard.util.files import expanded
from rollyard.util.store_folder import store_folder

MIB = 2**20
LEAST_LIMIT = 8
LONGEST_COMMAND = 100_000
KEPT_OUTPUT, MOST_OUTPUT = MIB, 64 * MIB
LARGEST_FILE = 16 * MIB

_AGENT, _VERIFIER, _PROGRAM = range(3)
_FILE_SECONDS = 60.0
_VARIABLES = {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", "TAR_OPTIONS": "--no-same-owner"}


class Workspace:
    """A shell and a file system that start in milliseconds, and leave nothing behind.

    `image` is `host`, for this machine's system folders; a root file system's folder; a folder with
    a Dockerfile; or an image's name. Nothing that runs here can change it. `copy` has folders of
    this machine to start with, by their place inside, and `mounts` are paths to see read-only.
    `hidden` are folders that must not be seen, should they lie among the system's or a mount's.
    """

    def __init__(
        self,
        image: str | RootFs = HOST,
        *,
        workdir: str | None = None,
        copy: Mapping[str, str | Path] = {},
        mounts: Iterable[str | Path] = (),
        variables: Mapping[str, str] = {},
        network: bool = False,
        memory_mb: int = 2048,
        disk_mb: int = 1024,
        processes: int = 512,
        hidden: Iterable[Path] = (),
    ) -> None:
        if min(memory_mb, disk_mb, processes) < LEAST_LIMIT:
            raise UsageError(f"memory_mb, disk_mb and processes must be {LEAST_LIMIT} or more.")
        self.rootfs = rootfs = (
            rootfs_of(image, network=network) if isinstance(image, str) else image
        )
        self.workdir = os.path.normpath(PurePosixPath("/", workdir or rootfs.workdir or "/app"))
        self._mounts = [expanded(each).absolute() for each in mounts]
        self._network, self._processes = network, processes
        # The disk is in memory, and must leave room for the processes.
        self._memory, self._disk = memory_mb * MIB, min(disk_mb * MIB, memory_mb * MIB * 3 // 4)
        given = exporting({**_VARIABLES, **rootfs.variables, **variables})
        self._preamble = f"{given}; cd {shlex.quote(self.workdir)} 2>/dev/null"
        hidden = [*hidden, store_folder(None), *map(expanded, copy.values())]
        self._hidden = lying_under(map(Path.resolve, self._mounts), hidden)
        self.initial = first_files(
            rootfs, self.workdir, copy, self._mounts, hidden, network=network
        )
        if said := self._start(self.initial):
            self.close()
            raise not_started(said.decode(errors="replace"))

    def run(self, command: str, timeout: float = 120) -> Completed:
        """Run a command in bash, or else in sh, and wait for it. Its background processes go on.

        Each command starts in the working folder, with no input. Of a long output, the first and
        the last half of a MiB are kept.
        """
        if "\0" in command or len(command.encode(errors="replace")) > LONGEST_COMMAND:
            raise ToolError(f"a command may have at most {LONGEST_COMMAND:,} bytes, and no NUL.")
        made = self._run(Request(command, timeout, KEPT_OUTPUT, MOST_OUTPUT))
        return Completed(made.status, made.output.decode(errors="replace"), made.stopped)

    def read(self, path: str) -> str:
        """Return a file's text. Raises `OSError` if it cannot be read, or is over 16 MiB."""
        return self.read_bytes(path).decode(errors="replace")

    def read_bytes(self, path: str) -> bytes:
        limits = LARGEST_FILE, LARGEST_FILE
        return self._checked(Request(f"cat < {_quoted(path)}", _FILE_SECONDS, *limits), path)

    def write(self, path: str, content: str | bytes) -> None:
        """Write a file, and make its folders. Raises `OSError` if that fails."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        folder = _quoted(f"{PurePosixPath(path).parent}/.")
        command = f"[ -d {folder} ] || mkdir -p -- {folder} && cat > {_quoted(path)}"
        self._checked(Request(command, _FILE_SECONDS, KEPT_OUTPUT, MOST_OUTPUT, input=data), path)

    def snapshot(self) -> bytes:
        """Return all its own files, for `restore`. Processes are not part of it."""
        try:
            return packed(UpperLayers(self._uppers).changes(self._disk * 2))
        except TooLarge:
            raise ToolError("the workspace's files are too many, too deep or too large.") from None

    def restore(self, snapshot: bytes) -> None:
        """Go back to the files of a snapshot, of this or a like workspace. All processes end."""
        try:
            files = applied({}, unpacked(snapshot))
        except ValueError:
            raise UsageError("that is not a workspace's snapshot.") from None
        self.close()
        self._start(files)

    def close(self) -> None:
        """End every process, and drop the files. It may be called again, and from any thread."""
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, files: Files) -> bytes:
        """Start it with these files. Return why its shell would not start, or nothing."""
        cgroups.warn_of_missing_limits()
        group = cgroups.Cgroup(self._memory, self._processes)
        try:
            self._holder = holder = Holder(self._disk, group.entries, network=self._network)
        except BaseException:
            group.remove()
            raise
        self._closer = weakref.finalize(self, _destroy, holder, group)
        self._deadline: float | None = None
        """Set once it is being scored: when the verifier's time is up."""
        try:
            self._uppers = {name: f"{holder.state}/upper-{name}" for name in self.rootfs.layers}
            for folder in self._uppers.values():
                Path(folder).mkdir(0o755)
            self._layers = UpperLayers(self._uppers)
            self._layers.write(files)
            holder.mount(self.rootfs.layers)
            self._joining = "".join(f"echo 0 > {shlex.quote(str(e))} && " for e in group.entries)
            self._joining += cgroups.rough_limits(self._memory, self._processes)
            self._shell = self._new_shell(_AGENT)
            self._shells = [self._shell]
            if not (said := self._shell.start()) and (entrypoint := self.rootfs.entrypoint):
                self._run(Request(f"{shlex.join(entrypoint)} sleep infinity &", 5, 1024, MIB))
            return said
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | ValueError):
                raise not_started(str(error)) from None
            raise

    def _new_shell(self, number: int) -> Shell:
        """Return a shell. Each has the same mount points, so that none can move another's."""
        mounts = ["--size", str(min(self._disk, 64 * MIB)), "--tmpfs", "/dev/shm"]
        for mount in self._mounts:
            mounts += ["--ro-bind", str(mount), place := self.rootfs.resolved(str(mount))]
            for path in lying_under([source := mount.resolve()], self._hidden):
                covered = str(place / path.relative_to(source))
                mounts += ["--tmpfs", covered, "--remount-ro", covered]
        mounts += ["--bind", f"{STATE}/root/logs", "/logs"]
        private = number == _VERIFIER
        tests = ["--bind", f"{PRIVATE}/tests"] if private else ["--ro-bind", f"{STATE}/root{TESTS}"]
        rewards = self._rewards if private else f"{STATE}/root{REWARDS}"
        mounts += [*tests, TESTS, "--bind", rewards, REWARDS]
        return Shell(self._holder, number, mounts, self._preamble, self._joining)

    def _run(self, request: Request) -> Outcome:
        if not self._closer.alive:
            raise UsageError("this workspace has been closed.")
        if self._deadline is None:
            return self._shell.run(request)
        left = self._deadline - time.monotonic()
        made = self._shell.run(request._replace(seconds=min(request.seconds, left)))
        if made.stopped == "timeout" and left <= request.seconds:
            raise Fault("no_reward", "the verifier ran past its limit on time, and gave no reward.")
        return made

    def _checked(self, request: Request, path: str) -> bytes:
        made = self._run(request._replace(errors_apart=True))
        if made.status == 0:
            return made.output
        said = made.errors.decode(errors="replace").strip().rpartition(": ")[2]
        limit = f"it is over {LARGEST_FILE // MIB} MiB" if made.stopped == "output_limit" else None
        kind = FileNotFoundError if "such file" in said else OSError
        raise kind(f"{path}: {limit or said or made.stopped}")

    # What follows is for `WorkspaceEnv` and the episode loop.

    def take_changes(self, most_bytes: float) -> Changes:
        """Return what has changed since the last call. Raises `TooLarge`."""
        return self._layers.changes(most_bytes)

    def put_back(self, files: Files) -> None:
        """Have these as its files. Its processes go on, if the files can be changed under them."""
        if self.has_processes():
            with suppress(OSError, TooLarge):
                now = applied({}, UpperLayers(self._uppers).changes(math.inf))
                change_files(f"{self._holder.state}/root", now, files)
                self.take_changes(math.inf)
                return
        self.close()
        self._start(files)

    def has_processes(self) -> bool:
        return any(shell.has_processes() for shell in self._shells)

    def begin_scoring(self, seconds: float, *, shares_rewards: bool = False) -> None:
        """Have all further commands run as the verifier, for that long in all.

        It has `TESTS` and `REWARDS` to itself, and the agent's processes go on beside it.
        """
        for name in ("tests", "rewards"):
            Path(self._holder.state, "private", name).mkdir()
        self._rewards = f"{STATE}/root{REWARDS}" if shares_rewards else f"{PRIVATE}/rewards"
        self._shell = self._new_shell(_VERIFIER)
        self._deadline = time.monotonic() + seconds

    def add_tests(self, folder: Path) -> None:
        """Give the verifier a folder's files, in `TESTS`. Its scripts may be run."""
        tests = {
            path: entry._replace(mode=entry.mode | 0o111) if path.endswith(".sh") else entry
            for path, entry in folder_files(folder, "").items()
        }
        UpperLayers({"": f"{self._holder.state}/private/tests"}).write(tests)

    def verifiers_file(self, name: str) -> bytes | None:
        """End the verifier's processes, and return a file that it left in `REWARDS`, or None.

        It is read from outside, as the agent may have replaced any program inside.
        """
        self._shell.stop()
        return small_file(f"/proc/{self._holder.pid}/root{self._rewards}/{name}")

    def program_shell(self) -> tuple[Shell, socket.socket]:
        """Return a shell for an agent program, and a socket that listens where it can connect."""
        self._shells.append(shell := self._new_shell(_PROGRAM))
        return shell, self._holder.listen()


def _destroy(holder: Holder, group: cgroups.Cgroup) -> None:
    holder.close()
    group.remove()


def _quoted(path: str) -> str:
    if "\0" in path or not 0 < len(path) < 4096:
        raise OSError(f"{path[:60]!r} is not a path")
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
