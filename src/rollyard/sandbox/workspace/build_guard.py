"""Runs an image's build, and ends it once standard input closes, as it does if rollyard dies.

Podman leaves a step running and its container behind if it is signalled itself. So the step is
killed, and Podman cleans up as after any other that fails.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

_ROUNDS, _ROUND_SECONDS = 3, 2.0


def main() -> None:
    build = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    threading.Thread(target=_end_at_close, args=(build,), daemon=True).start()
    sys.exit(build.wait())


def _end_at_close(build: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    for _ in range(_ROUNDS):
        with suppress(psutil.Error, OSError):
            for each in psutil.Process(build.pid).children(recursive=True):
                if not Path(f"/proc/{each.pid}/ns/pid").samefile("/proc/self/ns/pid"):
                    each.kill()
        time.sleep(_ROUND_SECONDS)
    build.terminate()


if __name__ == "__main__":
    main()
