"""Running a command in a worker process, under a parent that can always end it.

An environment's call that is stuck in C code freezes its process, signal handlers and all. The
parent then kills the worker, and starts the command once more with each episode in a process of
its own. However the command ends, the parent leaves no process behind.
"""

import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn, TypeAlias

from rollyard.util import heartbeat
from rollyard.util.heartbeat import Board, RunningCall
from rollyard.util.processes import kill_descendants

Handler: TypeAlias = Callable[[int, FrameType | None], object]

_TICK = 0.1
_MARGIN = 0.5
"""The seconds past a call's limit in which the worker may still end it by itself."""
_FROZEN_WHILE_STOPPING = 2.0
_LAST_SIGNAL = 3
"""The worker is asked to stop by the first signal, is hurried by the second, and is then killed."""
_SET_DEATH_SIGNAL, _SET_SUBREAPER = 1, 36


@dataclass(frozen=True, slots=True)
class Restart:
    """What the worker before this one left: its run, and the call that froze it, if known."""

    run_id: str | None
    stuck: RunningCall | None


restart: Restart | None = None
_on_stop: Handler | None = None
"""What a worker does when it is asked to stop. It is None in any other process."""


def supervise(*, restarts: bool = True, grace_seconds: float = 20.0) -> None:
    """Fork, and return only in the worker. Call it before any thread is started.

    After Ctrl-C, SIGTERM or SIGHUP, the worker has `grace_seconds` to end. Without `fork`, as on
    Windows, there is no supervisor.
    """
    global restart
    if not hasattr(os, "fork") or _on_stop:
        return None
    _prctl(_SET_SUBREAPER, 1)
    while True:
        board, parent = Board(), os.getpid()
        # Until each side has its handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, (*_stop_signals(), signal.SIGUSR2))
        if not (worker := os.fork()):
            return _become_worker(board, parent)
        watch = _Watch(worker, board, grace_seconds, restarts and not restart)
        status = watch.wait()
        _end_descendants()
        died = status < 0 or (not board.ended and bool(board.calls()))
        if died and (watch.signals or not watch.may_restart):
            then = f" To go on, give --run-id {board.run_id}" if board.run_id else ""
            print(
                f"error: {_why(watch, status)} Its environments were not closed.{then}",
                file=sys.stderr,
            )
            _exit_like(status or 1, watch.signals)
        if not died:
            _exit_like(status, watch.signals)
        restart = Restart(board.run_id, watch.stuck)
        print(
            f"warning: {_why(watch, status)} Going on with --isolation process.",
            file=sys.stderr,
        )


@contextmanager
def on_stop(handler: Handler, *numbers: int) -> Iterator[None]:
    """Handle each request to stop: in a worker its supervisor's, and elsewhere those signals."""
    global _on_stop
    if usual := _on_stop:
        _on_stop = handler
    before = {} if usual else {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        _on_stop = usual
        for number, each in before.items():
            signal.signal(number, each)


def is_worker() -> bool:
    return _on_stop is not None


def _stop_signals() -> list[int]:
    """Return those that this process does not ignore, as `nohup` has it ignore SIGHUP."""
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _become_worker(board: Board, parent: int) -> None:
    """Set up the forked child: its heartbeat, its signals, and its death with the parent."""
    global _on_stop
    _prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    heartbeat.attach(board)
    _on_stop = signal.default_int_handler
    counts, numbers = {"direct": 0, "forwarded": 0}, (*_stop_signals(), signal.SIGUSR2)

    def handle(number: int, frame: FrameType | None) -> None:
        # A terminal signals both processes, and so one Ctrl-C arrives here twice.
        before = max(counts.values())
        counts["forwarded" if number == signal.SIGUSR2 else "direct"] += 1
        if _on_stop and max(counts.values()) > before:
            _on_stop(signal.SIGINT, frame)

    def leave() -> None:
        global _on_stop
        _on_stop = None
        heartbeat.attach(None)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=leave)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in numbers:
        signal.signal(number, handle)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


