"""The transcript, search, tasks and comparisons in a real browser, and how each page holds up."""

import json
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from rollyard import Call, Criterion, Env, Judge, Rubric, Step, Store, evaluate, player, tool
from rollyard.train.folder import owning
from tests.model_server import ModelServer, calls, error, says
from tests.support import QUIZ, ROOT, Dice, Moves, cli, started
from tests.train.support import TINY, own, train
from tests.viewer.test_pages import MARKUP, paying
from tests.viewer.viewing import Lamp, viewing

NARROW = {"width": 390, "height": 700}
LONG_ID = "a_run_with_a_thirty_letter_id_"
SPILLS = """() => [document.documentElement, ...document.querySelectorAll(".card")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.textContent.slice(0, 60))"""  # noqa: E501


class Long(Lamp):
    """Brighten the lamp."""

    max_turns = 3000

    @tool
    def brighten(self) -> Step:
        self.level += 1
        return Step(f"Level {self.level}.")

    def render(self):
        time.sleep(1.5 * (self.level == self.max_turns))
        return np.zeros((8, 8, 3), np.uint8)


class Graded(Lamp):
    """Brighten the lamp."""

    rubric = Rubric(Criterion("bright", "It is bright."))


class Überlegen(Env):
    """Wins on a share of its seeds, and crashes on another."""

    isolation = "inline"

    def __init__(self, wins: int = 0, crashes: int = 0, alternates: bool = False):
        self.wins, self.crashes, self.alternates = wins, crashes, alternates

    def reset(self, seed):
        self.seed = seed % 10
        return "Act."

    @tool
    def act(self, number: int) -> Step:
        assert self.seed >= self.crashes
        won = number % 2 if self.alternates else self.seed >= 10 - self.wins
        return Step("Done.", float(won), done=True, achievements=["won"] * won)

    @player
    def scripted(self, observation, rng):
        yield Call("act", {"number": 0})


def play(viewer, run_id, env=Überlegen, policy="random", seeds="0-149", repeats=1, **options):
    choices = {"seeds": seeds, "repeats": repeats, "options": options}
    return evaluate(env, policy, run_id=run_id, store=viewer.store, **choices)


def thinks(body):
    turn = int(re.findall(r"\d+", str(body["messages"][-1]["content"]) + " 0")[0])
    if turn == 2 and "Call a tool" not in str(body["messages"]):
        return says(None, refusal="I would rather not.")
    return calls(
        ("brighten", {}), content=f"Said at {turn}. {MARKUP}", reasoning_content=f"Thought {turn}."
    )


@pytest.fixture(scope="module")
def talk(viewer):
    with ModelServer(thinks) as server:
        choices = {"seeds": [0], "max_turns": 40, "price": ["100/100"], "store": viewer.store}
        evaluate(Lamp, server.policy(history=1), run_id="talk", **choices)


def test_a_transcript_has_every_turn_once_whatever_the_window(page, talk):
    page.goto("/runs/talk/0")
    turns = page.locator(".transcript [data-turn]")
    expect(turns).to_have_count(41)
    expect(turns.nth(1)).to_contain_text(
        re.compile(r"Turn 1.*\$0.00150.*Thought 0.*Said at 0.*brighten.*Level 1\.")
    )
    expect(turns.nth(3)).to_contain_text("I would rather not.")
    expect(turns.nth(8)).to_contain_text("reward +1.00")
    assert page.locator(".transcript").inner_text().count("Level 5.") == 1
    assert not page.locator("main :is(script, #leak)").count()
    expect(page.get_by_text("The request as JSON")).to_have_count(0)
    turns.nth(2).get_by_text("Prompts and JSON").click()
    expect(turns.nth(2).get_by_text("The request as JSON")).to_be_visible()


