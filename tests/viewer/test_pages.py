import json
import re

import pytest
from playwright.sync_api import expect

from rollyard import Env, Observation, Step, compare, evaluate, tool
from tests.games import Cards
from tests.harbor_tasks import HOST, bash, write_task
from tests.model_server import ModelServer, calls, error, says
from tests.support import QUIZ, Dice, Faulty, Moves, started, until
from tests.train.support import TINY, own, train
from tests.viewer.viewing import Lamp

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script><b id="leak">&amp;</b>'
RED = """() => {
    const canvas = new OffscreenCanvas(8, 8).getContext("2d"), image = document.querySelector(".deck img");
    return image.decode().then(() => (canvas.drawImage(image, 0, 0), canvas.getImageData(0, 0, 1, 1).data[0]));
}"""  # noqa: E501

expect.set_options(timeout=60_000)


class Markup(Env):
    """<script>alert(3)</script>"""

    def reset(self, seed):
        self.seed = seed
        return Observation(MARKUP, {MARKUP: MARKUP})

    @tool
    def say(self, words: str) -> Step:
        if self.seed:
            raise ValueError(MARKUP)
        return Step(MARKUP, 1, done=True, parts={MARKUP: 1}, achievements=[MARKUP])

    def metrics(self):
        return {MARKUP: 1}


LONG = 2**63 + 1


class Payer(Env):
    """Pays the seed's own of these returns."""

    isolation = "inline"

    def __init__(self, returns: list[float], label: int = LONG):
        self.returns = returns

    def reset(self, seed):
        self.reward = self.returns[seed]
        return Observation("Ask.", {"first": LONG})

    @tool
    def ask(self) -> Step:
        return Step(Observation("Paid.", {"second": LONG}), self.reward, done=True)

    def reference(self):
        return {"third": LONG}


def paying(viewer, returns, **options):
    options |= {"returns": returns}
    report = evaluate(
        Payer, "random", seeds=range(len(returns)), options=options, store=viewer.store
    )
    return report.run.id


@pytest.fixture(scope="module")
def runs(viewer):
    kept = {"store": viewer.store}
    evaluate(Dice, "scripted", seeds="0-119", run_id="dice", **kept)
    evaluate(Dice, "scripted", seeds="0-99", options={"rolls": 7}, run_id="more-dice", **kept)
    evaluate(Faulty, "random", seeds="0-3", options={"how": "raise"}, run_id="faulty", **kept)
    evaluate(Lamp, "scripted", seeds=[0], run_id="lamp", **kept)
    with ModelServer(says(MARKUP), calls(("say", {"words": MARKUP}), content=MARKUP)) as server:
        evaluate(Markup, server.policy(), seeds="0-1", parallel=1, run_id="markup", **kept)
    return server.requests


def seeds_shown(page):
    return [int(text) for text in page.locator("section [data-row]").all_inner_texts()]


def test_a_run_shows_the_figures_of_its_report(page, viewer, runs):
    report = viewer.store.report("dice")
    page.goto("/")
    page.get_by_role("link", name="dice", exact=True).click()
    low, high = report.ci95
    expect(page.locator(".tile").first).to_have_text(
        f"Mean return{report.mean_return:.2f}95% interval {low:.2f} to {high:.2f}"
    )
    rate = report.achievements["six"].value
    expect(page.get_by_role("row", name=re.compile("^six"))).to_contain_text(f"{rate:.1%}")
    bars = page.locator(".chart title").all_text_contents()
    assert sum(int(bar.split()[0]) for bar in bars) == 120


def test_episodes_are_sorted_filtered_and_paged_by_their_address(page, viewer, runs):
    sixes = [each for each in viewer.store.results("dice") if each.achievements]
    ranked = [each.seed for each in sorted(sixes, key=lambda r: (r.total_reward, r.seed))][::-1]
    page.goto("/runs/dice")
    page.get_by_label("Show only").select_option("achievement:six")
    page.wait_for_url(re.compile("tag="))
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    page.get_by_role("link", name="return", exact=True).click()
    until(lambda: seeds_shown(page) == ranked[:50])
    page.get_by_role("link", name="Next page").click()
    until(lambda: seeds_shown(page) == ranked[50:])
    page.reload()
    until(lambda: seeds_shown(page) == ranked[50:])
    page.go_back()
    until(lambda: seeds_shown(page) == ranked[:50])


