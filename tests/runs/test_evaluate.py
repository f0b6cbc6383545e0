import asyncio
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rollyard import Call, Env, Step, UsageError, evaluate, evaluate_async, language_model, tool
from rollyard.core.errors import FatalFault
from rollyard.util.machine import cores
from tests.model_server import ModelServer, calls, error
from tests.support import GUESS, QUIZ, Dice, Moves, ProcessDice, ThreadDice, cli_json, comparable

several_cores = pytest.mark.skipif(cores() < 2, reason="there is only one core")


@pytest.mark.parametrize("policy", ["random", "scripted"])
def test_episodes_are_the_same_at_any_parallelism_isolation_and_process(policy):
    def played(env, parallel):
        return comparable(evaluate(env, policy, seeds="0-39", repeats=2, parallel=parallel).run.id)

    alone = played(Dice, 1)
    assert len({episode.result.total_reward for episode in alone}) > 60
    assert played(Dice, 64) == played(ThreadDice, 64) == played(ProcessDice, 2) == alone
    flags = ("--policy", policy, "--count", 40, "--repeats", 2, "--set", "pause=0.005")
    assert comparable(cli_json("eval", "tests.support:Dice", *flags)["run_id"]) == alone


class Whereabouts(Env):
    """Slow until a second process has joined in. With `die`, some seeds kill a worker."""

    isolation = "inline"

    def __init__(self, home: int, die: bool = False):
        self.away, self.die = os.getpid() != home, die

    def reset(self, seed):
        self.seed = seed
        return ""

    @tool
    async def look(self):
        if self.away and self.die and self.seed % 10 == 0 and self.seed < 150:
            os._exit(3)
        if self.away:
            Path("joined").touch()
        await asyncio.sleep(0.001 if Path("joined").exists() else 0.5)
        return Step("", float(self.away), done=True)


@several_cores
def test_a_cheap_policy_plays_on_other_cores_and_leaves_no_process():
    before = set(psutil.Process().children())
    report = evaluate(Whereabouts, "random", seeds="0-199", options={"home": os.getpid()})
    assert (report.episodes, report.failed) == (200, 0)
    assert 0 < report.mean_return < 1
    assert set(psutil.Process().children()) <= before


@several_cores
def test_a_worker_that_dies_fails_only_the_episode_that_killed_it():
    options = {"home": os.getpid(), "die": True}
    report = evaluate(Whereabouts, "random", seeds="100-199", options=options, parallel=4)
    assert {result.seed % 10 for result in report.results() if result.failure} <= {0}
    assert (report.episodes, report.mean_return > 0) == (100, True)
    assert all("exited with status 3" in each.message for each in report.failures.values())


def test_a_class_of_a_notebook_can_have_a_process_of_its_own():
    class Local(Dice):
        isolation = "process"

        def metrics(self):
            return {"pid": os.getpid()}

    pids = {r.metrics["pid"] for r in evaluate(Local, "random", seeds="0-3", parallel=1).results()}
    assert len(pids) == 1
    assert os.getpid() not in pids


def test_it_works_inside_a_running_event_loop():
    async def notebook():
        return evaluate(Dice, "scripted"), await evaluate_async(Dice, "scripted")

    blocking, awaited = asyncio.run(notebook())
    assert blocking.episodes == 10
    assert blocking.returns == awaited.returns


def test_an_episode_is_in_the_store_when_it_is_reported(store):
    found = []
    evaluate(Dice, "random", on_episode=lambda result: found.append(store.episode(result.id)))
    assert sorted(episode.result.seed for episode in found) == list(range(10))


def test_a_server_fault_is_a_failure_and_resuming_retries_only_that():
    answer = calls(("roll", {"bonus": 0}))
    with ModelServer(answer, error(500, "Out of order."), answer) as server:
        policy = language_model("m", inference_url=server.url, retries=0)
        same = {"seeds": "0-2", "options": {"rolls": 1}, "run_id": "r", "parallel": 1}
        first = evaluate(Dice, policy, **same)
        assert [result.total_reward for result in first.results()] == [4, None, 1]
        assert (first.mean_return, first.worst_case.value) == (2.5, 2)
        again = evaluate(Dice, policy, **same)
        assert evaluate(Dice, policy, **same).returns == again.returns
    assert server.count == 4
    assert [(r.total_reward, r.attempt) for r in again.results()] == [(4, 1), (2, 2), (1, 1)]
    assert (again.failed, again.retried, again.worst_case) == (0, 1, None)
    assert (again.model.calls, again.model.prompt_tokens, again.model.completion_tokens) == (
        3,
        30,
        15,
    )


