"""How long each of the viewer's pages takes in Chromium, with 1,000 episodes stored and 100,000.

Each store has two finished runs and one that was killed, made of real Crafter episodes that are
repeated under new seeds. Every round starts a new viewer, so nothing is remembered from before.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from rollyard import Store, evaluate
from rollyard.store.report_cache import keep_overview
from rollyard.store.stored_episode import StoredEpisode

ROUNDS = 7
SHARES = {"a": 0.5, "b": 0.25, "killed": 0.25}


def fill(store: Store, source: Store, episodes: int) -> None:
    played = [source.played(result.id) for result in source.results("source")]
    for name, share in SHARES.items():
        count = int(episodes * share)
        run = replace(source.run("source"), id=name, planned=count * (1 + (name == "killed")))
        store.update_run(name, lambda _, run=run: run)
        copies = ((seed, played[seed % len(played)]) for seed in range(count))
        store.add(
            [StoredEpisode(replace(p.result, run_id=name, seed=s), p.trace) for s, p in copies]
        )
        if name != "killed":
            keep_overview(store, store.report(name))


def pages(episodes: int) -> dict[str, str]:
    return {
        "the runs": "/",
        "a run": "/runs/a",
        "its worst episodes with an achievement": "/runs/a?sort=return&tag=achievement:place_table",
        "its last episodes": f"/runs/a?after={episodes // 2 - 99}+{episodes // 2 - 99}+0",
        "an episode": "/runs/a/7?turn=9",
        "a killed run": "/runs/killed",
        "two runs": "/compare/a/b",
    }


def visit(browser: Browser, folder: Path, episodes: int) -> dict[str, float]:
    command = [sys.executable, "-m", "rollyard", "view", "--port", "0", "--store", str(folder)]
    seconds = {}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as viewer:
        url, page = viewer.stderr.readline().split()[-1], browser.new_page()
        page.goto(url)
        for name, path in pages(episodes).items():
            began = time.perf_counter()
            page.goto(url + path)
            page.wait_for_function("() => document.querySelector('main h1')")
            seconds[name] = time.perf_counter() - began
        page.close()
        viewer.terminate()
    return seconds


def main() -> None:
    times: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        source = Store(Path(scratch, "source"))
        evaluate("crafter", "random", seeds=range(250), max_turns=60, run_id="source", store=source)
        folders = {size: Path(scratch, str(size)) for size in (1000, 100_000)}
        for size, folder in folders.items():
            with Store(folder) as store:
                fill(store, source, size)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            for size, folder in folders.items():
                for name, seconds in visit(browser, folder, size).items():
                    times[name][size].append(seconds)
    print("| page | 1,000 episodes | 100,000 | ratio |\n|---|---|---|---|")
    for name, by_size in times.items():
        few, many = map(statistics.median, by_size.values())
        print(f"| {name} | {few * 1000:.0f} ms | {many * 1000:.0f} ms | {many / few:.2f}× |")


if __name__ == "__main__":
    main()
