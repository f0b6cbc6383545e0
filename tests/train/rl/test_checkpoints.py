import json
import random
import shutil
import time
from pathlib import Path

import pytest

from rollyard import RollyardError, Store, UsageError, evaluate
from tests.serving import serving
from tests.support import cli, cli_json, started, until
from tests.train.support import BRIEF, TINY, flags, own, train, training, weights

STAGED = BRIEF | {"cloning.episodes": 2, "cloning.epochs": 3, "steps": 384, "anneal": True}


def events(folder):
    lines = map(json.loads, next(Path(folder).glob("*/events.jsonl")).read_text().splitlines())
    return [{k: v for k, v in each.items() if k not in ("seconds", "split")} for each in lines]


@pytest.mark.parametrize("recipe", ["motor_balanced", "crafter_long"])
def test_stopped_after_every_single_event_it_ends_as_if_it_had_never_stopped(recipe):
    train(recipe, "whole", **STAGED)
    stops = 0
    while not training(recipe, **STAGED).run(Path("broken"), seconds=0)["finished"]:
        stops += 1
    assert stops == len(events("whole")) - 1 > 10
    assert (weights("broken"), events("broken")) == (weights("whole"), events("whole"))


def test_killed_at_any_moment_it_ends_with_the_same_weights():
    settings = BRIEF | {"steps": 64 * 45, "checkpoint_seconds": 0}
    command = ("train", "motor_balanced", "--out", "killed", "--threads", 1, *flags(settings))
    log, rng = Path("killed/seed0/events.jsonl"), random.Random(0)
    for lines in (3, 18):
        process = started(*command)
        until(lambda lines=lines: log.exists() and log.read_text().count("\n") > lines, 120)
        time.sleep(rng.random() / 20)
        process.kill()
        assert "The report is" not in process.communicate()[0]
    assert train("motor_balanced", "killed", **settings)["finished"]
    train("motor_balanced", "whole", **settings | {"checkpoint_seconds": 30})
    assert (weights("killed"), events("killed")) == (weights("whole"), events("whole"))
    assert len([*Path("killed/seed0").glob("checkpoint-*")]) <= 6


def test_a_world_without_snapshots_resumes_on_new_episodes():
    while not (report := training(own("Recall"), **TINY, steps=128).run(Path("out"), seconds=0))[
        "finished"
    ]:
        pass
    assert report["members"][0]["steps"] == 128


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint():
    settings = TINY | {"steps": 640, "checkpoint_seconds": 0, "options.spoil_after": 40}
    with pytest.raises(RollyardError, match=r"is nan at step 192.*checkpoint-00000003"):
        train(own("Counting"), **settings)
    assert evaluate(own("Counting"), "out", seeds=[0]).mean_return == 2


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train("pure_reward_mid", **BRIEF | {"rate": 0.03})
    return folder / "out"


@pytest.mark.parametrize(
    ("file", "spoil", "told"),
    [
        ("weights.safetensors", lambda data: data[:-9], "not as it was written"),
        (
            "weights.safetensors",
            lambda data: data[:-1] + bytes([data[-1] ^ 1]),
            "not as it was written",
        ),
        ("checkpoint.json", lambda data: data[:50], "cannot be read"),
        ("checkpoint.json", lambda data: data.replace(b'"lstm": 8', b'"lstm": 9'), "do not fit"),
        ("checkpoint.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "Upgrade"),
    ],
)
def test_a_damaged_checkpoint_gets_a_clear_error(trained, file, spoil, told):
    shutil.copytree(trained, "out")
    path = sorted(Path("out/seed0").glob("checkpoint-*"))[-1] / file
    path.write_bytes(spoil(path.read_bytes()))
    for use in (
        lambda: evaluate("terrarium", "out"),
        lambda: train("pure_reward_mid", **BRIEF, rate=0.03),
    ):
        with pytest.raises(UsageError, match=told):
            use()


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("terrarium", {"actions": "motor"}),
        ("terrarium", {"observation": "spatial"}),
        ("crafter", {}),
    ],
)
def test_one_made_for_other_observations_says_what_it_needs(trained, env, options):
    with pytest.raises(UsageError, match=r"91 numbers, with 9 actions.*actions=primitive"):
        evaluate(env, str(trained), options=options, parallel=1)


