"""Runs `rollyard` in a fork of a process that has done its imports, which saves a second a time.

`python -m tests.forking FD` is that process. Each connection to the listening socket FD brings a
command's three streams, its arguments, folder and variables, and gets back its exit status.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

LOADED = [
    *("rollyard.cli", "rollyard.cli.running", "rollyard.runs.config", "rollyard.rollout.replay"),
    *("rollyard.policies.language", "rollyard.envs.crafter.env", "dotenv"),
    *("rollyard.envs.terrarium.env", "rollyard.envs.forge.env"),
]
STAND_IN = """
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as line:
    line.connect(sys.argv[1])
    socket.send_fds(line, [b"."], [0, 1, 2])
    line.sendall(json.dumps([sys.argv[2:], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    os._exit(int(line.recv(16)))
"""
"""The program that a test starts in the command's place."""


def await_command(listener):
    """Returns only in a fork, with the connection that it was made for."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Standard input ends when the tests do, however they end.
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        line, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return line
        line.close()
    os._exit(0)


def report_on(pid, line):
    """Send back the command's exit status, as a shell gives it; or end it if nobody waits."""

    def end_if_abandoned():
        line.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=end_if_abandoned, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    line.sendall(b"%d" % (status if status >= 0 else 128 - status))
    os._exit(0)


def main():
    for name in LOADED:
        import_module(name)
    gc.freeze()
    line = await_command(socket.socket(fileno=int(sys.argv[1])))
    streams = socket.recv_fds(line, 1, 3)[1]
    with line.makefile() as request:
        sys.argv[1:], folder, variables = json.loads(request.readline())
    if pid := os.fork():
        report_on(pid, line)
    line.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    runpy.run_module("rollyard", run_name="__main__")


if __name__ == "__main__":
    main()
