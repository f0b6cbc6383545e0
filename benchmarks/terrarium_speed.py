"""Steps a second of batched Terrarium, as ratios to `crafter` 1.8.3 without pixels in the same run;
and what the size of a world costs. Actions are random, and resets are included.
"""

import argparse
import statistics

import gymnasium
import numpy as np
from crafter_speed import Play, WithoutPixels, original, rate

import rollyard.gym  # noqa: F401
from rollyard.envs.terrarium.engine.state import World
from rollyard.util.machine import cores

WARM_UP = 600
"""Steps to let the worlds' episodes drift apart, so that resets come at their steady rate."""
NAME = "rollyard/Terrarium-v0"


def stepping(worlds: int, threads: int, **options: object) -> Play:
    envs = gymnasium.make_vec(NAME, worlds, autoreset_mode="SameStep", threads=threads, **options)
    allowed = envs.reset(seed=0)[1]["action_mask"][0].nonzero()[0]
    rng = np.random.default_rng(0)

    def step() -> int:
        envs.step(allowed[rng.integers(len(allowed), size=worlds)])
        return worlds

    for _ in range(WARM_UP):
        step()
    return step


def resetting(worlds: int, threads: int, size: int) -> Play:
    envs = gymnasium.make_vec(NAME, worlds, threads=threads, world_sizes=size)
    envs.reset(seed=0)
    return lambda: len(envs.reset()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--seconds", type=float, default=1.5, help="for each path, in each round")
    parser.add_argument("--rounds", type=int, default=5, help="the table gives their median")
    args = parser.parse_args()

    batch = args.worlds, args.threads
    paths = {
        "crafter": original(WithoutPixels(seed=0)),
        "vector": stepping(*batch),
        "spatial": stepping(*batch, observation="spatial"),
        **{f"steps at {size}": stepping(*batch, world_sizes=size) for size in (64, 512)},
        **{f"resets at {size}": resetting(*batch, size) for size in (64, 512)},
    }
    # The paths take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[rate(play, args.seconds) for play in paths.values()] for _ in range(args.rounds)]
    rates = dict(zip(paths, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for ours, theirs, target in (
        ("vector", "crafter", "at least 400"),
        ("spatial", "crafter", "at least 100"),
        ("steps at 64", "steps at 512", "at most 1.3"),
        ("resets at 64", "resets at 512", "at most 1.3"),
    ):
        ratio = rates[ours] / rates[theirs]
        both = f"{ours}: {rates[ours]:,.0f}/s, {theirs}: {rates[theirs]:,.0f}/s"
        print(f"{both}, {ratio:.2f}× ({target})")
    print(f"A world is {World.dtype.itemsize / 1000:.0f} kB at any size (under 256).")


if __name__ == "__main__":
    main()
