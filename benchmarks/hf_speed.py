"""Parallel episodes through `hf:`, beside release 0.1.0 and `transformers serve`.

All sample greedily in float32, so their replies should be the same. 0.1.0 keeps no cache between
turns; `make setup` installs it. A rate leaves out the loading of the model.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from rollyard import Store

RELEASE = {"PYTHONPATH": str(Path(sys.prefix, "peers", "rollyard-0.1.0"))}
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
BATCHING = "--continuous-batching --cb-block-size 32 --cb-num-blocks 2048 --cb-max-batch-tokens 512"
"""The faster mode of `transformers serve`. It shares prefixes by the block, so those are small."""


def play(args: argparse.Namespace, policy: list[str], variables: dict[str, str]) -> dict:
    """Return the seconds of the slowest episode, each reply, and the prompts' tokens."""
    sizes = f"--count {args.episodes} --parallel {args.episodes} --max-turns {args.turns}"
    flags = f"{sizes} --max-tokens {args.max_tokens} --temperature 0 --run-id it --json".split()
    with tempfile.TemporaryDirectory() as folder:
        env = Path(__file__).with_name("sums.py")
        command = [sys.executable, "-m", "rollyard", "eval", env, *policy, *flags]
        environment = os.environ | QUIET | variables
        done = subprocess.run([*command, "--store", folder], env=environment, capture_output=True)
        if done.returncode or json.loads(done.stdout)["failed"]:
            sys.exit(done.stderr.decode()[-2000:])
        store = Store(folder)
        results = [*store.results("it")]
        turns = [turn for each in results for turn in store.episode(each.id).turns]
    return {
        "seconds": max(each.seconds for each in results),
        "replies": [turn.decision.reply for turn in turns],
        "tokens": sum(each.usage.prompt_tokens for each in results),
    }


@contextmanager
def served(model: str) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    flags = f"{BATCHING} --dtype float32 --host {address[0]} --port {address[1]}"
    command = [Path(sys.executable).with_name("transformers"), "serve", model, *flags.split()]
    with subprocess.Popen(command, env=os.environ | QUIET, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(address):
                        break
                time.sleep(0.5)
            yield f"http://{address[0]}:{address[1]}/v1"
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=16)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--max-tokens", type=int, default=6)
    args = parser.parse_args()
    model = snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"])

    def show(name: str, run: dict) -> None:
        same = sum(a == b for a, b in zip(run["replies"], ours["replies"], strict=True))
        print(
            f"{name}: {run['seconds']:.0f} s, {len(run['replies']) / run['seconds']:.2f} turns a "
            f"second, {run['tokens']:,} tokens in prompts; hf: is "
            f"{run['seconds'] / ours['seconds']:.1f}× as fast; {same} of {len(run['replies'])} "
            "replies are the same",
            flush=True,
        )

    local = ["--policy", f"hf:{model}"]
    show("hf:", ours := play(args, local, {}))
    show("0.1.0 (at least 5×)", play(args, local, RELEASE))
    with served(model) as url:
        remote = ["--model", model, "--inference-url", url, "--request-timeout", "3600"]
        show("transformers serve", play(args, remote, {}))


if __name__ == "__main__":
    main()
