import asyncio
import os
import sqlite3
import threading
import time

import numpy as np
import pytest

from rollyard import (
    Call,
    Decision,
    Env,
    Observation,
    Policy,
    Step,
    Task,
    Tasks,
    UsageError,
    evaluate,
    tool,
)
from tests.support import Dice, Faulty, InlineFaulty, Moves, ProcessFaulty, episode_of

ROLL = Call("roll", {"bonus": 0})

FAULTS = [
    ("raise", "tool_error", "tool act raised ZeroDivisionError: the tool broke"),
    ("timeout_error", "tool_error", "TimeoutError: the tool's own"),
    ("stop_iteration", "tool_error", "StopIteration"),
    ("exit", "tool_error", "SystemExit"),
    ("reset", "reset_error", "reset raised KeyError"),
    ("nan", "bad_reward", "a reward of nan"),
    ("inf", "bad_reward", "a reward of inf"),
    ("part", "bad_reward", "reward part bonus"),
    ("final", "bad_reward", "final_reward is -inf"),
    ("metric", "bad_metric", "metric speed is nan"),
    ("none", "bad_return", "gave a NoneType"),
    ("object", "not_json", "cannot be written as JSON"),
    ("close", "hook_error", "cannot close"),
    ("spin", "timeout", "tool act did not return within 1 s"),
    ("sleep", "timeout", "tool act did not return within 1 s"),
    ("await", "timeout", "tool act did not return within 1 s"),
]
CASES = [(env, *fault) for env in (Faulty, InlineFaulty) for fault in FAULTS]
CASES += [(ProcessFaulty, *fault) for fault in FAULTS if fault[0] in ("raise", "nan", "spin")]
CASES += [(ProcessFaulty, "kill", "crash", "was ended by signal 9")]


@pytest.mark.parametrize(("env", "how", "cause", "words"), CASES)
def test_a_fault_fails_its_episode_and_no_other(env, how, cause, words):
    limit = 1 if cause == "timeout" else None
    report = evaluate(
        env, Moves(Call("act")), seeds="0-2", options={"how": how}, tool_timeout=limit, parallel=1
    )
    results = list(report.results())
    assert [result.total_reward for result in results] == [1, None, 1]
    assert (results[1].status, results[1].failure.cause) == ("failed", cause)
    assert words in results[1].failure.message
    assert (report.episodes, report.failed, report.mean_return) == (3, 1, 1)


def test_a_failed_episode_keeps_its_turns_and_traceback():
    episode = episode_of(Faulty, Call("nothing"), Call("act"), seed=1, options={"how": "raise"})
    assert [turn.decision.calls[0].tool for turn in episode.turns] == ["nothing", "act"]
    assert 'raise ZeroDivisionError("the tool broke")' in episode.result.failure.traceback


