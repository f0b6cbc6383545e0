"""`rollyard eval terrarium --policy CHECKPOINT` with all its trials, beside release 0.1.0.

That release trains the network, so that both can play it. `make setup` installs it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RELEASE = {"PYTHONPATH": str(Path(sys.prefix, "peers", "rollyard-0.1.0"))}


def run(folder: str, variables: dict[str, str], *args: object) -> tuple[float, dict]:
    store = tempfile.mkdtemp(dir=folder)
    command = [sys.executable, "-m", "rollyard", *map(str, args), "--store", store, "--json"]
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    return time.perf_counter() - began, json.loads(done.stdout)


def findings(report: dict) -> list[object]:
    """Return the mean of each survival, lift and pass rate, and which modes pass."""
    tables = report["evaluation"]
    cells = {"sampled": "survival", "greedy": "survival", "lift": "lift", "commands": "pass_rate"}
    means = [round(row[cell]["value"], 6) for name, cell in cells.items() for row in tables[name]]
    return [*means, *(row["passes"] for row in tables["lift"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--checkpoint", help="one of format 1, in place of a new training")
    with tempfile.TemporaryDirectory() as folder:
        if not (network := parser.parse_args().checkpoint):
            network, brief = f"{folder}/network", ("--set=steps=700000", "--set=eval_episodes=2")
            run(folder, RELEASE, "train", "terrarium", "--out", network, *brief)
        playing = "eval", "terrarium", "--policy", network
        # These compile the kernels. The release has none that only its trials use.
        run(folder, RELEASE, *playing, "--count", 1, "--no-trials")
        run(folder, {}, *playing, "--count", 1)
        (first, now), (old, before), (last, _) = (
            run(folder, v, *playing) for v in ({}, RELEASE, {})
        )
    new = (first + last) / 2
    same = [a == b for a, b in zip(findings(before), findings(now), strict=True)]
    print(f"{now['turns']:,} stored turns; {sum(same)} of {len(same)} findings are the same")
    print(f"0.1.0: {old:.1f} s; now: {first:.1f} and {last:.1f} s; {old / new:.1f}× (at least 5)")


if __name__ == "__main__":
    main()