def test_a_bar_leads_to_the_episodes_that_it_counts(page, runs):
    page.goto("/runs/dice")
    bar = page.locator(".chart a").nth(5)
    counted = int(bar.text_content().split()[0])
    bar.click()
    expect(page.locator("section [data-row]")).to_have_count(counted)


@pytest.mark.parametrize(
    "returns", [[1000.001, 1000.008], [1e19, 7e19], [-1.79e308, 1.79e308], [1.79e308]], ids=str
)
def test_returns_of_any_size_get_an_axis_and_bars_that_lead_to_them(page, viewer, returns):
    page.goto(f"/runs/{paying(viewer, returns)}")
    expect(page.locator(".chart a")).to_have_count(len(returns))
    labels = page.locator(".tick").all_text_contents()
    assert len(set(labels)) == len(labels) > 1
    assert max(map(len, labels)) < 12
    assert "NaN" not in page.locator(".chart").inner_html()
    page.locator(".chart a").last.click()
    expect(page.locator("section .note")).to_be_visible()
    assert seeds_shown(page) == [len(returns) - 1]


def test_a_long_integer_keeps_every_digit(page, viewer):
    run_id = paying(viewer, [1], label=LONG)
    for path, fold, names in [
        ("", "Settings", ["label"]),
        ("/0", "Its data", ["first"]),
        ("/0?turn=1", "Its data", ["second", "third"]),
    ]:
        page.goto(f"/runs/{run_id}{path}")
        page.get_by_text(fold).click()
        for name in names:
            expect(page.locator("main")).to_contain_text(f'"{name}": {LONG}')


def test_a_click_is_not_lost_to_a_live_update(page, viewer):
    run_id = paying(viewer, [2])
    page.goto("/")
    page.get_by_role("link", name=run_id, exact=True).hover()
    page.mouse.down()
    paying(viewer, [3])
    for _ in range(2):
        page.wait_for_event("requestfinished")
    page.mouse.up()
    assert page.evaluate("location.pathname") == f"/runs/{run_id}"


def test_a_failure_shows_its_cause_and_traceback(page, runs):
    page.goto("/runs/faulty")
    page.get_by_role("link", name="faulty/1").click()
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator("details pre").first).to_contain_text("raise ZeroDivisionError")


def test_the_scrubber_shows_each_turns_own_frame(page, runs):
    page.goto("/runs/lamp/0?turn=40")
    page.get_by_role("button", name="Draw frames").click()
    for key, turn in [("", 40), ("End", 60), ("Home", 0), ("r", 7), ("Shift+ArrowRight", 17)]:
        if key:
            page.keyboard.press(key)
        expect(page.locator(".deck img")).to_have_attribute("data-turn", str(turn))
        expect(page.locator(".episode > .stack")).to_have_attribute("data-turn", str(turn))
        assert page.evaluate(RED) == turn
    page.wait_for_url("**/runs/lamp/0?turn=17")
    page.get_by_label("Turn", exact=True).fill("55")
    page.keyboard.press("p")
    expect(page.locator(".episode > .stack")).to_contain_text("Level 60.")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_a_turn_shows_the_request_that_the_model_received(page, runs):
    page.goto("/runs/markup/0?turn=2")
    page.get_by_text("The request as JSON").click()
    assert json.loads(page.locator("details[open] pre").inner_text()) == runs[1]


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/0",
        "/0?turn=1",
        "/0?turn=2",
        "/1?turn=1",
        f"?tag={MARKUP}",
        "/../../compare/markup/markup",
    ],
)
def test_markup_in_an_episode_stays_text(page, runs, path):
    page.goto(f"/runs/markup{path}")
    expect(page.locator("main")).to_contain_text(MARKUP)
    for summary in page.locator("summary").all():
        summary.click()
    assert not page.locator("main :is(script, img[src], #leak)").count()


def test_a_workspaces_turn_shows_its_diff_as_text(page, viewer):
    moves = Moves(bash(f"echo '{MARKUP}' > note"), "Done.")
    evaluate(write_task(), moves, options=HOST, run_id="files", store=viewer.store)
    page.goto("/runs/files/0")
    expect(page.locator("h1")).to_have_text("files/0")
    page.keyboard.press("ArrowRight")
    expect(page.locator("pre .good").last).to_have_text(f"+{MARKUP}")
    assert not page.locator("main :is(script, img[src], #leak)").count()


