"""Environments whose tools hang in each way that has held up a run."""

import asyncio
import ctypes
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rollyard import Env, Step, tool


class Stuck(Env):
    """Hangs on the chosen seeds. Each instance that is reset and not closed leaves a file."""

    open_options = ("how",)

    def __init__(self, how: str = "", on: tuple[int, ...] = (1,), pause: float = 0.0):
        self.how, self.on, self.pause = how, on, pause

    def reset(self, seed):
        self.seed, self.mark = seed, Path(f"open-{seed}-{os.getpid()}")
        self.mark.touch()
        return "Act."

    @tool
    def act(self):
        """Do it."""
        time.sleep(self.pause)
        match self.how if self.seed in self.on else "":
            case "power":
                Path("stuck").touch()
                pow(9, 9**9)
            case "regex":
                re.match(r"(a+)+$", "a" * 64 + "b")
            case "holds_gil":
                ctypes.PyDLL(None).sleep(600)
            case "pool":
                with ThreadPoolExecutor() as pool:
                    pool.submit(time.sleep, 600).result()
            case "to_thread":
                return asyncio.to_thread(time.sleep, 600)
            case "subprocess":
                subprocess.run(["sh", "-c", "sleep 600 & echo $! > sleeper; wait"], check=False)
            case "sleep":
                time.sleep(600)
            case "exit":
                os._exit(0)
            case "system":
                os.system("sleep 600")
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
        return Step("Done.", reward=1.0, done=True)

    def close(self):
        if hasattr(self, "mark"):
            self.mark.unlink()


class StuckAway(Stuck):
    """Hangs on the first seed that another process than `home` plays. Until then it is slow."""

    def __init__(self, home: int):
        super().__init__("power", ())
        self.home = home

    def reset(self, seed):
        first = Path("first")
        if os.getpid() != self.home and not first.exists():
            first.write_text(str(seed))
        self.on, self.pause = ((int(first.read_text() or -1),), 0) if first.exists() else ((), 0.3)
        return super().reset(seed)


class Scripted(Env):
    """Uses what a plain script may."""

    isolation = "process"

    def reset(self, seed):
        return "Act."

    @tool
    def act(self) -> Step:
        """Do it."""
        signal.signal(signal.SIGALRM, signal.signal(signal.SIGALRM, signal.SIG_IGN))
        return Step("Done.", asyncio.run(asyncio.sleep(0, 1.0)), done=True)
