"""Runs and trainings on a real Ray cluster of two nodes. The last test kills one."""

import asyncio
import json
import os
import re
import shutil
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rollyard import RollyardError, Store, UsageError, evaluate, language_model
from rollyard.core.spec import EnvSpec
from rollyard.runs.bundle import EnvBundle
from tests.cluster import cluster
from tests.games import NIM
from tests.harbor_tasks import HOST, write_task
from tests.model_server import HANG, ModelServer, calls
from tests.nowhere import ADDRESS, NOWHERE
from tests.runs.test_resume import Stopping, timeless
from tests.support import GUESS, QUIZ, cli, cli_json, comparable, started, until
from tests.train.support import BRIEF, training

DICE = "tests.support:Dice"
OWN = """
import enum, os
from pathlib import Path
from rollyard import Env, Step, tool
from neighbour import FACTOR

class Mood(enum.Enum):
    CALM = "calm"
    WILD = "wild"

class Own(Env):
    isolation = "inline"

    def __init__(self, mood: Mood = Mood.CALM, bonus: Path | None = None):
        self.mood, self.bonus = mood, bonus

    def reset(self, seed):
        self.seed = seed
        return ".env"

    @tool
    def act(self) -> Step:
        if self.mood is Mood.WILD and self.seed == 3:
            os._exit(1)
        base = int(Path(__file__).with_name("base.txt").read_text())
        return Step(__file__, FACTOR * base + int(self.bonus.read_text()), done=True)
"""


@pytest.fixture(scope="module")
def two_nodes():
    with cluster(1, 1) as held:
        yield held


