"""Running a program for one episode, and ending all of it."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, Protocol

from rollyard.core.errors import Fault, out_of
from rollyard.rollout.programs.program import Function
from rollyard.util.processes import kill_marked

MOST_OUTPUT = 16 * 2**20
MOST_ERRORS = 256 * 2**20
KEPT_ERRORS = 64 * 2**10
_DRAIN_SECONDS = 0.5
"""A process that has left the group may hold the pipes open for ever."""
_REAPER = """
import os, sys
groups = set()
for line in sys.stdin:
    groups ^= {int(line)}
for group in groups:
    try: os.killpg(group, 9)
    except OSError: pass
for pid in os.listdir("/proc") if groups and os.path.isdir("/proc") else ():
    try:
        if sys.argv[1].encode() in open(f"/proc/{pid}/environ", "rb").read(): os.kill(int(pid), 9)
    except (OSError, ValueError): pass
"""


class Exit(NamedTuple):
    """How a program ended. `status` is negative for a signal, and None if it flooded its output."""

    status: int | None
    output: str
    left_children: bool = False


class Running(Protocol):
    """A program under way."""

    exited: asyncio.Future[Exit]

    async def stop(self) -> str:
        """End it if it still runs, and return the end of its standard error."""


class Reaper:
    """A small process that kills the programs' groups if this one dies, even by `kill -9`."""

    def __init__(self, mark: str) -> None:
        """It also kills each process that has the `mark` among its variables."""
        self._mark = mark
        self._process: subprocess.Popen[bytes] | None = None

    def toggle(self, group: int) -> None:
        """Begin to watch a group, or cease to."""
        command = [sys.executable, "-I", "-S", "-c", _REAPER, self._mark]
        self._process = self._process or subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % group)

    def close(self) -> None:
        if self._process:
            self._process.communicate()


class Command(asyncio.SubprocessProtocol):
    """A shell command, in a process group of its own."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, reaper: Reaper, mark: str) -> None:
        self._mark = mark
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[Exit] = self._loop.create_future()
        self._reaper = reaper
        self._output, self._errors, self._error_bytes = bytearray(), bytearray(), 0
        self._flooded = self._left_children = False

    @staticmethod
    async def start(
        command: str, prompt: str, variables: Mapping[str, str], reaper: Reaper
    ) -> "Command":
        running = Command(reaper, variables["ROLLYARD_MCP_URL"])
        try:
            await running._loop.subprocess_shell(
                lambda: running, command, env=variables, start_new_session=True
            )
        except (BlockingIOError, RuntimeError):
            raise out_of("processes") from None
        except OSError as error:
            raise Fault("program_not_started", f"the program could not start: {error}.") from None
        stdin = running._transport.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        if not stdin.is_closing():
            stdin.write(prompt.encode(errors="replace"))
            stdin.close()
        return running

    async def stop(self) -> str:
        if self._transport.get_returncode() is None:
            self._kill()
        await asyncio.shield(self.exited)
        return self._errors[-KEPT_ERRORS:].decode(errors="replace")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]
        self._reaper.toggle(self._transport.get_pid())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._output += b"" if self._flooded else data
        else:
            self._error_bytes += len(data)
            self._errors += data
            del self._errors[:-KEPT_ERRORS]
        if not self._flooded and (
            len(self._output) > MOST_OUTPUT or self._error_bytes > MOST_ERRORS
        ):
            self._flooded = True
            self._kill()

    def process_exited(self) -> None:
        self._left_children = self._kill()
        self._reaper.toggle(self._transport.get_pid())
        self._closing = self._loop.call_later(_DRAIN_SECONDS, self.connection_lost, None)

    def connection_lost(self, error: Exception | None) -> None:
        self._closing.cancel()
        self._transport.close()
        if not self.exited.done():
            status = None if self._flooded else self._transport.get_returncode()
            output = "" if self._flooded else self._output.decode(errors="replace")
            self.exited.set_result(Exit(status, output, self._left_children))

    def _kill(self) -> bool:
        """Kill the whole group, and what has left it. Return whether there was anything to kill."""
        found = False
        with suppress(OSError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)
            found = True
        return kill_marked(self._mark) or found


class Called:
    """A function as the program. A plain one runs on a thread, which cannot be ended."""

    def __init__(self, function: Function, prompt: str, variables: dict[str, str]) -> None:
        self._errors, self._stopped = "", False
        self._task = asyncio.create_task(self._run(lambda: function(prompt, variables), function))
        self.exited: asyncio.Future[Exit] = self._task

    async def stop(self) -> str:
        self._stopped = True
        self._task.cancel()
        await asyncio.wait([self._task], timeout=_DRAIN_SECONDS)
        return self._errors[-KEPT_ERRORS:]

    async def _run(self, call: Callable[[], object], function: Function) -> Exit:
        try:
            answer = call() if inspect.iscoroutinefunction(function) else await on_a_thread(call)
            answer = await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001  (a user's)
            if self._stopped or (isinstance(error, SystemExit) and not error.code):
                return Exit(0, "")
            self._errors = traceback.format_exc()
            return Exit(1, "")
        return Exit(0, "" if answer is None else f"{answer}\n")


def on_a_thread(call: Callable[[], object]) -> asyncio.Future[object]:
    """Call it on a daemon thread, so that one which hangs does not keep Python from exiting."""
    outcome: Future[object] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except BaseException as error:  # noqa: BLE001  (raised again in whoever waits)
                outcome.set_exception(error)

    threading.Thread(target=run, name="rollyard-program", daemon=True).start()
    return asyncio.wrap_future(outcome)
