"""The CPU that the gateway adds to a program's call, and 256 programs' calls at once."""

import shlex
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from slow_model import slow_model
from turn_speed import ECHO

import rollyard

CALLER = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("caller.py"))])
AT_ONCE, LATENCY = 256, 2


def played(url: str, arguments: str, programs: int) -> rollyard.Report:
    policy = rollyard.language_model("m", inference_url=url)
    with tempfile.TemporaryDirectory() as store:
        choices = {"seeds": range(programs), "parallel": programs, "store": store}
        report = rollyard.evaluate(str(ECHO), policy, program=f"{CALLER} {arguments}", **choices)
    assert not report.failed, report.failures
    return report


def each_call(url: str, path: str) -> float:
    """Return this process's CPU seconds for a call, which include recording it."""
    began = time.process_time()
    calls = played(url, f"{path} 200", 32).model.calls
    return (time.process_time() - began) / calls


def at_once(url: str) -> float:
    """Return the seconds from when all the programs are ready until each has made five calls."""
    with tempfile.TemporaryDirectory() as folder:
        began = []

        def release() -> None:
            while len([*Path(folder).iterdir()]) < AT_ONCE:
                time.sleep(0.1)
            began.append(time.perf_counter())
            Path(folder, "go").touch()

        threading.Thread(target=release, daemon=True).start()
        played(url, f"chat/completions 5 {folder}", AT_ONCE)
        return time.perf_counter() - began[0]


def main() -> None:
    with slow_model(0) as url:
        played(url, "messages 1", 1)
        for name, path in (("passed on", "chat/completions"), ("translated", "messages")):
            seconds = statistics.median(each_call(url, path) for _ in range(3))
            print(f"{name}: {seconds * 1000:.2f} ms of CPU a call", flush=True)
    with slow_model(LATENCY) as url:
        share = 5 * LATENCY / at_once(url)
        print(f"{AT_ONCE} programs at once, a model of {LATENCY} s: {share:.0%} of the ideal rate")


if __name__ == "__main__":
    main()
