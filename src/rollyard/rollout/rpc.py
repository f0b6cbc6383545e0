"""An object in a child process, with async methods that the parent calls over pipes.

`multiprocessing` would run the user's main script again, or fork a process that has threads.
"""

from __future__ import annotations

import asyncio
import errno
import itertools
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import cloudpickle

from rollyard.core.errors import (
    CostLimit,
    FatalFault,
    Fault,
    RollyardError,
    UsageError,
    as_fault,
    out_of,
)
from rollyard.util.timeouts import CallTimeout, Interrupted, has_watchdog, time_limit

CLOSE_SECONDS = 10.0
"""How long the environments of interrupted episodes get to close."""

_CREATE, _PING = "__init__", "__ping__"
_STOP_SIGNALS, _STOP_SECONDS = 16, 0.25
"""A child that has not begun to close after all these is frozen, and not just short of CPU."""
_CLOSING = 2**32 - 1
"""The number of the one message that answers no call: the child has begun to close."""
_HEADER = 12
"""Eight bytes of length, and four of the number that pairs an answer with its call."""


class WorkerProcess:
    """The parent's handle on a child process that hosts one object."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._numbers = itertools.count()
        self._closing = False
        self._waiting: dict[int, asyncio.Future[bytes | None]] = {}
        self._listener = asyncio.create_task(self._listen())

    @staticmethod
    async def start(**variables: str) -> WorkerProcess:
        """Start a child, with these extra environment variables."""
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | path | variables,
                limit=1 << 22,
                # Ctrl-C is then the parent's to handle, and one signal ends all that it started.
                start_new_session=True,
            )
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE, errno.EAGAIN):
                raise
            raise out_of("processes" if error.errno == errno.EAGAIN else "files") from None
        except RuntimeError:  # Before Python 3.12, asyncio starts a thread to wait for each child.
            raise out_of("threads") from None
        return WorkerProcess(process)

    @property
    def alive(self) -> bool:
        return not self._listener.done()

    @property
    def idle(self) -> bool:
        """Whether it lives, and has answered every call, even those that were given up on."""
        return self.alive and not self._waiting

    async def create(self, factory: Callable[..., object], *args: object) -> None:
        """Make the object that later calls go to, in place of any before it."""
        await self.call(_CREATE, factory, *args)

    async def call(self, method: str, *args: object) -> Any:
        """Call a method of the hosted object. Raises a `crash` fault if the child dies first."""
        assert self._process.stdin
        answer = None
        if self.alive:
            number = next(self._numbers) % _CLOSING
            self._process.stdin.write(_framed(number, (method, args)))
            self._waiting[number] = asyncio.get_running_loop().create_future()
            answer = await self._waiting[number]
        if answer is None:
            raise Fault(
                "crash", f"the episode's process {_describe_exit(self._process.returncode)}."
            )
        value, error = pickle.loads(answer)
        if error:
            raise error
        return value

    async def kill(self) -> None:
        if self._process.returncode is None:
            _kill(self._process.pid)
        await asyncio.shield(self._listener)

    async def stop(self) -> None:
        """Have it cancel its calls and close its object, and kill it if it does not."""
        try:
            # More than once, as a call may have begun just after the first.
            for _ in range(_STOP_SIGNALS if sys.platform != "win32" else 0):
                with suppress(ProcessLookupError):
                    if self._process.returncode is None:
                        os.kill(self._process.pid, signal.SIGTERM)
                await asyncio.wait([self._listener], timeout=_STOP_SECONDS)
                if self._closing or not self.alive:
                    await asyncio.wait([self._listener], timeout=CLOSE_SECONDS)
                    break
        finally:
            await self.kill()

    async def responds(self, seconds: float) -> bool:
        """Return whether its event loop runs within that time."""
        try:
            async with time_limit(seconds):
                await self.call(_PING)
        except (CallTimeout, Fault):
            return False
        return True

    async def _listen(self) -> None:
        """Match each answer to its call. When the child exits, wake the calls still waiting."""
        assert self._process.stdout
        with suppress(asyncio.IncompleteReadError):
            while True:
                header = await self._process.stdout.readexactly(_HEADER)
                answer = await self._process.stdout.readexactly(int.from_bytes(header[:8]))
                if (number := int.from_bytes(header[8:])) == _CLOSING:
                    self._closing = True
                elif not (waiter := self._waiting.pop(number)).done():
                    waiter.set_result(answer)
        _kill(self._process.pid)
        await self._process.wait()
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_result(None)


def _framed(number: int, message: object) -> bytes:
    """Return the pickled message, behind its header."""
    body: bytes = cloudpickle.dumps(message)
    return len(body).to_bytes(8) + number.to_bytes(4) + body


def picklable_error(error: RollyardError) -> RollyardError:
    """Return the error as one of our own classes, so that it survives pickling.

    An author's subclass may take other arguments than those that unpickling would give it.
    """
    if not isinstance(error, Fault):
        return UsageError(str(error))
    kind = next(each for each in (CostLimit, FatalFault, Fault) if isinstance(error, each))
    return kind(error.cause, error.message, error.traceback)


def _kill(group: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(group, signal.SIGTERM)
        else:
            os.killpg(group, signal.SIGKILL)


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class _Server:
    """The child's end: it runs each request on the hosted object, and sends back the answer."""

    def __init__(self, requests: BinaryIO, answers: BinaryIO) -> None:
        self._requests = requests
        self._answers = answers
        self._target: object = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()

        def stop(number: int, frame: object) -> None:
            loop.call_soon_threadsafe(stopping.set)
            if has_watchdog():
                raise Interrupted

        signal.signal(signal.SIGTERM, stop)
        threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        try:
            await stopping.wait()
            signal.signal(signal.SIGTERM, lambda number, frame: None)
            self._send(_framed(_CLOSING, None))
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if close := getattr(self._target, "close", None):
                await close()
        finally:
            _kill(os.getpid())

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        while len(header := self._requests.read(_HEADER)) == _HEADER:
            body = self._requests.read(int.from_bytes(header[:8]))
            loop.call_soon_threadsafe(self._begin, int.from_bytes(header[8:]), body)
        # The pipe closes however the parent died, and this thread sees it even if a tool hangs.
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(CLOSE_SECONDS)
        _kill(os.getpid())

    def _begin(self, number: int, body: bytes) -> None:
        task = asyncio.create_task(self._answer(number, body))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, number: int, body: bytes) -> None:
        try:
            method, args = pickle.loads(body)
            if method == _CREATE:
                self._target, value = args[0](*args[1:]), None
            elif method == _PING:
                value = None
            else:
                value = await getattr(self._target, method)(*args)
            answer = _framed(number, (value, None))
        except RollyardError as error:
            answer = _framed(number, (None, picklable_error(error)))
        except Exception as error:  # noqa: BLE001  (raised again in the parent)
            answer = _framed(number, (None, as_fault(error, "crash", "the episode's process")))
        self._send(answer)

    def _send(self, answer: bytes) -> None:
        with suppress(BrokenPipeError):
            self._answers.write(answer)
            self._answers.flush()


def _main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What an environment prints or reads must not meet the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if hasattr(os, "register_at_fork"):
        # A fork that outlived this process would keep the pipe open, and hide the crash.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, answers.fileno()))
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    asyncio.run(_Server(requests, answers).serve())


if __name__ == "__main__":
    _main()
