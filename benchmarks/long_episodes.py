"""The peak memory of exporting, viewing and serving one very long episode of a language model.

python benchmarks/long_episodes.py
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from rich.console import Console
from rich.table import Table
from serve_speed import KEY, listening, ours
from slow_model import slow_model

ENDLESS = str(Path(__file__).with_name("endless.py"))
TURNS, SERVED_TURNS = 3000, 1000
COMMAND = [sys.executable, "-m", "rollyard"]


def peak_of_command(*args: object) -> float:
    process = subprocess.Popen([*COMMAND, *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, args
    return usage.ru_maxrss * 1024 / 1e6


def peak_of_server(server: psutil.Process) -> float:
    """Return the peak of its worker, plus the pages that a supervisor does not share with it."""
    workers = server.children(recursive=True)
    states = (Path(f"/proc/{each.pid}/status").read_text() for each in workers or [server])
    peak = sum(int(re.findall(r"VmHWM:\s*(\d+)", each)[0]) for each in states) * 1024
    return (peak + (server.memory_full_info().uss if workers else 0)) / 1e6


def fetch(url: str, body: str | None = None) -> int:
    """Return the size of the reply, which is not kept."""
    request = Request(url, body and body.encode(), {"X-API-Key": KEY})
    with build_opener(ProxyHandler({})).open(request) as reply:
        return sum(map(len, iter(lambda: reply.read(1 << 20), b"")))


def main() -> None:
    table = Table("one episode", "peak memory", "output", "against 300 MB")

    def add(what: str, peak: float, size: int) -> None:
        table.add_row(what, f"{peak:.0f} MB", f"{size / 1e6:,.1f} MB", f"{peak / 300:.2f}×")

    with slow_model(0) as model, tempfile.TemporaryDirectory() as folder:
        store, out = ("--store", folder), Path(folder, "out")
        playing = "--model", "m", "--inference-url", model, "--max-turns", TURNS
        peak_of_command("eval", ENDLESS, *playing, "--count", 1, "--run-id", "r", *store)
        for kind in ("jsonl", "sft"):
            peak = peak_of_command("export", "r", "--format", kind, "--out", out, *store)
            add(f"export --format {kind}, {TURNS:,} turns", peak, out.stat().st_size)
        viewer = listening(lambda port: ["-m", "rollyard", "view", *store, "--port", port])
        with viewer as (url, view):
            turns = (f"turn?number={number}&" for number in (1, TURNS // 2, TURNS))
            size = sum(fetch(f"{url}/api/{path}id=r/0/0") for path in ("episode?", *turns))
            add(f"view, {TURNS:,} turns", peak_of_server(view), size)
        with ours(ENDLESS) as (url, server):
            rollout = {
                "env": {"config": {"max_turns": SERVED_TURNS}},
                "policy": {"config": {"model": "m", "inference_url": model}},
                "record": {"return_trace": True, "trace_format": "full"},
            }
            size = fetch(f"{url}/rollout", json.dumps(rollout))
            add(f"/rollout with a full trace, {SERVED_TURNS:,} turns", peak_of_server(server), size)
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
