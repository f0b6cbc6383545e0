"""Workspaces with the rest: fork, replay, resume, programs, judges, serving and export."""

import json
import os
import shlex
import socket
import sys
from itertools import takewhile
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from rollyard import Call, WorkspaceEnv, create_app, evaluate, export, tool
from rollyard.envs.workspace import history
from tests.harbor_tasks import (
    EXAMPLES,
    HOST,
    OFFLINE,
    bash,
    groups_of,
    mounts,
    passes_if,
    running,
    said,
    write_task,
)
from tests.model_server import HANG, ModelServer, calls, says
from tests.peers import path_of
from tests.runs.test_resume import SPENT
from tests.support import FULL, ROOT, Moves, cli, cli_json, episode_of, started, until

LARGEST = str(ROOT / "examples" / "largest.py")
LISTING = "find . -printf '%p %m %T@\\n' | sort; grep -r . . | sort"
VARYING = ["date +%N > a", "mktemp -p .", "date +%N >> a; rm old", "mktemp -d -p .", LISTING]
AGENT = """import json, os, subprocess, sys, urllib.request
body = {"model": "m", "messages": [{"role": "user", "content": sys.stdin.read()}]}
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key))
subprocess.run(json.load(reply)["choices"][0]["message"]["content"], shell=True, stdout=2)
"""


def runs(*commands):
    """A model that runs these commands, one a turn, and then says that it is done."""

    def answer(body):
        turn = sum(each["role"] == "assistant" for each in body["messages"])
        return calls(("bash", {"command": commands[turn]})) if commands[turn:] else says("Done.")

    return answer


def model_flags(server):
    return "--model", "m", "--inference-url", server.url


class Counted(WorkspaceEnv):
    """Count."""

    def reset(self, seed):
        self.count = 0
        self.workspace.run("date +%N > stamp")
        return self.workspace.read("stamp")

    @tool
    def count_up(self) -> str:
        """Count, and note the time."""
        self.count += 1
        return self.workspace.run("date +%N | tee -a times").output

    def final_reward(self):
        return self.count + int(self.workspace.run("cat stamp times | cksum").output.split()[0])


def test_an_authors_task_is_scored_and_replays():
    assert evaluate(LARGEST, "scripted", seeds="0-2", run_id="r").mean_return == 1
    assert evaluate(LARGEST, "random", seeds="0-2", max_turns=3).mean_return == 0
    assert cli_json("replay", "r")["same"] == 3


def test_a_fork_at_turn_5_starts_from_exactly_its_files(store):
    name = write_task(files={"environment/old": "x"})
    first = episode_of(name, *map(bash, VARYING), bash("rm -r ./*"), options=HOST, run_id="r")
    with ModelServer(calls(("bash", {"command": LISTING})), says("Done.")) as server:
        cli_json("fork", "r/0", "--turn", 5, *model_flags(server), "--run-id", "f")
    forked = store.episode("f/0")
    assert said(forked)[:5] == said(first)[:5]
    assert said(forked)[5] == said(first)[4]
    assert said(first)[4].count("tmp.") == 2
    assert cli_json("replay", "f")["same"] == 1


def test_an_authors_reset_and_tools_give_back_their_files_and_their_state():
    moves = Moves(Call("count_up"), bash("date +%N >> times"), Call("count_up"))
    evaluate("tests.rollout.test_workspaces:Counted", moves, seeds=[0], run_id="r")
    assert cli_json("replay", "r")["same"] == 1


def test_a_replay_scores_the_last_files_anew_and_runs_no_command():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        knock = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]} && touch done"
        name = write_task(toml="")
        options = HOST | {"network": "public"}
        assert episode_of(name, bash(knock), options=options, run_id="r").result.total_reward == 1
    assert cli_json("replay", "r")["same"] == 1
    write_task(toml="", test=passes_if("[ -f other ]"))
    done = cli("replay", "r")
    assert (done.returncode, "the return" in done.stdout) == (1, True)


def test_a_replay_names_lost_processes_as_the_cause():
    evaluate(f"harbor:{EXAMPLES / 'start-server'}", "scripted", options=HOST, run_id="r")
    assert "background processes" in " ".join(cli("replay", "r").stdout.split())


def test_changes_past_the_cap_are_scored_but_do_not_fork(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 10_000)
    moves = bash("touch done"), bash("head -c 20000 /dev/zero > big"), bash("true")
    assert episode_of(write_task(), *moves, options=HOST, run_id="r").result.total_reward == 1
    assert "could not all be kept" in " ".join(
        cli("fork", "r/0", "--turn", 2, "--policy", "random").stderr.split()
    )
    assert cli("fork", "r/0", "--turn", 1, "--policy", "scripted").returncode == 0
    assert "MiB" in cli("replay", "r").stdout