def test_the_transcript_and_the_scrubber_follow_each_other(page, talk):
    page.goto("/runs/talk/0")
    page.get_by_label("Turn", exact=True).fill("30")
    expect(page.locator(".transcript [data-turn='30']")).to_be_in_viewport()
    page.locator(".transcript [data-turn='12']").evaluate("each => each.scrollIntoView()")
    expect(page.get_by_label("Turn", exact=True)).to_have_value("12")
    page.wait_for_url("**view=transcript&turn=12")
    page.reload()
    expect(page.locator(".transcript [data-turn='12']")).to_be_in_viewport()
    page.keyboard.press("v")
    expect(page.locator(".episode > .stack")).to_have_attribute("data-turn", "12")


def test_a_programs_branches_stand_apart(page, viewer):
    def agent(prompt, variables):
        url, key = variables["OPENAI_BASE_URL"], variables["OPENAI_API_KEY"]
        for question in ("First question.", "Second question."):
            body = {"model": "m", "messages": [{"role": "user", "content": question}]}
            httpx.post(
                f"{url}/chat/completions", json=body, headers={"Authorization": f"Bearer {key}"}
            )
        return "Paris"

    with ModelServer(says("One."), says("Two.")) as server:
        evaluate(
            QUIZ, server.policy(), program=agent, seeds=[0], run_id="program", store=viewer.store
        )
    page.goto("/runs/program/0")
    expect(page.locator(".branch")).to_have_text(
        [re.compile(r"branch 1.*One"), re.compile(r"branch 2.*Two")]
    )


def test_the_end_of_a_long_episode_is_reached_at_once_and_its_frame_says_that_it_loads(
    page, viewer
):
    play(viewer, "long", "tests.viewer.test_daily:Long", "scripted", "0")
    page.goto("/runs/long/0?view=transcript")
    page.get_by_role("button", name="Draw frames").click()
    expect(page.locator(".deck img")).to_have_attribute("data-turn", "0")
    page.keyboard.press("End")
    expect(page.get_by_text("Drawing turn 3,000…")).to_be_visible()
    expect(page.locator(".transcript [data-turn='3000']")).to_be_in_viewport()
    expect(page.locator(".deck img")).to_have_attribute("data-turn", "3000")
    expect(page.get_by_text("Drawing turn 3,000…")).to_be_hidden()
    assert page.locator(".transcript [data-turn]").count() < 200


def test_verdicts_stand_at_the_top_and_a_judges_failure_keeps_the_last_frame(page, viewer):
    verdict = says('{"bright": {"reason": "One line.\\nAnother.", "score": 1}}')
    for run_id, answer in (("graded", verdict), ("ungraded", error(500, "Down."))):
        with ModelServer(answer) as server:
            judge = Judge("judge", inference_url=server.url, retries=0)
            choices = {"seeds": [0], "judge": judge, "run_id": run_id, "store": viewer.store}
            evaluate("tests.viewer.test_daily:Graded", "scripted", **choices)
    page.goto("/runs/graded/0?turn=60")
    expect(page.locator(".verdict p")).to_be_in_viewport()
    assert page.locator(".verdict p").inner_text() == "One line.\nAnother."
    expect(page.get_by_text("The request as JSON")).to_have_count(0)
    page.goto("/runs/ungraded/0")
    expect(page.get_by_label("Turn", exact=True)).to_have_value("60")
    page.get_by_role("button", name="Draw frames").click()
    expect(page.locator(".deck img")).to_have_attribute("data-turn", "60")


def test_a_run_is_live_exactly_while_its_process_works(page, viewer):
    play(viewer, "other", Dice, seeds="0")
    slow = "eval", "tests.support:ThreadDice", "--set", "pause=50", "--count", 2, "--run-id", "slow"
    with started(*slow, "--store", viewer.store.folder) as process:
        try:
            page.goto("/")
            expect(page.get_by_role("row", name="slow")).to_contain_text("live")
            page.goto("/compare/other/slow")
            expect(page.locator(".note").first).to_contain_text("slow is live: 0 of 2")
        finally:
            process.kill()
        expect(page.locator(".note").first).to_contain_text("slow is partial", timeout=10_000)