def test_each_agents_view_of_an_episode_has_only_its_own_secrets(page, viewer):
    evaluate(Cards, "scripted", seeds="0-1", run_id="cards", store=viewer.store)
    page.goto("/runs/cards")
    expect(page.locator("main")).to_contain_text("return of cat")
    page.goto("/runs/cards/0")
    expect(page.locator("main")).to_contain_text("card-of-ann")
    expect(page.locator(".turns a")).to_have_count(7)
    page.get_by_role("link", name=re.compile(r"^bob \(")).click()
    expect(page.locator(".turns a")).to_have_count(3)
    expect(page.locator("main")).to_contain_text("card-of-bob")
    expect(page.locator("main")).not_to_contain_text("card-of-ann")


def test_two_runs_are_picked_and_compared_by_keyboard_alone(page, viewer, runs):
    page.goto("/")
    expect(page.locator("[data-row]").first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("DICE")
    expect(page.locator("[data-row]")).to_have_count(2)
    for key in ("Escape", "j", "j", "x", "k", "x", "c"):
        page.keyboard.press(key)
    gap = compare("dice", "more-dice", viewer.store).returns.difference
    expect(page.locator(".tile").first).to_contain_text(f"+{gap.value:.2f}")
    assert page.url.endswith("/compare/dice/more-dice")
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(re.compile(r"dice/\d+"))
    page.keyboard.press("u")
    expect(page.locator("h1")).to_have_text("dice")


def test_the_theme_follows_the_system_until_it_is_switched(page, runs):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    page.goto("/")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.keyboard.press("t")
    page.reload()
    assert not is_dark()


def test_a_run_appears_and_grows_without_a_reload(page, viewer, runs):
    page.goto("/")
    slow = ("tests.support:ThreadDice", "--set", "pause=0.02", "--parallel", 1, "--count", 9999)
    process = started("eval", *slow, "--run-id", "going", "--store", viewer.store.folder)
    try:
        expect(page.get_by_role("row", name="going")).to_contain_text("live")
        page.get_by_role("link", name="going").click()
        tile = page.locator(".tile b").nth(1)
        expect(tile).not_to_have_text(tile.inner_text())
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("/runs/dise", "Did you mean 'dice'?"),
        ("/runs/dice/999", "no episode dice/999"),
        ("/runs/dice?sort=colour", "bad 'sort'"),
        ("/runs/dice?low=x", "not a number"),
        ("/runs/dice/x", "no such page"),
    ],
)
def test_a_bad_address_says_what_is_wrong(page, runs, path, told):
    page.goto(path)
    expect(page.get_by_role("alert")).to_contain_text(told)


def test_an_open_page_follows_a_resumed_run_and_keeps_the_focus(page, viewer):
    def play():
        evaluate(QUIZ, server.policy(retries=0), seeds=[0], run_id="again", store=viewer.store)

    replies = [error(500, "Down.")]
    with ModelServer(lambda body: replies[-1]) as server:
        play()
        page.goto("/runs/again")
        expect(page.locator(".tile b").nth(2)).to_have_text("1")
        page.keyboard.press("j")
        replies.append(says("Paris"))
        play()
    expect(page.locator(".tile b").nth(2)).to_have_text("0")
    expect(page.get_by_role("row", name="0 france 1.00")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("again/0")
    page.go_back()
    expect(page.locator("h1")).to_have_text("again")
    page.go_forward()
    expect(page.locator("h1")).to_have_text("again/0")


def test_a_training_shows_its_curves_and_evaluations(page, viewer, monkeypatch):
    monkeypatch.setenv("ROLLYARD_STORE", str(viewer.store.folder))
    train(own("Counting"), **TINY, steps=192, seeds="0-1")
    page.goto("/")
    page.get_by_role("link", name="Counting").click()
    expect(page.get_by_role("group", name="Return").locator(".curve")).to_have_count(2)
    expect(page.get_by_role("row", name="return").first).to_contain_text("2.50")


def test_a_forge_turn_shows_both_sides_rewards_and_the_coachs_lesson(page, viewer):
    choices = {"options": {"curriculum": True}, "run_id": "forge", "store": viewer.store}
    evaluate("forge", "improving_coder", seeds="0-1", **choices)
    page.goto("/runs/forge/1?turn=1")
    expect(page.locator(".pills")).to_have_text(re.compile(r"coder .\d.*breaker .\d"))
    expect(page.locator(".said").last).to_contain_text("Earlier on this kind of problem: fail on [")