class _Watch:
    """The supervisor's side, for one worker. It counts its own ticks, so a pause costs no time."""

    def __init__(self, worker: int, board: Board, grace_seconds: float, may_restart: bool) -> None:
        self.may_restart = may_restart
        self.signals: list[int] = []
        self.froze = False
        self.stuck: RunningCall | None = None
        self._worker, self._board, self._grace = worker, board, grace_seconds

    def wait(self) -> int:
        """Return the worker's exit status, which is negative if a signal ended it."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        for number in _stop_signals():
            signal.signal(number, self._forward)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _stop_signals())
        beats, still, stopping = -1, 0.0, 0.0
        while True:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:  # Orphans come here too.
                if ended[0] == self._worker:
                    return os.waitstatus_to_exitcode(ended[1])
            if select.select([woken], [], [], _TICK)[0]:
                os.read(woken, 1024)
                continue
            beats, still = self._board.beats, still + _TICK if self._board.beats == beats else 0.0
            stopping += _TICK if self.signals else 0.0
            if stopping > self._grace or (still > _MARGIN and self._is_frozen(still)):
                os.kill(self._worker, signal.SIGKILL)

    def _forward(self, number: int, frame: object) -> None:
        self.signals.append(number)
        last = len(self.signals) >= _LAST_SIGNAL
        with suppress(ProcessLookupError):
            os.kill(self._worker, signal.SIGKILL if last else signal.SIGUSR2)

    def _is_frozen(self, still: float) -> bool:
        """Return whether a call has frozen the worker, after `still` seconds with no beat."""
        if not (calls := self._board.calls()):
            return False
        if self.signals:
            self.froze = still > _FROZEN_WHILE_STOPPING
            return self.froze
        if not self.may_restart or still < max(call.seconds for call in calls) + _MARGIN:
            return False
        beats, stuck = self._board.beats, _computing(self._worker, calls)
        if self._board.beats == beats:
            self.froze, self.stuck = True, stuck
        return self.froze


def _computing(pid: int, calls: list[RunningCall]) -> RunningCall | None:
    """Return the call whose thread computes, if just one does. The others wait for its GIL."""
    import psutil

    def times() -> dict[int, float]:
        return {each.id: each.user_time + each.system_time for each in worker.threads()}

    with suppress(psutil.Error):
        worker = psutil.Process(pid)
        before = times()
        time.sleep(0.25)
        used = {thread: now - before.get(thread, 0) for thread, now in times().items()}
        busy = [call for call in calls if used.get(call.thread_id, 0) > 0.025]
        return busy[0] if len(busy) == 1 else None
    return None


def _end_descendants() -> None:
    """Kill and reap all that the worker left. A child that hosts episodes may first close them."""
    deadline = time.monotonic() + _FROZEN_WHILE_STOPPING
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                if time.monotonic() > deadline or not _has_hosts():
                    kill_descendants(os.getpid())
                if time.monotonic() > deadline + _FROZEN_WHILE_STOPPING:
                    return  # It is another user's, or cannot be killed.
                time.sleep(0.02)


def _has_hosts() -> bool:
    """Return whether any child process still hosts episodes."""
    import psutil

    with suppress(psutil.Error):
        return any("rollyard.rollout.rpc" in each.cmdline() for each in psutil.Process().children())
    return True


def _why(watch: _Watch, status: int) -> str:
    """Return a sentence that says how the worker died."""
    if status >= 0:
        return f"a call made the worker exit with status {status}."
    if not watch.froze:
        return f"the worker was ended by signal {-status} ({signal.strsignal(-status)})."
    what = f"{watch.stuck.name} is" if watch.stuck else "a call is"
    return f"the worker froze, as {what} stuck in C code."


def _exit_like(status: int, signals: list[int]) -> NoReturn:
    """Exit as the worker did; or, if it was stopped, as a shell reports the signal."""
    if signals and (status < 0 or status == 128 + signal.SIGINT):
        os._exit(128 + signals[0])
    os._exit(128 - status if status < 0 else status)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