def test_there_is_no_verdict_where_failures_or_the_environment_would_decide_it(page, viewer):
    play(viewer, "steady", wins=10, alternates=True, repeats=2)
    play(viewer, "crashing", wins=10, crashes=7)
    play(viewer, "winning", wins=10)
    play(viewer, "dice", Dice)
    for ids, words in (
        ("crashing", "No verdict"),
        ("dice", "environments differ"),
        ("winning", "b is ahead"),
    ):
        page.goto(f"/compare/steady/{ids}")
        expect(page.locator(".tile").nth(1)).to_contain_text(words)
        expect(page.locator(".tile b.good")).to_have_count(int(ids == "winning"))
    page.goto("/compare/steady/crashing/winning")
    expect(page.get_by_role("row", name=re.compile(r"^winning 1.00"))).to_contain_text("*")
    expect(page.get_by_role("row", name=re.compile(r"^crashing 1.00"))).not_to_contain_text("*")
    expect(page.get_by_role("row", name="option crashes")).to_contain_text("steady")


def test_gaps_pair_as_the_figures_do(page, viewer):
    play(viewer, "once", seeds="0", alternates=True)
    play(viewer, "often", seeds="0", repeats=30, alternates=True)
    page.goto("/compare/once/often")
    expect(page.get_by_role("row", name="mean of 30")).to_be_visible()


def test_one_return_is_one_bar_and_a_share_is_rounded_as_at_the_terminal(page, viewer):
    page.goto(f"/runs/{paying(viewer, [0, 0, 0])}")
    expect(page.locator(".chart title")).to_have_text("3 episodes of 0")
    assert page.locator(".chart .area").bounding_box()["width"] < 30
    play(viewer, "sixteen", wins=5, seeds="0-14,20")
    assert "31.2%" in cli("show", "sixteen", "--store", viewer.store.folder).stdout
    page.goto("/runs/sixteen")
    expect(page.get_by_role("row", name=re.compile("^won"))).to_contain_text("31.2%")
    page.goto(f"/runs/{paying(viewer, [0.125])}")
    expect(page.locator(".tile b").first).to_have_text("0.12")


def test_rows_come_into_view_with_their_place_and_a_filter_outlasts_an_episode(page, viewer):
    play(viewer, "paged", wins=9)
    page.set_viewport_size({"width": 1000, "height": 500})
    page.goto("/runs/paged")
    page.get_by_role("link", name="won", exact=True).click()
    for link, place in (
        ("", "1 to 50"),
        ("Next page", "51 to 100"),
        ("Next page", "101 to 135"),
        ("Previous", "51 to 100"),
    ):
        if link:
            page.get_by_role("link", name=link).click()
        expect(page.locator(".pager")).to_contain_text(f"{place} of 135")
        expect(page.locator("#rows [data-row]").first).to_be_in_viewport()
    page.locator("#rows [data-row]").first.click()
    expect(page.locator("h1")).to_contain_text("paged/")
    page.keyboard.press("u")
    expect(page.locator(".pager")).to_contain_text("51 to 100 of 135")
    expect(page.get_by_label("Show only")).to_have_value("achievement:won")


def test_picks_and_words_to_find_are_kept_and_shown(page, viewer):
    play(viewer, "first", seeds="0")
    for number in range(55):
        viewer.store.update_run(
            f"n{number}", lambda _, n=number: replace(viewer.store.run("first"), id=f"n{n}")
        )
    page.goto("/")
    page.get_by_label("Pick n54").check()
    page.get_by_role("link", name="Next page").click()
    page.get_by_label("Pick n0", exact=True).check()
    expect(page.locator("button.pill")).to_have_text(["n54 ×", "n0 ×"])
    page.get_by_label("Find a run").fill("FIRST überlegen")
    page.keyboard.press("Escape")
    expect(page.locator("#rows [data-row]")).to_have_text(["first"])
    page.locator("#rows [data-row]").click()
    expect(page.locator("h1")).to_have_text("first")
    page.keyboard.press("u")
    expect(page.get_by_label("Find a run")).to_have_value("FIRST überlegen")
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url("**/compare/n54/n0")


