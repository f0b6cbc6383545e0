"""What `rollyard eval` costs in time, memory and disk. Each row runs the real command."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from crafter_speed import WithoutPixels, original, rate
from rich.console import Console
from rich.table import Table
from slow_model import slow_model

ENDLESS = str(Path(__file__).with_name("endless.py"))
LATENCY, PARALLEL = 0.25, 128

Row = tuple[str, str, str, str, str]


@dataclass
class Cost:
    report: dict
    seconds: float
    """Of the whole command, from Python's start to the report's last line."""
    cpu_seconds: float
    memory: int
    """The peak of the resident memory of all its processes together."""
    disk: int


def run(*args: object) -> Cost:
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryFile() as out:
        command = [sys.executable, "-m", "rollyard", "eval", *map(str, args)]
        began, cpu, memory = time.perf_counter(), sum(os.times()[2:4]), 0
        process = psutil.Popen(
            [*command, "--store", store, "--json"], stdout=out, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                memory = max(memory, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        assert process.returncode == 0, f"{command} exited with {process.returncode}"
        out.seek(0)
        disk = sum(file.stat().st_size for file in Path(store).iterdir())
        return Cost(json.load(out), seconds, sum(os.times()[2:4]) - cpu, memory, disk)


def random_play() -> Iterator[Row]:
    peer = original(WithoutPixels(seed=0))
    rounds = [(rate(peer, 5), run("crafter", "--count", 2000)) for _ in range(3)]
    theirs = statistics.median(each for each, _ in rounds)
    ours = statistics.median(cost.report["env_steps"] / cost.seconds for _, cost in rounds)
    report = rounds[0][1].report
    yield (
        f"random, stored; {report['env_steps'] / report['turns']:.1f} steps a turn",
        f"{ours:,.0f} steps/s",
        f"original, no pixels: {theirs:,.0f}",
        f"{ours / theirs:.1f}×",
        "at least 10×",
    )
    few, many = rounds[0][1], run("crafter", "--count", 20_000)
    yield memory_row("random", few, many)


def model_play() -> Iterator[Row]:
    def played(url: str, episodes: int, turns: int) -> Cost:
        flags = ("--count", episodes, "--max-turns", turns, "--parallel", PARALLEL)
        return run(ENDLESS, "--model", "m", "--inference-url", url, *flags)

    with slow_model(LATENCY) as url:
        cost = played(url, 4 * PARALLEL, 30)
        turns, ideal = cost.report["turns"] / cost.report["wall_seconds"], PARALLEL / LATENCY
        cpu = cost.cpu_seconds / cost.report["turns"]
        yield (
            f"{PARALLEL} parallel, a model of {LATENCY * 1000:.0f} ms",
            f"{turns:.0f} turns/s; {cpu * 1000:.2f} ms of CPU each",
            f"ideal: {ideal:.0f}",
            f"{turns / ideal:.1%}",
            "at least 90%",
        )
        yield memory_row("a model", played(url, 256, 5), played(url, 2560, 5))
    with slow_model(0) as url:
        # Several episodes, less an all but empty store, so that SQLite's own pages hide nothing.
        empty = played(url, 1, 1).disk
        short, long = ((played(url, 16, turns).disk - empty) / 16 for turns in (100, 1000))
        yield (
            "disk, an episode of 1,000 turns",
            f"{long / 1000:,.0f} kB",
            f"100 turns: {short / 1000:,.0f} kB",
            f"{long / short:.1f}×",
            "at most 12×",
        )


def memory_row(policy: str, few: Cost, many: Cost) -> Row:
    return (
        f"memory, {policy}, {many.report['episodes']:,} episodes",
        f"{many.memory / 1e6:.0f} MB",
        f"{few.report['episodes']:,} episodes: {few.memory / 1e6:.0f} MB",
        f"{many.memory / few.memory:.2f}×",
        "at most 1.2×",
    )


def main() -> None:
    run("crafter", "--count", 1)  # Compiles the engine.
    table = Table("eval", "ours", "against", "ratio", "target")
    for row in (*random_play(), *model_play()):
        table.add_row(*row)
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
