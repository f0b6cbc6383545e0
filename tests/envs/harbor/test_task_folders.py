"""Reading Harbor's task folders: what is taken from them, and what is refused."""

import shutil
from pathlib import Path

import pytest

from rollyard import Store, UsageError, evaluate
from tests.harbor_tasks import EXAMPLES, HOST, OFFLINE, bash, said, write_task
from tests.peers import run_with
from tests.support import cli, episode_of

VALIDATE = """
import pathlib, sys, typing, typing_extensions
typing.override = typing_extensions.override
from harbor.models.task.task import Task
print(sum(Task.is_valid_dir(each) and bool(Task(each).instruction) for each in sys.argv[1:]))
"""


def test_the_examples_pass_harbors_own_validation():
    assert int(run_with("harbor", "-c", VALIDATE, *EXAMPLES.iterdir())) == 10


@pytest.mark.parametrize(
    ("toml", "files", "named"),
    [
        ("", {"environment/docker-compose.yaml": ""}, "docker compose"),
        ("[environment]\ngpus = 1", {}, "a GPU"),
        ('[environment]\nos = "windows"', {}, "Windows"),
        ('[[environment.mcp_servers]]\nname = "a"', {}, "MCP servers"),
        ('[[steps]]\nname = "a"', {}, "several steps"),
        ('[agent]\nuser = "ann"', {}, "a user other than root"),
        ('[verifier]\nenvironment_mode = "separate"', {}, "a separate verifier"),
        ('[environment]\nnetwork_mode = "allowlist"', {}, "a network allowlist"),
        ('[verifier.env]\nKEY = "${OPENAI_API_KEY}"', {}, r"this machine's \$OPENAI_API_KEY"),
    ],
)
def test_a_feature_that_is_lacking_is_refused_by_name_before_the_run(toml, files, named):
    write_task("tasks/plain")
    write_task("tasks/special", toml=toml, files=files)
    with pytest.raises(UsageError, match=f"special needs {named}.*skip_unsupported"):
        evaluate("harbor:tasks", "scripted", options=HOST)
    assert not [*Store().runs()]
    report = evaluate("harbor:tasks", "scripted", options=HOST | {"skip_unsupported": True})
    assert (report.episodes, report.mean_return) == (1, 1)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: shutil.rmtree("task"), "is not a folder"),
        (lambda: Path("task/task.toml").unlink(), "has no task.toml"),
        (lambda: Path("task/task.toml").write_text("[verifier"), "not valid TOML"),
        (lambda: Path("task/task.toml").write_text("verifier.timeout_sec = -1"), "timeout_sec"),
        (lambda: Path("task/tests/test.sh").unlink(), "has no tests/test.sh"),
        (lambda: Path("task/instruction.md").unlink(), "instruction.md"),
        (lambda: Path("task/tests/test.sh").write_bytes(b"#!/bin/sh\r\n"), "Save it with LF"),
        (lambda: Path("task/task.toml").write_text('environment.memory = "1.2.3G"'), "memory"),
        (lambda: None, "--set image=host"),
    ],
)
def test_a_faulty_folder_gets_a_message(spoil, words):
    name = write_task()
    spoil()
    done = cli("eval", name)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert words in " ".join(done.stderr.split())


def test_tasks_that_expect_the_network_are_warned_of_and_get_none():
    name = write_task(toml="", solve="[ $(grep -c : /proc/net/dev) = 1 ] && touch done")
    done = cli("eval", name, "--set", "image=host", "--policy", "scripted", "--run-id", "r")
    assert done.stderr.count("expect the network") == 1
    assert Store().report("r").mean_return == 1
    assert "network" not in cli("eval", write_task("other"), "--set", "image=host").stderr


def test_the_folder_variables_and_instruction_are_the_tasks():
    toml = OFFLINE + 'workdir = "/srv/work"\nenv = {A = "1 2", B = "${HOME:-none}"}'
    files = {
        "instruction.md": "\ufeff<!-- a canary -->\r\n\r\nDo this.\r\n",
        "environment/a/b": "c",
    }
    name = write_task(toml=toml, files=files)
    episode = episode_of(name, bash('pwd; cat a/b; echo "$A $B"'), options=HOST)
    assert episode.opening.text == "Do this.\n\nThe working folder is /srv/work."
    assert said(episode) == ["/srv/work\nc1 2 none"]


def test_a_run_does_not_resume_once_a_test_has_changed():
    evaluate(write_task(), "scripted", options=HOST, run_id="r")
    write_task(test="echo 1 > /logs/verifier/reward.txt")
    done = cli(
        "eval", "harbor:task", "--set", "image=host", "--policy", "scripted", "--run-id", "r"
    )
    assert done.returncode == 2
