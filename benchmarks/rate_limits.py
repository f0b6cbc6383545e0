"""`rollyard eval`, with its default settings, against servers that limit it or go down."""

import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from eval_speed import run
from slow_model import BURST, slow_model
from turn_speed import ECHO

LATENCY, EPISODES, TURNS, OUTAGE = 0.2, 100, 6, 120


def played(url: str) -> dict:
    flags = ("--count", EPISODES, "--max-turns", TURNS)
    return run(ECHO, "--model", "m", "--inference-url", url, *flags).report


def show(name: str, report: dict, ideal_seconds: float) -> None:
    share, refused = ideal_seconds / report["wall_seconds"], report["model"]["retries"]
    outcome = f"{report['failed']} failed, {refused} of {report['turns']} calls sent again"
    print(f"{name}: {share:.0%} of the rate that it allows; {outcome}", flush=True)


def main() -> None:
    calls = EPISODES * TURNS
    with slow_model(LATENCY, at_once=4) as url:
        show("four at once", played(url), calls * LATENCY / 4)
    with slow_model(LATENCY, rate=25) as url:
        show("25 a second", played(url), (calls - BURST) / 25)
    with ThreadPoolExecutor() as pool:
        with slow_model(1) as url:
            playing = pool.submit(played, url)
            time.sleep(5)
        time.sleep(OUTAGE)
        with slow_model(1, port=urlsplit(url).port or 0):
            waves = -(-EPISODES // 32)
            show("down for two minutes", playing.result(), OUTAGE + waves * TURNS)


if __name__ == "__main__":
    main()