def test_search_leads_to_the_turn(page, talk):
    page.goto("/search")
    page.get_by_label("Text in a transcript").fill("THOUGHT 17")
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text("Thought 17")
    page.get_by_role("link", name="talk/0").click()
    expect(page.locator(".transcript [aria-current]")).to_contain_text("Thought 17")
    expect(page.locator(".transcript [aria-current]")).to_be_in_viewport()


def test_the_table_of_tasks_has_a_column_for_each_run(page, viewer):
    for run_id, word in (("paris", "Paris"), ("none", "Nothing")):
        play(viewer, run_id, QUIZ, Moves(word), seeds=None, repeats=2)
    page.goto("/tasks/paris/none")
    expect(page.locator(".tasks tbody tr").first).to_have_text("france2 of 20 of 2")
    page.get_by_role("link", name="2 of 2").click()
    expect(page.locator("h1")).to_have_text("paris/0")


def test_a_narrow_window_shows_every_figure(page, viewer, talk):
    play(viewer, LONG_ID, wins=5, crashes=1)
    page.set_viewport_size(NARROW)
    several = f"{LONG_ID}/talk/{LONG_ID}"
    for path in (
        "/",
        f"/runs/{LONG_ID}",
        "/runs/talk/0",
        f"/compare/{several}",
        f"/tasks/{several}",
    ):
        page.goto(path)
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        assert (path, page.evaluate(SPILLS)) == (path, [])


def test_a_training_shows_its_state_and_arms_stays_steady_and_says_that_it_has_moved(
    page, viewer, monkeypatch
):
    monkeypatch.setenv("ROLLYARD_STORE", str(viewer.store.folder))
    train(own("Counting"), **TINY, steps=192, seeds="0-1")
    [(number, folder)] = viewer.store.trainings().items()
    page.set_viewport_size({"width": 200, "height": 400})
    page.goto(f"/trainings/{number}")
    expect(page.locator(".title .pill")).to_have_text("finished")
    expect(page.get_by_role("columnheader", name="all (2 seeds)")).to_be_attached()
    expect(page.get_by_role("group", name="Return").locator(".curve.a")).to_have_count(2)
    scrolled = "document.querySelector('.card').scrollLeft"
    page.evaluate(f"{scrolled} = 9; scrollTo(0, 150)")
    with owning(folder):
        expect(page.locator(".title .pill")).to_have_text("● live")
    assert page.evaluate(f"[{scrolled}, scrollY]") == [9, 150]
    shutil.move(folder, "elsewhere")
    expect(page.locator("#trouble")).to_contain_text("has been moved or deleted")


def test_a_finetuning_shows_its_held_out_return_its_shares_and_its_warning(page, viewer):
    folder = shutil.copytree(ROOT / "tests/released/0.2.0/finetuning", Path("tuned").resolve())
    events = [*map(json.loads, (folder / "grpo/events.jsonl").read_text().splitlines())]
    events[-2]["warning"] = MARKUP
    (folder / "grpo/events.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events))
    viewer.store.add_training(folder)
    page.goto(f"/trainings/{max(viewer.store.trainings())}")
    expect(page.locator(".note[role=alert]")).to_have_text(f"Warning at step 2: {MARKUP}")
    expect(page.get_by_role("group", name="Return").locator(".curve.a, .curve.b")).to_have_count(2)
    for title in ("no signal", "Unusable turns", "cut off", "the same calls"):
        expect(page.get_by_role("group", name=title).locator(".curve")).to_have_count(1)


def test_a_stopped_viewer_is_named_as_the_cause(browser):
    evaluate(Dice, "random", seeds=[0], run_id="r")
    with browser.new_context() as context:
        page = context.new_page()
        with viewing(Store().folder) as viewer:
            page.goto(viewer.url)
            expect(page.locator("h1")).to_have_text("Runs")
        expect(page.locator("#trouble")).to_contain_text("the viewer has stopped")
        page.get_by_role("link", name="r", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("the viewer has stopped")
