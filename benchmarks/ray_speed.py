"""A run on Ray against the same run on the local executor, and the pace at which a driver stores.

Both runs are the whole `rollyard eval` command on the same cores, so Ray's includes starting and
stopping a cluster of one node.
"""

import argparse
import itertools
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from rollyard import Store
from rollyard.core.seeds import Seeds
from rollyard.runs.evaluate import run_eval
from rollyard.runs.plan import Plan, RunDraft
from rollyard.util.aio import run_blocking
from rollyard.util.machine import cores

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cluster import kept_local


def run(folder, name, count, *more):
    command = [sys.executable, "-m", "rollyard", "eval", "crafter", "--count", str(count)]
    command += ["--run-id", name, "--store", folder, "--json", *more]
    began = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, check=True, env=os.environ | kept_local(folder)
    )
    return time.perf_counter() - began, json.loads(done.stdout)


class Arrivals:
    """Workers that cost nothing: real episodes, in pickled batches, as fast as they are taken."""

    main_role = "policy"

    def __init__(self, store, run_id):
        self.run = store.run(run_id)
        results = itertools.islice(store.results(run_id), 100)
        self.batch = pickle.dumps([store.played(each.id) for each in results])

    async def open(self):
        return RunDraft(replace(self.run, metrics={}), None, 1, None)

    async def execute(self, todo, parallel, keep):
        self.began = time.perf_counter()
        while pending_results := [*itertools.islice(todo, 100)]:
            for pending, played in zip(pending_results, pickle.loads(self.batch), strict=False):
                played.result.run_id, played.result.seed = pending.run_id, pending.seed
                await keep(played)

    async def close(self):
        pass

    def stored(self, result):
        self.ended = time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60, help="of the local run")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        run(folder, "warm", 10)
        count = int(seconds * 2000 / run(folder, "pace", 2000)[1]["wall_seconds"])
        here, local = run(folder, "here", count)
        there, on_ray = run(folder, "there", count, "--ray", "local")
        assert (local["mean_return"], local["turns"]) == (on_ray["mean_return"], on_ray["turns"])
        print(f"{count:,} random Crafter episodes of {local['turns'] / count:.0f} turns")
        print(f"local: {here:.1f} s; Ray: {there:.1f} s; {there / here:.2f}× (at most 1.3)")

        store, many = Store(folder), 50_000
        arrivals = Arrivals(store, "here")
        plan = Plan(seeds=Seeds.of(range(many)), run_id="stored")
        run_blocking(run_eval(arrivals, plan, store, on_episode=arrivals.stored))
        rate, each = (
            many / (arrivals.ended - arrivals.began),
            count / local["wall_seconds"] / cores(),
        )
        print(f"one driver stores {rate:,.0f} episodes/s, of {len(arrivals.batch) / 1e5:.1f} kB")
        print(f"one core plays {each:,.0f}/s, so it can feed {rate / each:.0f} workers")


if __name__ == "__main__":
    main()
