"""A process that runs one module's functions, for a library that cannot share ours."""

import atexit
import faulthandler
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import IO, Any

from rollyard.core.errors import Fault, RollyardError, as_fault


class Stopped(Fault):
    """A call ran out of time or crashed, and took the process with it."""


class LibraryProcess:
    """A child with a fixed hash seed, an empty folder and no output, which takes a call at a time.

    It starts with the first call, and again after one that stopped it. It is no sandbox.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()
        atexit.register(self._held.close)

    def call(self, timeout: float, function: str, *arguments: object) -> Any:
        """Return the function's result, or raise what it did as one of our own errors."""
        with self._lock:
            value, error = self._exchange((timeout, function, arguments))
        if error:
            raise error
        return value

    def _exchange(self, request: tuple[float, str, object]) -> tuple[Any, RollyardError | None]:
        child, self._child = self._child, None  # If this is interrupted, it is out of step.
        if child is None or child.poll() is not None:
            child = self._start()
        assert child.stdin
        assert child.stdout
        try:
            _send(child.stdin, request)
            answer = pickle.load(child.stdout)
        except (EOFError, BrokenPipeError):
            if child.wait() == -signal.SIGKILL:  # From outside, so it says nothing of the call.
                raise Fault("crash", f"the library's process was killed in {request[1]}.") from None
            message = f"the library's {request[1]} crashed, or took over {request[0]:g} s."
            raise Stopped("timeout", message) from None
        self._child = child
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        self._held.close()
        path = os.pathsep.join(filter(None, sys.path))
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._held.enter_context(tempfile.TemporaryDirectory()),
            env=os.environ | {"PYTHONHASHSEED": "0", "PYTHONPATH": path},
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        self._held.callback(child.communicate)
        self._held.callback(child.kill)
        if not (child.stdout and child.stdout.read(1)):
            raise Fault("crash", f"{self._module} could not be imported. Its error is above.")
        return child


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve(name: str) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    module = importlib.import_module(name)
    os.dup2(nowhere, 2)
    os.write(answers.fileno(), b".")
    while True:
        timeout, function, arguments = pickle.load(requests)
        # Unlike a thread or a signal's handler, this also ends a call that is stuck in C code.
        faulthandler.dump_traceback_later(timeout, exit=True)
        try:
            answer: tuple[object, object] = getattr(module, function)(*arguments), None
        except RollyardError as error:
            answer = None, error
        except Exception as error:  # noqa: BLE001  (raised again in the parent)
            answer = None, as_fault(error, "library_error", f"the library's {function}")
        faulthandler.cancel_dump_traceback_later()
        _send(answers, answer)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve(sys.argv[1])