def test_show_gives_each_turns_diff():
    name = write_task(files={"environment/old": "one\ntwo\n"})
    episode_of(name, bash("sed -i s/two/[b]three/ old"), bash("rm old"), options=HOST, run_id="r")
    lines = [line.strip() for line in cli("show", "r/0").stdout.splitlines()]
    changes = [line for line in lines if line[:1] in ("+", "-") and "/" not in line]
    assert changes == ["-two", "+[b]three", "-one", "-[b]three"]


def test_a_resumed_episode_has_its_files_and_pays_for_no_call_twice(store):
    name, answer = write_task(files={"environment/old": "x"}), runs(*VARYING, LISTING)
    with ModelServer(*[answer] * 5, SPENT, answer) as server:
        with pytest.raises(Exception, match="quota"):
            evaluate(name, server.policy(), options=HOST, run_id="r")
        report = evaluate(name, server.policy(), options=HOST, run_id="r")
    assert (server.count, report.turns) == (8, 7)
    *_, before, after, _ = said(store.episode("r/0"))
    assert before == after == server.requests[5]["messages"][-1]["content"]


def test_kill_9_leaves_nothing_and_the_run_resumes(store):
    answer, mounted = runs("setsid sleep 7313 & touch done"), mounts()
    with ModelServer(answer, HANG, answer) as server:
        command = "eval", write_task(), "--set", "image=host", *model_flags(server), "--run-id", "r"
        with started(*command) as run:
            until(lambda: server.count == 2)
            [daemon] = running("7313")
            family = [*takewhile(lambda each: each.pid != run.pid, daemon.parents())]
            run.kill()
        until(lambda: not running("7313"), 10)
        until(lambda: all(not p.is_running() or p.status() == "zombie" for p in family), 10)
        assert cli_json(*command)["mean_return"] == 1
    assert not running("7313")
    assert not [group for each in family for group in groups_of(each.pid)] + groups_of(run.pid)
    assert mounts() == mounted


def test_a_program_runs_inside_and_reaches_only_its_gateway(store, monkeypatch):
    monkeypatch.setenv("OWN_VARIABLE", "outside")
    Path("agent.py").write_text(AGENT)
    options = HOST | {"mounts": ["agent.py"]}
    with ModelServer(says("")) as server:
        direct = f"python3 -c 'import urllib.request as r; r.urlopen(\"{server.url}\")'"
        server.answers = [says(f"{direct}; echo [$OWN_VARIABLE]; date +%N > done")]
        program = f"python3 {Path.cwd()}/agent.py"
        evaluate(write_task(), server.policy(), program=program, options=options, run_id="r")
    episode = store.episode("r/0")
    assert (episode.result.total_reward, server.count) == (1, 1)
    assert "Connection refused" in episode.program_log
    assert episode.program_log.endswith("[]\n")
    assert "+++ /app/done" in episode.last_files.diff
    assert cli_json("replay", "r")["same"] == 1


def test_a_program_that_is_not_inside_is_told_how_to_get_there():
    Path("agent.py").write_text(AGENT)
    with ModelServer(says("")) as server:
        report = evaluate(write_task(), server.policy(), program="python3 agent.py", options=HOST)
    assert "mounts" in next(iter(report.results())).failure.message


def test_a_program_inside_meets_the_time_limit_and_is_scored():
    with ModelServer(says("")) as server:
        program = "touch done; sleep 7314"
        report = evaluate(write_task(), server.policy(), program=program, options=HOST, timeout=1)
    assert (report.mean_return, report.endings) == (1, {"time_limit": 1})
    assert not running("7314")


def test_a_program_outside_uses_the_tools():
    program = shlex.join([sys.executable, str(ROOT / "examples" / "agent.py")])
    with ModelServer(runs("touch done")) as server:
        options = HOST | {"program_inside": False}
        assert (
            evaluate(write_task(), server.policy(), program=program, options=options).mean_return
            == 1
        )


