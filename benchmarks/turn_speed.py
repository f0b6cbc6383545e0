"""The CPU that a model's turn costs, beside Inspect's; and 2,000 episodes at once.

    python -m venv /tmp/inspect
    /tmp/inspect/bin/pip install inspect-ai "openai>=3.4" "agent-client-protocol<1"
    python benchmarks/turn_speed.py --inspect /tmp/inspect/bin/python

Start-up is set aside by taking the difference from a run of one turn.
"""

import argparse
import os
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from eval_speed import run
from slow_model import slow_model

HERE = Path(__file__).parent
ECHO = HERE / "echo.py"
ROUNDS = 3


def ours(url: str, episodes: int, turns: int) -> tuple[float, int]:
    """Return the CPU seconds of a whole run, and its number of turns."""
    flags = ("--count", episodes, "--max-turns", turns)
    cost = run(ECHO, "--model", "m", "--inference-url", url, *flags)
    return cost.cpu_seconds, cost.report["turns"]


def inspects(python: str, url: str, episodes: int, turns: int) -> tuple[float, int]:
    before = sum(os.times()[2:4])
    command = [python, HERE / "inspect_peer.py", url, str(episodes), str(turns)]
    calls = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return sum(os.times()[2:4]) - before, calls


def each_turn(play: Callable[[int, int], tuple[float, int]], episodes: int, turns: int) -> float:
    (start_up, _), (seconds, played) = play(1, 1), play(episodes, turns)
    return (seconds - start_up) / (played - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", metavar="PYTHON", help="a Python that has inspect-ai")
    python = parser.parse_args().inspect
    with slow_model(0) as url:
        for turns, episodes, theirs in ((20, 640, 64), (200, 64, 4), (3000, 4, 0)):
            rounds = []
            for _ in range(ROUNDS):
                peer = (
                    python and theirs and each_turn(partial(inspects, python, url), theirs, turns)
                )
                rounds.append((each_turn(partial(ours, url), episodes, turns), peer or 0))
            us, them = map(statistics.median, zip(*rounds, strict=True))
            beside = f"; Inspect {them * 1000:.1f} ms, 1/{them / us:.0f}" if them else ""
            print(f"a turn of {turns:,}: {us * 1000:.3f} ms of CPU{beside}", flush=True)
    with slow_model(1) as url:
        flags = ("--count", 2000, "--parallel", 2000, "--max-turns", 20)
        report = run(ECHO, "--model", "m", "--inference-url", url, *flags).report
        rate = report["turns"] / report["wall_seconds"]
        print(f"2,000 at once, a model of 1 s: {rate:,.0f} turns/s, {rate / 2000:.1%} of the ideal")


if __name__ == "__main__":
    main()