def test_a_key_in_an_exception_is_not_stored(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-" + "Zq81Lm0XwPa7")

    class Leaky(Dice):
        def reset(self, seed):
            raise PermissionError("refused sk-" + "Zq81Lm0XwPa7".strip())

    assert episode_of(Leaky).result.failure.message.endswith("refused [hidden]")


def test_a_policy_that_raises_fails_only_its_episode():
    class Broken(Policy):
        def start(self, seat):
            raise RuntimeError("no idea")

    report = evaluate(Dice, Broken(), seeds="0-1")
    assert (report.failures["policy_error"].count, report.mean_return) == (2, None)


def test_bad_input_found_in_an_episode_stops_the_run():
    class NeedsAssets(Dice):
        def reset(self, seed):
            raise UsageError("set ASSETS")

    with pytest.raises(UsageError, match="set ASSETS"):
        evaluate(NeedsAssets, "random", seeds="0-99")


def test_calls_after_the_end_are_not_run():
    episode = episode_of(Dice, [ROLL] * 3, options={"rolls": 2})
    assert (len(episode.turns[0].steps), episode.result.env_steps, episode.result.turns) == (
        2,
        2,
        1,
    )


def test_an_unusable_reply_costs_a_turn():
    result = episode_of(Dice, Decision(unusable="empty"), "hello", ROLL, max_turns=2).result
    assert (result.ending, result.env_steps) == ("max_turns", 0)
    assert result.unusable == {"empty": 1, "no_call": 1}


class Exam(Env):
    def reset(self, seed):
        self.answered = False
        return ""

    def reply(self, text):
        self.answered = text == "answer"
        return Step("", 0.5 * self.answered, self.answered, truncated=text == "late")

    async def final_reward(self):
        return 0.25 if self.answered else -1


@pytest.mark.parametrize(
    ("moves", "status", "ending", "reward"),
    [
        (["answer"], "terminated", "done", 0.75),
        (["stall", "answer"], "terminated", "done", 0.75),
        (["stall", "stall"], "truncated", "max_turns", -1),
        (["late"], "truncated", "env_limit", -1),
        ([], "truncated", "player_stopped", -1),
    ],
)
def test_the_final_hook_scores_every_ending(moves, status, ending, reward):
    result = episode_of(Exam, *moves, max_turns=2).result
    assert (result.status, result.ending, result.total_reward) == (status, ending, reward)


def test_an_observation_is_kept_as_it_was_when_given():
    class Counter(Env):
        def reset(self, seed):
            self.state = {"count": np.int64(0), "grid": np.eye(1)}
            return Observation("", self.state)

        @tool
        def add(self):
            self.state["count"] += 1
            return Step(Observation("", self.state), np.float32(1), np.bool_(False))

    episode = episode_of(Counter, [Call("add")] * 2)
    assert episode.opening.data == {"count": 0, "grid": [[1.0]]}
    assert [step.observation.data["count"] for step in episode.turns[0].steps] == [1, 2]


def test_blocking_tools_run_side_by_side_each_on_its_own_thread():
    everyone = threading.Barrier(8, timeout=30)

    class Meeting(Env):
        def __init__(self):
            self.db = sqlite3.connect(":memory:")

        def reset(self, seed):
            return ""

        @tool
        def meet(self):
            everyone.wait()
            return Step("", self.db.execute("SELECT 1").fetchone()[0], done=True)

        def close(self):
            self.db.close()

    report = evaluate(Meeting, "random", seeds="0-7", parallel=8)
    assert (report.failed, report.mean_return) == (0, 1)


class Hog(Env):
    """Seed 1 holds the event loop, while the others wait for something brief."""

    isolation = "inline"

    def __init__(self, how: str):
        self.how = how

    def reset(self, seed):
        self.hog = seed == 1
        return ""

    @tool
    async def act(self):
        await asyncio.sleep(0.05 if self.hog else 0.2)
        try:
            while self.hog:
                time.sleep(600 * (self.how != "spin"))
        except BaseException:
            if self.how != "swallow":
                raise
        await asyncio.sleep(0.01)
        return Step("", 1, done=True)


@pytest.mark.parametrize("how", ["spin", "sleep", "swallow"])
def test_a_tool_that_holds_the_loop_fails_alone(how):
    class Here(Hog): ...

    report = evaluate(Here, "random", seeds="0-3", options={"how": how}, tool_timeout=1, parallel=4)
    assert [result.ending for result in report.results()] == ["done", "timeout", "done", "done"]


def test_a_constructor_that_crashes_its_process_is_one_clear_error():
    class Crashing(ProcessFaulty):
        def __init__(self):
            os._exit(7)

    with pytest.raises(UsageError, match=r"cannot be made: .* status 7"):
        evaluate(Crashing, "random")


def test_instructions_may_rest_on_reset_and_a_task_is_each_episodes_own():
    class Chore(Task):
        steps: list[str]

    class Chores(Dice):
        tasks = Tasks([Chore(steps=["sweep"])])

        def reset(self, seed):
            self.task = self.tasks.pick(seed)
            self.task.steps.append("rest")
            return ""

        def instructions(self):
            return ", ".join(self.task.steps)

    assert [episode_of(Chores).briefing.instructions for _ in "ab"] == ["sweep, rest"] * 2