@pytest.mark.skipif(not FULL, reason="`ROLLYARD_FULL=1 make test` installs and runs it")
def test_mini_swe_agent_solves_an_example_inside_a_workspace(store):
    folder = path_of("mini-swe-agent")
    quiet = "LITELLM_LOCAL_MODEL_COST_MAP=True MSWEA_COST_TRACKING=ignore_errors MSWEA_CONFIGURED=1"
    program = (
        f"{quiet} PYTHONPATH={folder} {os.path.realpath(sys.executable)} -m minisweagent.run.mini "
        '--yolo --exit-immediately --model "openai/$ROLLYARD_MODEL" --task "$(cat)"'
    )
    mend = "sed -i 5s/6379/6380/ server.ini"
    with ModelServer(runs(mend, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")) as server:
        options = HOST | {"mounts": [folder, sys.base_prefix]}
        name = f"harbor:{EXAMPLES / 'edit-config'}"
        report = evaluate(name, server.policy(), program=program, options=options, run_id="r")
    assert (report.mean_return, server.count) == (1, 2), store.episode("r/0").program_log


def test_it_is_served_with_snapshots_and_a_caller_cannot_grant_itself_anything():
    app = create_app(write_task(), options=HOST, keys=["key"])
    with TestClient(app, headers={"X-API-Key": "key"}) as client:

        def post(verb, **body):
            return client.post(f"/env/harbor:task/{verb}", json=body)

        def run(command):
            action = {"tool_name": "bash", "arguments": {"command": command}}
            return post("step", env_id=env_id, action=action).json()["observation"]["text"]

        assert post("initialize", seed=0, config={"network": "public"}).status_code == 403
        env_id = post("initialize", seed=0).json()["env_id"]
        stamp = run("date +%N | tee done")
        snapshot = post("snapshot", env_id=env_id).json()["snapshot_id"]
        run("rm done")
        assert post("restore", env_id=env_id, snapshot_id=snapshot).is_success
        assert run("cat done") == stamp
        assert post("terminate", env_id=env_id).json()["return"] == 1
    assert not groups_of(os.getpid())


@pytest.mark.parametrize("kind", ["jsonl", "sft", "atif", "csv"])
def test_its_episodes_are_exported(kind):
    with ModelServer(runs("echo hello > done")) as server:
        evaluate(write_task(), server.policy(), options=HOST, run_id="r")
    assert export("r", kind, "out") == 1
    assert kind == "csv" or "echo hello" in json.dumps(json.loads(Path("out").read_text()))


@pytest.mark.parametrize("isolation", ["inline", "process"])
def test_any_isolation_plays(isolation):
    assert evaluate(write_task(), "scripted", options=HOST, isolation=isolation).mean_return == 1


class Served(WorkspaceEnv):
    """Put 7 in the file that a service reads."""

    def reset(self, seed):
        serves = "while :; do cat number > /tmp/pipe; done > /dev/null 2>&1 &"
        self.workspace.run(f"echo 1 > number; mkfifo /tmp/pipe; {serves}")
        return "Go."

    def final_reward(self):
        return float(int(self.workspace.run("sleep 0.1; head -1 /tmp/pipe", 5).output) == 7)


class Token(WorkspaceEnv):
    """Copy the token."""

    def reset(self, seed):
        self.token = os.urandom(8).hex()
        self.workspace.write("token", self.token)
        return "Go."

    def final_reward(self):
        return float(self.workspace.run("cat copy").output == self.token)


class Slow(Token):
    verifier_timeout = 0.2

    def final_reward(self):
        return float(self.workspace.run("sleep 9").status == 0)


def test_a_service_of_reset_is_there_for_the_untouched_score_and_for_a_replay():
    name = "tests.rollout.test_workspaces:Served"
    broken = episode_of(name, bash("echo oops > number")).result
    assert (broken.total_reward, broken.warnings) == (0, ["broke_verifier"])
    assert episode_of(name, bash("echo 7 > number"), run_id="r").result.total_reward == 1
    assert cli_json("replay", "r")["same"] == 1


def test_a_reset_that_does_not_follow_its_seed_never_gives_a_wrong_score():
    name, answer = "tests.rollout.test_workspaces:Token", runs("cp token copy")
    with ModelServer(answer, SPENT, answer) as server:
        with pytest.raises(Exception, match="quota"):
            evaluate(name, server.policy(), seeds=[0], run_id="r")
        assert evaluate(name, server.policy(), seeds=[0], run_id="r").mean_return == 1
    forked = cli_json("fork", "r/0", "--turn", 1, "--policy", "random", status=1)
    assert [*forked["failures"]] == ["reset_differs"]
    assert "from the seed" in cli("replay", "r").stdout


def test_a_verifier_that_is_always_too_slow_fails_the_episode():
    assert episode_of(Slow, "Done.").result.failure.cause == "no_reward"


def test_an_agent_that_removed_its_shell_scores_0_in_a_replay_too():
    episode_of(write_task(), bash("rm /bin/sh"), options=HOST, run_id="r")
    assert cli_json("replay", "r")["same"] == 1


def test_neither_a_fork_nor_a_mount_shows_the_solution(store):
    evaluate(write_task(), "scripted", options=HOST | {"mounts": ["."]}, run_id="r")
    look = f"cat /solution/* {Path.cwd()}/task/*/* 2> /dev/null; ls -A {store.folder}"
    with ModelServer(calls(("bash", {"command": look})), says("Done.")) as server:
        cli_json("fork", "r/0", "--turn", 1, *model_flags(server), "--run-id", "f")
    assert said(store.episode("f/0"))[1] == "(no output)"


def test_a_program_that_its_models_command_kills_is_scored():
    Path("agent.py").write_text(AGENT)
    name = write_task(toml=OFFLINE + 'env = {OPENAI_API_KEY = "${OPENAI_API_KEY:-}"}')
    with ModelServer(says("kill $PPID")) as server:
        program, options = f"python3 {Path.cwd()}/agent.py", HOST | {"mounts": ["agent.py"]}
        report = evaluate(name, server.policy(), program=program, options=options)
    assert (report.mean_return, report.endings) == (0, {"program_killed": 1})
