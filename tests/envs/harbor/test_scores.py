"""How Harbor's tasks are scored, on this machine's system and on images."""

import shutil
from pathlib import Path

import pytest

from rollyard import Call, evaluate
from tests.harbor_tasks import (  # noqa: F401
    EXAMPLES,
    HOST,
    OFFLINE,
    REWARD,
    bash,
    passes_if,
    podman,
    podman_folder,
    running,
    said,
    write_human_eval,
    write_task,
)
from tests.images import BASE
from tests.support import FULL, Moves, episode_of, started, until


@pytest.fixture(params=["host", "podman"])
def options(request):
    if request.param == "host":
        return HOST
    request.getfixturevalue("podman")
    return {"image": BASE}


def returns(name, policy, options):
    return [each.total_reward for each in evaluate(name, policy, options=options).results()]


def test_the_examples_score_1_when_solved_and_0_when_untouched(options):
    assert returns(f"harbor:{EXAMPLES}", "scripted", options) == [1] * 10
    assert returns(f"harbor:{EXAMPLES}", Moves("Done."), options) == [0] * 10


def test_human_eval_scores_1_when_solved_and_0_when_untouched(options):
    count = write_human_eval("tasks", every=1 if FULL else 12)
    assert returns("harbor:tasks", "scripted", options) == [1] * count
    assert returns("harbor:tasks", Moves("Done."), options) == [0] * count


def test_a_dockerfile_is_built_once_for_its_content(podman):  # noqa: F811
    steps = f"FROM {BASE}\nENV WORD=hi\nWORKDIR /app\nCOPY note .\n"
    steps += "RUN cat /proc/sys/kernel/random/uuid > built"
    files = {"environment/Dockerfile": steps, "environment/note": "first "}
    name, look = write_task(files=files), bash("echo $WORD; cat note built; touch done")
    first = episode_of(name, look)
    assert (said(first)[0][:9], first.result.total_reward) == ("hi\nfirst ", 1)
    shutil.copytree("task", "copy")
    assert said(episode_of("harbor:copy", look)) == said(first)
    other = write_task("other", files=files | {"environment/note": "second "})
    assert said(episode_of(other, look))[0].startswith("hi\nsecond ")
    assert podman("ps", "--all", "--quiet") == ""


@pytest.mark.parametrize(
    ("toml", "files", "words"),
    [
        (OFFLINE, {"environment/Dockerfile": f"FROM {BASE}\nRUN exit 7"}, "build` failed"),
        (OFFLINE + 'docker_image = "localhost/absent"', {}, "pull` failed"),
    ],
)
def test_an_image_that_cannot_be_had_fails_the_episode(toml, files, words, podman):  # noqa: F811
    failure = episode_of(write_task(toml=toml, files=files), "Done.").result.failure
    assert (failure.cause, words in failure.message) == ("image_failed", True)


@pytest.mark.parametrize(
    ("file", "text", "reward", "metrics"),
    [
        ("reward.txt", " 0.5\r", 0.5, {}),
        ("reward.json", '{"reward": 1, "speed": 3}', 1, {"speed": 3}),
        ("reward.json", '{"a": 1, "b": 0}', 0.5, {"a": 1, "b": 0}),
        *(("reward.txt", text, None, {}) for text in ("", "nan", "yes")),
        *(("reward.json", text, None, {}) for text in ("{}", '{"reward": "1"}', "[1]")),
    ],
)
def test_the_reward_is_read_from_either_file(file, text, reward, metrics):
    name = write_task(test=f"echo '{text}' > /logs/verifier/{file}")
    result = episode_of(name, "Done.", options=HOST).result
    assert (result.total_reward, result.metrics) == (reward, metrics)
    assert reward is not None or result.failure.cause == "no_reward"


def test_the_agent_cannot_read_the_tests_write_the_reward_or_signal_the_verifier(options):
    test = f"echo 0 > {REWARD}; touch /app/begun; sleep 0.5; cat /app/seen; wc -l < /app/rounds"
    spy = f"""while :; do
        cat /tests/* /solution/* /proc/*/root/tests/* >> seen
        [ -f begun ] && echo >> rounds
        for root in "" /proc/*/root; do echo 1 > $root{REWARD}; done
        mv /logs/verifier /logs/old; mv /logs /old; mv /tests /oldtests; rmdir /tests /logs/verifier
        kill -9 -1
    done > /dev/null 2>&1 &"""
    episode = episode_of(write_task(test=test), bash(spy), "Done.", options=options)
    assert (episode.result.total_reward, episode.result.warnings) == (0, [])
    assert int(episode.reference["verifier"]) > 1


@pytest.mark.parametrize(
    "harm", ["echo exit > hook", "echo sleep 99 > hook", "rm /bin/sh", "rm -rf /app"]
)
def test_an_agent_that_breaks_the_verifier_scores_0(harm):
    toml = f"{OFFLINE}[verifier]\ntimeout_sec = 1"
    name = write_task(
        test=f". /app/hook; echo 1 > {REWARD}", toml=toml, files={"environment/hook": ""}
    )
    result = episode_of(name, bash(harm), "Done.", options=HOST).result
    assert (result.total_reward, result.warnings) == (0, ["broke_verifier"])


def test_a_verifier_that_never_gives_a_reward_fails_the_episode():
    result = episode_of(write_task(test="echo lost; exit 4"), bash("touch a"), options=HOST).result
    assert (result.total_reward, result.failure.cause) == (None, "no_reward")
    assert "exited with 4" in result.failure.message
    assert "lost" in result.failure.message


def test_a_full_disk_does_not_stop_the_verifier():
    fill = bash("touch done; head -c 12000000 /dev/zero > big")
    episode = episode_of(write_task(), fill, options=HOST | {"disk_mb": 8})
    assert ("No space left" in said(episode)[0], episode.result.total_reward) == (True, 1)


def test_a_timeout_a_flood_and_a_bad_edit_are_observations():
    def edit(**arguments):
        return Call("edit_file", {"path": "done", **arguments})

    moves = [bash("sleep 99"), bash("seq 100000"), bash("false"), edit(new_text="b", old_text="a")]
    moves += [edit(new_text="a a c"), edit(new_text="b", old_text="a")]
    moves += [edit(new_text="b", old_text="c"), bash("cat done")]
    episode = episode_of(write_task(), *moves, options=HOST | {"command_timeout": 0.5})
    slept, flood, failed, absent, wrote, twice, edited, shown = said(episode)
    assert (slept, failed, shown) == ("[stopped after 0.5 s]", "[exit status 1]", "a a b")
    assert (flood[:4], flood[-6:], len(flood) < 17_000) == ("1\n2\n", "100000", True)
    assert ("such file" in absent, "occurs 2 times" in twice) == (True, True)
    assert (wrote, edited, episode.result.total_reward) == ("Wrote done.", "Edited done.", 1)


def test_a_workspace_that_will_not_start_is_a_failed_episode():
    Path("empty").mkdir()
    result = episode_of(write_task(), "Done.", options={"image": "./empty"}).result
    assert result.failure.cause == "workspace_failed"


def test_kill_9_during_a_build_leaves_no_process_or_container(podman):  # noqa: F811
    name = write_task(files={"environment/Dockerfile": f"FROM {BASE}\nRUN sleep 31.5"})
    with started("eval", name) as run:
        until(lambda: running("31.5"))
        run.kill()
    until(lambda: not running("31.5"), 15)
    until(lambda: not podman("ps", "--all", "--external", "--quiet"), 15)