def test_a_changed_recipe_does_not_resume_but_may_go_on_from_it(trained):
    before = weights(trained)
    with pytest.raises(UsageError, match=r"settings: rate.*--from"):
        train("pure_reward_mid", trained, **BRIEF)
    with pytest.raises(UsageError, match="--set lstm=8"):
        train("pure_reward_mid", "on", trained, **BRIEF | {"lstm": 4})
    earlier = json.loads((trained / "report.json").read_text())["members"][0]
    later = train(
        "pure_reward_mid",
        "on",
        trained,
        **BRIEF | {"stages.0.options.map_profiles": "the_ten", "social_directive_chance": 0.25},
    )
    assert later["members"][0]["evaluations"][0]["figures"] == earlier["evaluations"][-1]["figures"]
    assert weights("on") != before == weights(trained)
    origin = evaluate(
        "terrarium", "on", seeds=[0], max_turns=1, trials=False
    ).run.settings.policy_settings["origin"]
    assert origin["steps"] == 2 * earlier["steps"]


def test_a_mistake_that_stopped_it_before_any_learning_can_be_put_right_in_the_same_folder():
    with pytest.raises(UsageError, match="typo"):
        train(own("Recall"), **TINY | {"width": 8, "cloning.run": "typo"}, steps=64)
    for out in ("out", "fresh"):
        train(own("Recall"), out, **TINY, steps=64)
    assert (weights("out"), events("out")) == (weights("fresh"), events("fresh"))


def test_an_old_checkpoint_that_is_damaged_does_not_stop_training():
    plan = training(own("Recall"), **TINY, steps=192)
    for _ in range(2):
        plan.run(Path("out"), seconds=0)
    Path("out/seed0/checkpoint-00000001/checkpoint.json").unlink()
    assert plan.run(Path("out"))["finished"]


def test_going_on_with_nothing_to_learn_is_refused(trained):
    with pytest.raises(UsageError, match="skips cloning"):
        train("smoke", "on", trained, **BRIEF | {"steps": 0})


@pytest.mark.parametrize("path", ["~no-such-user/out", "/" + "x" * 5000], ids=["user", "long"])
def test_a_path_that_cannot_be_read_gets_a_clear_error(path):
    with pytest.raises(UsageError, match=r"cannot be read|holds no checkpoint"):
        evaluate("terrarium", path)


def test_a_folder_with_other_files_is_left_alone():
    Path("out").mkdir()
    Path("out/report.md").write_text("mine")
    with pytest.raises(UsageError, match="holds other files"):
        train("terrarium", **BRIEF)
    assert Path("out/report.md").read_text() == "mine"


def test_eval_replay_and_fork_work_with_a_checkpoint(trained):
    short = ("--set", "max_steps=30", "--no-trials")
    report = cli_json(
        "eval", "terrarium", "--policy", trained, "--seeds", "0-1", "--run-id", "r", *short
    )
    assert {"claim": "from_random_weights", "value": True} in report["evaluation"]["claims"]
    assert cli("replay", "r").returncode == 0
    forked = cli_json("fork", "r/1", "--turn", 11, "--policy", trained)
    assert Store().episode(forked["best_episode"]).turns == Store().episode("r/1").turns


def test_a_server_offers_a_checkpoint_by_name(trained, tmp_path):
    options = {"max_steps": 30, "actions": "primitive"}
    with serving(tmp_path, "terrarium", "--checkpoint", f"mine={trained}") as server:
        served = server.rollout("terrarium", 3, options, "mine")
        assert (
            server.rollout("terrarium", policy=str(trained), status=422)["code"] == "unknown_policy"
        )
    here = evaluate("terrarium", str(trained), seeds=[3], options=options, trials=False)
    assert served["metrics"]["mean_return"] == pytest.approx(here.mean_return)
