"""Steps a second of batched Crafter, as ratios to `crafter` 1.8.3 in the same run.

Actions are random, and resets are included. To add Craftax-Classic, whose resets are left out:

    python benchmarks/crafter_speed.py --craftax PYTHON_THAT_HAS_CRAFTAX
"""

import argparse
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import crafter
import gymnasium
import numpy as np
from rich.console import Console
from rich.table import Table

import rollyard.gym  # noqa: F401
from rollyard.util.machine import cores

POOL = 1024
WARM_UP = 1000
"""Steps to let the worlds' episodes drift apart, so that resets come at their steady rate."""

Play = Callable[[], int]
"""Plays a while, and returns the number of steps."""


class WithoutPixels(crafter.Env):
    def _obs(self) -> None:
        return None


def original(env: crafter.Env) -> Play:
    rng = np.random.default_rng(0)
    env.reset()  # Compiles its noise.

    def episode() -> int:
        env.reset()
        steps = 1
        while not env.step(rng.integers(17))[2]:
            steps += 1
        return steps

    return episode


def batch(worlds: int, threads: int, **options: object) -> Play:
    # In this mode every step of every world is a step of the game, and none is spent on a reset.
    envs = gymnasium.make_vec(
        "rollyard/Crafter-v0", worlds, autoreset_mode="SameStep", threads=threads, **options
    )
    envs.reset(seed=0)
    rng = np.random.default_rng(0)

    def step() -> int:
        envs.step(rng.integers(17, size=worlds))
        return worlds

    for _ in range(WARM_UP):
        step()
    return step


def rate(play: Play, seconds: float) -> float:
    steps, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < seconds:
        steps += play()
    return steps / elapsed


def craftax(python: str, worlds: int, seconds: float) -> float:
    peer = Path(__file__).with_name("craftax_peer.py")
    output = subprocess.check_output([python, peer, str(worlds), str(seconds)], text=True)
    return float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--worlds", type=int, default=1024)
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--seconds", type=float, default=3, help="for each path, in each round")
    parser.add_argument("--rounds", type=int, default=5, help="the table gives their median")
    parser.add_argument("--craftax", metavar="PYTHON", help="an interpreter that has craftax")
    args = parser.parse_args()

    blind, seeing = "original, no pixels", "original, pixels"
    fresh, pooled, pixels = "symbolic, fresh worlds", f"symbolic, pool of {POOL}", "pixels"
    paths = {
        blind: original(WithoutPixels(seed=0)),
        seeing: original(crafter.Env(seed=0)),
        fresh: batch(args.worlds, args.threads),
        pooled: batch(args.worlds, args.threads, world_pool=POOL),
        pixels: batch(args.worlds, args.threads, observation="pixels"),
    }
    # The paths take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[rate(play, args.seconds) for play in paths.values()] for _ in range(args.rounds)]
    rates = dict(zip(paths, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    targets = [(fresh, blind, 200), (pooled, blind, 1500), (pixels, seeing, 100)]
    if args.craftax:
        peer = "Craftax-Classic, no resets"
        sizes = {256, args.worlds}  # It gets the batch size that suits it better.
        rates[peer] = max(craftax(args.craftax, size, args.seconds) for size in sizes)
        targets.insert(1, (fresh, peer, 15))

    title = f"{args.worlds} worlds on {args.threads} threads"
    table = Table("batch", "steps/s", "against", "steps/s", "ratio", "target", title=title)
    for ours, theirs, target in targets:
        ratio = f"{rates[ours] / rates[theirs]:,.0f}×"
        table.add_row(
            ours, f"{rates[ours]:,.0f}", theirs, f"{rates[theirs]:,.0f}", ratio, f"{target:,}×"
        )
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