@pytest.fixture(scope="module")
def joined(two_nodes):
    """This process as a driver. Joining takes seconds, so the tests share it."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in two_nodes.variables.items():
            patch.setenv(name, value)
        from rollyard.runs.ray.connection import connected

        with connected(two_nodes.address):
            yield two_nodes


def own_files():
    Path("own").mkdir()
    files = {
        "own.py": OWN,
        "neighbour.py": "FACTOR = 3",
        "base.txt": "10",
        ".env": "KEY=1",
        "big": "",
    }
    for name, text in files.items():
        Path("own", name).write_text(text)
    Path("bonus.txt").write_text("4")


def test_a_parcel_holds_what_the_environment_uses_and_no_hidden_file():
    own_files()
    bundle = EnvBundle.of(EnvSpec.of("own/own.py", {"bonus": "bonus.txt"}))
    assert sorted(bundle.files) == [
        "env/base.txt", "env/neighbour.py", "env/own.py", "options/bonus/bonus.txt",
    ]  # fmt: skip


def test_each_stage_of_a_training_takes_its_own_file_along(tmp_path):
    from rollyard.train.rl.payload import TrainingPayload
    from rollyard.train.rl.recipe import Stage

    own_files()
    plan = training("terrarium", **BRIEF)
    stages = [Stage(steps=1, options={"bonus": "own/base.txt"}), Stage(steps=1)]
    changes = {"env": "own/own.py", "options": {"bonus": "bonus.txt"}, "stages": stages}
    member = replace(plan.members[0], recipe=plan.members[0].recipe.model_copy(update=changes))
    sent = TrainingPayload.of(replace(plan, members=[member]))
    shutil.rmtree("own")
    Path("bonus.txt").unlink()
    resolved_stages = (
        sent.unpack(tmp_path / "node", plan.device).members[0].recipe.resolved_stages()
    )
    assert [Path(resolved.options["bonus"]).read_text() for resolved in resolved_stages] == [
        "10",
        "4",
    ]


def test_the_command_line_stays_out_of_the_list_of_jobs(joined):
    from ray._private.state import jobs

    assert "rollyard" in {job["Entrypoint"] for job in jobs()}


def test_a_job_that_cannot_be_pickled_is_refused(joined):
    from rollyard.runs.ray.connection import shared

    with pytest.raises(UsageError, match=r"cannot be sent to Ray.*lock"):
        shared(threading.Lock())


def test_a_cluster_with_no_cpus_is_reported_and_its_growth_stays_within_parallel(
    joined, monkeypatch, caplog
):
    from ray import remote

    from rollyard.runs.ray import executor

    counts, asked, cancelled = [0, 0, 2, 8], [], []

    def count():
        if not counts:
            raise ConnectionError("it has gone")
        return counts.pop(0)

    def never_ends(payload_id, payloads, pending_results, concurrency, account):
        asked.append(concurrency)
        return SimpleNamespace(future=asyncio.Future)

    tasks = SimpleNamespace(remote=never_ends)
    monkeypatch.setattr(
        "ray.remote", lambda **of: (lambda _: tasks) if of["num_cpus"] else remote(**of)
    )
    monkeypatch.setattr(executor, "_cpus", count)
    monkeypatch.setattr(executor, "_RECOUNT_SECONDS", 0)
    monkeypatch.setattr(executor, "cancel", cancelled.append)
    policy = language_model("any", inference_url=f"{NOWHERE}/v1")
    with pytest.raises(RollyardError, match=r"it has gone.*ray status"):
        evaluate(GUESS, policy, seeds="0-99", parallel=8, ray=True)
    assert (sum(asked), len(cancelled)) == (8, len(asked))
    assert caplog.text.count("has no CPUs") == 1


def test_a_users_files_are_shipped_and_only_the_episode_that_kills_its_worker_fails(
    joined, monkeypatch
):
    own_files()
    monkeypatch.setattr("rollyard.runs.ray.executor.RETRIES", 0)
    kept = []

    def on_episode(result):
        shutil.rmtree("own", ignore_errors=True)
        kept.append(result.seed)

    options = {"mood": "wild", "bonus": "bonus.txt"}
    report = evaluate(
        "own/own.py", "random", seeds="0-11", options=options, ray=True, on_episode=on_episode
    )
    assert sorted(kept) == [*range(12)]
    assert (report.mean_return, report.failed) == (34, 1)
    assert report.failures["crash"].episode_id == f"{report.run.id}/3"
    where = Store().episode(report.best_episode).turns[0].steps[0].observation.text
    assert not Path(where).is_relative_to(Path.cwd())


def test_tasks_and_a_model_work_as_they_do_here(joined):
    evaluate(QUIZ, "random", run_id="here")
    evaluate(QUIZ, "random", run_id="there", ray=True)
    assert comparable("there") == comparable("here")
    with ModelServer(calls(("guess", {"number": 50}))) as model:
        policy = language_model("any", inference_url=model.url, api_key="sk-Hq71Zx9LmPw3")
        report = evaluate(GUESS, policy, seeds="0-7", max_turns=2, ray=True)
    assert (report.failed, report.model.calls) == (0, report.turns)
    gone = language_model("any", inference_url=f"{NOWHERE}/v1", retries=0)
    with pytest.raises(RollyardError, match="reach"):
        evaluate(GUESS, gone, seeds="0-999", ray=True)


def test_tasks_in_workspaces_are_played_and_replay(joined):
    report = evaluate(write_task(), "scripted", options=HOST, repeats=2, run_id="r", ray=True)
    assert (report.mean_return, cli_json("replay", "r")["same"]) == (1, 2)


def test_several_agents_play_as_they_do_here(joined):
    with ModelServer(calls(("take", {"count": 2}))) as model:
        for run_id, ray in (("here", False), ("there", True)):
            roles = {"first": model.policy()}
            evaluate(NIM, "random", roles=roles, seeds="0-3", run_id=run_id, ray=ray)
    here, there = ([each.returns for each in Store().results(name)] for name in ("here", "there"))
    assert here == there
    assert Store().report("there").roles["first"].calls == model.count / 2


def test_a_limit_on_cost_holds_and_a_killed_driver_loses_no_call(joined):
    with ModelServer(answer := Stopping(40, HANG)) as server:
        command = ("eval", "tests.runs.test_resume:Interview", "--set", f"url={server.url}")
        command += ("--model", "m", "--inference-url", server.url, "--count", 12, "--parallel", 4)
        command += ("--price", "0/200000", "--price", "guest=0/200000")
        on_ray = (*command, "--ray", joined.address, "--run-id", "r")
        report = cli_json(*on_ray, "--max-cost", 15, status=1)
        assert (report["failed"], report["spent"], 15 <= server.count < 19) == (
            0,
            server.count,
            True,
        )
        with started(*on_ray) as driver:
            until(lambda: server.count > 40)
            time.sleep(1)
            driver.kill()
        answer.most = 1000
        assert cli_json(*on_ray)["spent"] == 72
        assert list(answer.paid.values()) == [1] * 72
        cli_json(*command, "--run-id", "here")
    assert timeless("r") == timeless("here")


def test_a_sweep_on_ray_ends_with_the_weights_of_a_local_one(joined):
    from rollyard.train.rl.ray import RayLauncher
    from rollyard.train.rl.recipe_loader import swept

    # Each update is then a task of its own, so the weights travel at every step.
    changes = BRIEF | {"steps": 128, "checkpoint_seconds": 0}
    members = swept("terrarium", changes, {"rate": "1e-3,1e-2"})
    plan = replace(training("terrarium", **changes), members=members)
    here = plan.run(Path("here"))
    there = plan.run(Path("there"), launcher=RayLauncher(True, 1, 0))
    assert [each["name"] for each in there["members"]] == ["rate-1e-3-seed0", "rate-1e-2-seed0"]
    assert there["finished"]
    for ours, theirs in zip(here["members"], there["members"], strict=True):
        assert ours["evaluations"] == theirs["evaluations"]
        files = [
            sorted(Path(out, ours["name"]).glob("*/weights.*"))[-1] for out in ("here", "there")
        ]
        assert files[0].read_bytes() == files[1].read_bytes()
        events = Path("there", ours["name"], "events.jsonl").read_text().splitlines()
        steps = [json.loads(line)["steps"] for line in events]
        assert steps == [
            json.loads(line)["steps"]
            for line in Path("here", ours["name"], "events.jsonl").read_text().splitlines()
        ]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        pytest.param([GUESS, "--ray", ADDRESS], f"no Ray cluster answers at {ADDRESS}", id="none"),
        (["--ray", GUESS, "--base-url", NOWHERE], "each say where to play"),
    ],
)
def test_a_wrong_place_is_refused_at_once(given, words):
    done = cli("eval", *given)
    assert done.returncode == 2
    assert words in done.stderr


def test_episodes_that_carry_over_are_refused(joined):
    with pytest.raises(UsageError, match="goes on from the last"):
        evaluate("forge", "scripted", options={"curriculum": True}, ray=True)


def test_a_run_outlives_its_driver_and_a_node_and_equals_the_local_one(joined):
    given = ("eval", DICE, "--count", 1000, "--set", "rolls=2", "--set", "pause=0.004")
    store, on_ray = Store(), ("--ray", joined.address, "--run-id", "there", "--verbose")

    def stored():
        return sum(1 for _ in store.results("there")) if store.runs() else 0

    driver = started(*given, *on_ray[:-1])
    until(lambda: stored() >= 100)
    os.kill(driver.pid, signal.SIGKILL)
    driver.communicate()
    before = stored()
    assert before < 600

    driver = started(*given, *on_ray, "--json")
    until(lambda: stored() >= before + 100)
    joined.kill_last_node()
    assert stored() < 1000
    printed, logged = driver.communicate(timeout=200)
    assert (json.loads(printed)["episodes"], driver.returncode) == (1000, 0), logged
    kept = re.findall(r"there/\d+", logged)
    assert len(kept) == len({*kept}) == 1000 - before
    cli_json(*given, "--run-id", "here")
    assert comparable("there") == comparable("here")