def test_a_fault_that_every_episode_would_meet_stops_the_run():
    with ModelServer(calls(), key="right") as server, pytest.raises(FatalFault, match="API key"):
        evaluate(Dice, server.policy(api_key="wrong"), seeds="0-999", parallel=4)
    assert server.count <= 4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"policy": "scripted"}, "policy was random, and is now scripted"),
        ({"options": {"rolls": 2}}, "option rolls was 5, and is now 2"),
        ({"seeds": "1-3"}, "seeds was 0-2, and is now 1-3. A run can only grow"),
        ({"max_turns": 3}, "max_turns was unset, and is now 3"),
        ({"instructions": "Win."}, "instructions was unset"),
        ({"env": ThreadDice}, "env was Dice"),
    ],
)
def test_resuming_refuses_changed_settings(change, words, store):
    same = {"env": Dice, "policy": "random", "seeds": "0-2", "run_id": "r"}
    evaluate(**same)
    with pytest.raises(UsageError, match=words):
        evaluate(**same | change)
    harmless = {"seeds": [2, 1, 0], "parallel": 1, "options": {"rolls": "5"}}
    assert evaluate(**same | harmless).episodes == 3


def test_resuming_refuses_changed_code_or_tasks():
    Path("env.py").write_text(Path(GUESS).read_text())
    evaluate("env.py", "random", seeds=[0], run_id="code")
    Path("env.py").write_text(Path(GUESS).read_text().replace("100)", "200)"))
    with pytest.raises(UsageError, match="source has changed"):
        evaluate("env.py", "random", seeds=[0], run_id="code")
    Path("q.csv").write_text("question,answer\nOne?,1")
    evaluate(QUIZ, "random", options={"questions": "q.csv"}, run_id="data")
    Path("q.csv").write_text("question,answer\nOne?,one")
    with pytest.raises(UsageError, match="data has changed"):
        evaluate(QUIZ, "random", options={"questions": "q.csv"}, run_id="data")


@pytest.mark.parametrize(
    "choices", [{"parallel": 0}, {"repeats": -1}, {"tool_timeout": 0}, {"run_id": "a/b"}]
)
def test_bad_choices_are_refused_before_a_store_is_made(choices, store):
    with pytest.raises(UsageError):
        evaluate(Dice, Moves(Call("roll")), **choices)
    assert not store.folder.exists()


def test_resuming_refuses_a_notebooks_class_whose_data_has_changed():
    def notebook(prize):
        names = {"__name__": "__main__", "Dice": Dice}
        exec(
            f"PRIZE = [{prize}]\nclass Mine(Dice):\n def final_reward(self): return PRIZE[0]", names
        )
        return evaluate(names["Mine"], "random", seeds=[0], run_id="r")

    assert notebook(1).returns == notebook(1).returns
    with pytest.raises(UsageError, match="source has changed"):
        notebook(5)


@pytest.mark.parametrize("edited", ["env.py", "q.csv"])
def test_a_file_edited_during_a_run_does_not_change_its_episodes(edited, store):
    source = (
        Path(QUIZ)
        .read_text()
        .replace("    def __init__", '    isolation = "process"\n    def __init__')
    )
    Path("env.py").write_text(source.replace("float(right)", "1.0"))
    Path("q.csv").write_text("question,answer\nOne?,1")

    class Editor(Moves):
        def start(self, seat):
            Path(edited).write_text(
                Path(edited).read_text().replace("1.0", "5.0").replace("One", "Two?")
            )
            return super().start(seat)

    with suppress(UsageError):
        evaluate(
            "env.py",
            Editor("1"),
            seeds="0-3",
            options={"questions": "q.csv"},
            parallel=1,
            run_id="r",
        )
    scored = [each for each in comparable("r") if not each.result.failure]
    assert {(each.result.total_reward, each.opening.text) for each in scored} == {(1, "One?")}


@pytest.mark.parametrize("figure", [lambda: {"bad": float("nan")}, lambda: 1 / 0, lambda: None])
def test_a_faulty_run_metric_costs_only_that_figure(figure, store):
    class Sloppy(Dice):
        run_metrics = classmethod(lambda cls, rates: figure())

    assert evaluate(Sloppy, "random").metrics == {}
    assert len(store.runs()) == 1


def test_an_overflow_truncates_unless_the_model_never_played():
    too_long = error(400, "This model's maximum context length is 4096 tokens.")
    with ModelServer(calls(("roll", {"bonus": 0})), too_long) as server:
        played, unplayed = evaluate(Dice, server.policy(), seeds="0-1", parallel=1).results()
    assert (played.status, played.ending, played.total_reward) == (
        "truncated",
        "context_overflow",
        4,
    )
    assert (unplayed.total_reward, unplayed.failure.cause) == (None, "prompt_too_long")


def test_the_same_refusal_of_every_request_stops_the_run():
    with ModelServer(error(400, "temperature is too high")) as server, pytest.raises(FatalFault):
        evaluate(Dice, server.policy(), seeds="0-99", parallel=1)
    assert server.count == 3


def test_seeds_that_go_round_the_tasks_do_not_narrow_the_interval():
    once, often = (evaluate(QUIZ, Moves("Paris"), seeds=range(count)) for count in (6, 120))
    assert often.ci95 == pytest.approx(once.ci95)
