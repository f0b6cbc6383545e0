"""How long the viewer's pages and a search take, with 1,000 episodes stored and 100,000.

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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from slow_model import slow_model
from turn_speed import ECHO

from rollyard import Decision, Policy, Seat, Store, evaluate, language_model
from rollyard.store.report_cache import keep_overview
from rollyard.store.stored_episode import StoredEpisode

ROUNDS = 7
QUIZ = str(Path(__file__).parents[1] / "examples" / "quiz.py")
SCROLL = """async () => {
    const frames = [];
    for (let last = performance.now(); frames.length < 600; scrollBy(0, 60)) {
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    return frames;
}"""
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
    evaluate(QUIZ, Needle(), seeds=[0], run_id="needle", store=store)


class Needle(Policy):
    """A policy that says a word which no other episode has."""

    def start(self, seat: Seat) -> "Needle":
        return self

    async def act(self, steps: object) -> Decision:
        return Decision(reply="A needle.")


def searches(store: Store) -> dict[str, float]:
    """Return the seconds of the first search, which makes the index, and of later ones."""

    def seconds(text: str) -> float:
        began = time.perf_counter()
        assert [*islice(store.search(text), 100)]
        return time.perf_counter() - began

    first = seconds("needle")
    later = {"a word in one episode": "needle", "the first 100 with a common word": "grass"}
    medians = {k: statistics.median(seconds(v) for _ in range(ROUNDS)) for k, v in later.items()}
    return {"the first search, which indexes": first, **medians}


def scrolling(browser: Browser, folder: Path) -> list[float]:
    """Return the milliseconds of each frame, while a transcript of 3,000 turns is scrolled."""
    with slow_model(0) as url:
        policy = language_model("m", inference_url=url, history=4)
        evaluate(str(ECHO), policy, seeds=[0], max_turns=3000, run_id="long", store=folder)
    with viewing(folder) as url:
        page = browser.new_page()
        page.goto(f"{url}/runs/long/0?view=transcript&turn=1500")
        page.wait_for_selector(".transcript [aria-current]")
        return page.evaluate(SCROLL)


@contextmanager
def viewing(folder: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "rollyard", "view", "--port", "0", "--store", str(folder)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            yield viewer.stderr.readline().split()[-1]
        finally:
            viewer.terminate()


def pages(episodes: int) -> dict[str, str]:
    return {
        "the runs": "/",
        "a run": "/runs/a",
        "its worst episodes with an achievement": "/runs/a?sort=return&tag=achievement:place_table",
        "its last episodes": f"/runs/a?after={episodes // 2 - 99}+{episodes // 2 - 99}+0",
        "an episode": "/runs/a/7?turn=9",
        "a killed run": "/runs/killed",
        "two runs": "/compare/a/b",
        "three runs": "/compare/a/b/killed",
        "their tasks": "/tasks/a/b/killed",
        "a search": "/search?text=needle",
    }


def visit(browser: Browser, folder: Path, episodes: int) -> dict[str, float]:
    seconds = {}
    with viewing(folder) as url:
        page = browser.new_page()
        page.goto(url)
        for name, path in pages(episodes).items():
            began = time.perf_counter()
            page.goto(url + path)
            page.wait_for_function("() => document.querySelector('main h1')")
            seconds[name] = time.perf_counter() - began
        page.close()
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
                for name, seconds in searches(store).items():
                    times[name][size].append(seconds)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            for size, folder in folders.items():
                for name, seconds in visit(browser, folder, size).items():
                    times[name][size].append(seconds)
        frames = sorted(scrolling(browser, Path(scratch, "long")))
    middle, slow = frames[len(frames) // 2], frames[len(frames) * 95 // 100]
    print(f"a frame of scrolling: median {middle:.0f} ms, 95th percentile {slow:.0f} ms")
    print("| page | 1,000 episodes | 100,000 | ratio |\n|---|---|---|---|")
    for name, by_size in times.items():
        few, many = map(statistics.median, by_size.values())
        print(f"| {name} | {few * 1000:.0f} ms | {many * 1000:.0f} ms | {many / few:.2f}× |")


if __name__ == "__main__":
    main()
