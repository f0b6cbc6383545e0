"""Hung tools fail their episodes alone, and a command that ends leaves nothing behind."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from rollyard import RollyardError, UsageError, evaluate
from rollyard.util.machine import cores
from tests.model_server import HANG, ModelServer, calls
from tests.serving import serving
from tests.support import COMMAND, Dice, cli, cli_json, environment, started, until
from tests.util.stuck import Scripted, Stuck, StuckAway

STUCK = "tests.util.stuck:Stuck"
ACT = calls(("act", {}))


def left_running():
    """The processes, but for this one and the tests' own, that work in this test's folder."""
    here, found = str(Path.cwd()), psutil.process_iter(["cwd", "cmdline"])
    return [p.info["cmdline"] for p in found if p.info["cwd"] == here and p.pid != os.getpid()]


def unclosed():
    return sorted(each.name for each in Path().glob("open-*"))


def outcomes(report):
    return {each["seed"]: each["return"] or each["ending"] for each in report["results"]}


@pytest.mark.parametrize(
    ("how", "isolation"),
    [
        *(("power", "thread"), ("regex", "thread"), ("holds_gil", "thread")),
        *(("holds_gil", "inline"), ("power", "process")),
        *(("pool", "thread"), ("to_thread", "thread"), ("subprocess", "thread")),
    ],
)
def test_a_hung_tool_fails_its_episode_and_the_others_finish(how, isolation):
    with ModelServer(ACT) as model:
        args = "--set", f"how={how}", "--tool-timeout", 2, "--isolation", isolation, "--count", 3
        report = cli_json(
            "eval", STUCK, *args, "--model", "m", "--inference-url", model.url, status=1
        )
    assert outcomes(report) == {0: 1, 1: "timeout", 2: 1}
    assert "tool act did not return within 2 s" in report["failures"]["timeout"]["message"]
    assert left_running() == []


def test_several_stuck_episodes_cost_one_restart_also_among_worker_processes():
    args = "--set", "how=power", "--set", "on=1,20,21", "--set", "pause=0.5", "--parallel", 4
    done = cli("eval", STUCK, *args, "--count", 24, "--tool-timeout", 2, "--json")
    failed = {seed: how for seed, how in outcomes(json.loads(done.stdout)).items() if how != 1}
    assert failed == dict.fromkeys((1, 20, 21), "timeout")
    assert done.stderr.count("Going on with --isolation process") == 1
    assert len(cli_json("runs")) == 1


@pytest.mark.skipif(cores() < 2, reason="needs a second core")
def test_a_worker_process_that_freezes_is_replaced_under_evaluate():
    choices = {"options": {"home": os.getpid()}, "parallel": 2, "tool_timeout": 1}
    report = evaluate(StuckAway, "random", seeds="0-199", **choices)
    assert (report.episodes, report.failed, [*report.failures]) == (200, 1, ["timeout"])


@pytest.mark.parametrize("how", ["segfault", "exit"])
def test_a_crash_in_c_code_fails_only_its_episode(how):
    report = cli_json("eval", STUCK, "--set", f"how={how}", "--count", 3, status=1)
    assert outcomes(report) == {0: 1, 1: "crash", 2: 1}


@pytest.mark.parametrize(("how", "isolation"), [("subprocess", "thread"), ("system", "inline")])
def test_a_timed_out_tools_subprocess_is_ended_and_its_environment_closed(how, isolation):
    # In a fresh process, with no supervisor, and with nothing that the tests have imported.
    script = (
        f"import rollyard; print(*rollyard.evaluate({STUCK!r}, 'random', seeds=[1], tool_timeout=1,"
        f"options={{'how': {how!r}}}, isolation={isolation!r}).failures)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment(), capture_output=True, timeout=60
    )
    assert (done.stdout.strip(), unclosed(), left_running()) == (b"timeout", [], [])


@pytest.mark.parametrize(
    ("stop", "isolation", "whom"),
    [
        (signal.SIGTERM, "thread", "the command"),
        (signal.SIGINT, "thread", "its group"),
        (signal.SIGTERM, "process", "its group"),
        (signal.SIGINT, "inline", "the command"),
    ],
)
def test_a_signal_closes_every_environment_even_in_mid_call(stop, isolation, whom):
    args = "--set", "how=sleep", "--set", "on=0,1,2,3", "--isolation", isolation, "--parallel", "4"
    process = subprocess.Popen(
        [*COMMAND, "eval", STUCK, *args, "--count", "4"],
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    # Where there is a second core, a worker process takes half of the episodes.
    until(lambda: len(unclosed()) >= (1 if isolation == "inline" else 4))
    (os.killpg if whom == "its group" else os.kill)(process.pid, stop)
    said = process.communicate(timeout=30)[1]
    assert (process.returncode, "Traceback" in said) == (128 + stop, False), said
    assert (unclosed(), left_running()) == ([], [])


def test_a_signal_closes_environments_that_wait_for_their_model():
    with ModelServer(HANG) as model:
        process = started("eval", STUCK, "--model", "m", "--inference-url", model.url)
        until(lambda: model.count == 10)
        process.terminate()
        assert "To go on" in process.communicate(timeout=30)[1]
    assert (unclosed(), left_running()) == ([], [])


def test_a_signal_ends_a_frozen_run():
    process = started("eval", STUCK, "--set", "how=power", "--seeds", 1)
    until(Path("stuck").exists)
    process.send_signal(signal.SIGINT)
    assert "stuck in C code" in process.communicate(timeout=30)[1]
    assert (process.returncode, left_running()) == (130, [])


def test_a_signal_ends_a_frozen_server(tmp_path):
    with serving(tmp_path, STUCK, "--set", "how=power") as server, server.socket() as socket:
        socket.send(json.dumps({"type": "reset", "data": {"seed": 1}}))
        socket.send(json.dumps({"type": "step", "data": {"tool_name": "act", "arguments": {}}}))
        until(Path("stuck").exists)
        server.process.terminate()
        assert server.process.wait(30) == 128 + signal.SIGTERM
    assert left_running() == []


def test_a_server_with_process_isolation_outlives_a_stuck_tool(tmp_path):
    args = "--set", "how=power", "--isolation", "process", "--tool-timeout", 2
    with serving(tmp_path, STUCK, *args) as server:
        assert server.rollout("stuck", 1, status=502)["code"] == "timeout"
        assert server.rollout("stuck", 0)["metrics"]["mean_return"] == 1
    assert (unclosed(), left_running()) == ([], [])


def test_check_finds_a_tool_that_is_stuck_in_c_code():
    Path("quick.py").write_text(
        "from tests.util.stuck import Stuck\nclass Quick(Stuck):\n    tool_timeout = 2\n"
    )
    found = cli_json("check", "quick.py:Quick", "--set", "how=regex", status=1)["findings"]
    assert [each["kind"] for each in found] == ["timeout"]


def test_in_a_process_of_its_own_a_tool_may_use_signals_and_asyncio():
    assert evaluate(Scripted, "random", seeds=[0]).mean_return == 1


def test_an_unknown_isolation_is_refused():
    with pytest.raises(UsageError, match="inline, thread or process"):
        evaluate(Dice, "random", isolation="vm")


@pytest.mark.parametrize("hard", [150, 4096])
def test_more_episodes_at_once_than_open_files_are_all_played(hard):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))

    with ModelServer(ACT, delay=0.5, keep=False) as model:
        args = "--model", "m", "--inference-url", model.url, "--parallel", 200, "--count", 200
        done = cli("eval", STUCK, *args, "--retries", 0, "--json", preexec_fn=limit)
    assert json.loads(done.stdout)["failed"] == 0
    assert ("ulimit -n" in done.stderr) == (hard == 150)


def test_running_out_of_threads_names_the_remedy(monkeypatch):
    start, episodes = threading.Thread.start, []

    def start_few(thread):
        episodes.extend([thread] * (thread.name == "rollyard-episode"))
        if len(episodes) > 3:  # From then on, for any thread.
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_few)
    with pytest.raises(RollyardError, match=r"no more threads at once\. Lower --parallel"):
        evaluate(Stuck, "random", seeds="0-19", options={"pause": 0.1})
