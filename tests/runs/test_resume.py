"""A stopped run goes on in mid-episode, pays for no call twice, and has one owner."""

import asyncio
import json
import signal
import sqlite3
import time
from collections import Counter
from dataclasses import replace

import pytest

from rollyard import (
    Ask,
    Call,
    Criterion,
    Env,
    Judge,
    Rubric,
    Step,
    Store,
    evaluate,
    evaluate_async,
    player,
    tool,
)
from rollyard.core.errors import FatalFault, UsageError
from rollyard.core.usage import Usage
from tests.model_server import HANG, ModelServer, calls, error, says
from tests.support import GUESS, cli, comparable, started, until

SPENT = error(429, "You exceeded your quota.", code="insufficient_quota")
GOOD = says('{"kind": {"reason": "It was.", "score": 1}}')


class Interview(Env):
    """Put three questions to the guest."""

    isolation = "inline"

    def __init__(self, url: str = "", pause: float = 0.0):
        self.url, self.pause = url, pause

    def reset(self, seed):
        self.seed, self.asked = seed, 0
        return f"Guest {seed} is here."

    @tool
    def guess(self, number: int) -> Step:
        """Ask about a number."""
        time.sleep(self.pause)
        self.asked += 1
        question = [{"role": "user", "content": f"{self.seed}, {self.asked}: {number}?"}]
        said = yield Ask("guest", "guest", question, {"inference_url": self.url})
        return Step(said, reward=len(said), done=self.asked == 3)

    @player
    def scripted(self, observation, rng):
        while True:
            yield Call("guess", {"number": rng.randrange(100)})


class Judged(Interview):
    """Put three questions to the guest."""

    rubric = Rubric(Criterion("kind", "The question was kind.", each_turn=True))


def steady(body):
    """An answer that depends on the request alone."""
    if body["model"] == "m":
        return calls(("guess", {"number": len(json.dumps(body)) % 7}), reasoning_content="Hm.")
    return GOOD if body["model"] == "judge" else says("Yes" + "!" * (len(json.dumps(body)) % 5))


class Stopping:
    """Answers `most` requests, and then gives `then` until `most` is raised."""

    def __init__(self, most, then):
        self.most, self.then, self.paid = most, then, Counter()

    def __call__(self, body):
        if self.paid.total() >= self.most:
            return self.then
        self.paid[json.dumps(body)] += 1
        return steady(body)


def timeless(run_id):
    episodes = comparable(run_id)
    for episode in episodes:
        episode.result = replace(episode.result, usage=Usage())
        for exchange in episode.exchanges:
            exchange.latency = 0
    return episodes


def pending_rows():
    with sqlite3.connect(Store().folder / "store.sqlite") as db:
        return db.execute("SELECT count(*) FROM pending_calls").fetchone()[0]


@pytest.mark.parametrize(
    ("stop", "flags"),
    [
        (signal.SIGKILL, ("--api", "messages", "--history", 1)),
        (signal.SIGINT, ("--api", "responses")),
        (signal.SIGKILL, ("--isolation", "process")),
    ],
)
def test_a_stopped_run_repeats_no_call_and_equals_an_unbroken_one(stop, flags):
    with ModelServer(answer := Stopping(17, HANG)) as server:
        command = (
            "eval",
            "tests.runs.test_resume:Interview",
            "--set",
            f"url={server.url}",
            "--count",
            6,
        )
        command += ("--model", "m", "--inference-url", server.url, "--parallel", 2, *flags)
        with started(*command, "--run-id", "broken") as first:
            until(lambda: server.count == 19)
            time.sleep(1)
            other = cli(*command, "--run-id", "broken")
            first.send_signal(stop)
        assert (other.returncode, "being played by another process" in other.stderr) == (2, True)
        answer.most = 1000
        assert cli(*command, "--run-id", "broken").returncode == 0
        assert list(answer.paid.values()) == [1] * 36
        assert cli(*command, "--run-id", "whole").returncode == 0
    assert timeless("broken") == timeless("whole")
    assert pending_rows() == 0


@pytest.mark.parametrize("most", range(1, 10))
def test_a_spent_quota_at_any_call_costs_nothing(most):
    with ModelServer(answer := Stopping(most, SPENT)) as server:

        def run(run_id):
            choices = {"options": {"url": server.url}, "seeds": [0, 1], "parallel": 1}
            judge = Judge("judge", inference_url=server.url)
            return evaluate(Judged, server.policy(), judge=judge, run_id=run_id, **choices)

        with pytest.raises(FatalFault, match="Add credit"):
            run("broken")
        answer.most = 1000
        assert run("broken").failed == 0
        assert list(answer.paid.values()) == [1] * 18
        run("whole")
    assert timeless("broken") == timeless("whole")


def test_the_calls_of_other_cores_are_made_and_kept_by_the_main_process():
    with ModelServer(answer := Stopping(200, SPENT)) as server:
        choices = {"options": {"url": server.url, "pause": 0.01}, "seeds": range(80), "run_id": "r"}
        with pytest.raises(FatalFault, match="Add credit"):
            evaluate(Interview, "scripted", price=["0/200000"], **choices)
        answer.most = 1000
        report = evaluate(Interview, "scripted", **choices)
    assert (report.failed, report.cost, len(answer.paid)) == (0, 240, 240)
    assert report.run.spent == 240 >= answer.paid.total() - 3


def test_an_unreadable_verdict_is_asked_for_again():
    junk = [says("Fine."), says("Fine, I said.")]
    with ModelServer(
        lambda body: junk.pop(0) if junk and body["model"] == "judge" else steady(body)
    ) as server:
        judge = Judge("judge", inference_url=server.url)
        choices = {"options": {"url": server.url}, "seeds": [0], "judge": judge, "run_id": "r"}
        assert [*evaluate(Judged, server.policy(), **choices).failures] == ["bad_verdict"]
        report = evaluate(Judged, server.policy(), **choices)
    assert (report.failed, report.roles["judge"].calls, server.count) == (0, 5, 11)


def test_a_run_has_one_owner_in_one_process_too():
    async def twice():
        runs = (
            evaluate_async(GUESS, server.policy(), seeds=[0], max_turns=2, run_id="r") for _ in "ab"
        )
        return await asyncio.gather(*runs, return_exceptions=True)

    with ModelServer(steady, delay=0.4) as server:
        first, second = asyncio.run(twice())
    assert (first.episodes, type(second), server.count) == (1, UsageError, 2)
