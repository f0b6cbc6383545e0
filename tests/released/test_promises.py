"""What a release offered keeps working, and what it stored keeps opening."""

import json
import shutil
from pathlib import Path

import pytest

import rollyard
from rollyard import Store
from rollyard.cloud.train.job_handle import JobHandle
from rollyard.store.training_log import read_training
from tests.released.make_files import MAIL, MOVES, OPTIONS, QUESTION, RECIPE, moves_of, told
from tests.support import cli_json
from tests.train.support import train

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("[0-9]*")), ids=lambda folder: folder.name)
def expected(request):
    """A copy of one release's files is then in the working folder."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_the_public_names_flags_and_routes_are_the_pinned_ones():
    from tests.released.surface import surface

    pinned, offered = {*(HERE / "surface.txt").read_text().splitlines()}, surface()
    assert not pinned - offered, "Programs rely on these. Put them back."
    assert not offered - pinned, "These would be promised for ever. See surface.py."


def test_every_field_of_a_releases_replies_is_still_there_with_its_type():
    from tests.released.shapes import shapes

    offered = shapes()
    for pinned in HERE.glob("*/shapes.txt"):
        lines = {*pinned.read_text().splitlines()}
        assert lines
        assert not lines - offered


def test_a_store_opens_whole_and_replays_and_takes_new_runs(expected):
    with Store("store") as store:
        for run, episodes in expected["episodes"].items():
            assert [told(store.episode(each.id)) for each in store.results(run)] == episodes
            assert cli_json("replay", run, "--store", "store")["same"] == len(episodes)
        rollyard.evaluate("crafter", "random", seeds=[0], store=store)
        assert len(store.runs()) == len(expected["episodes"]) + 1


def test_a_checkpoint_plays_the_same_and_its_training_resumes(expected):
    assert moves_of("training") == expected["moves"]
    assert train("terrarium", "training", **RECIPE)["finished"]
    assert train("terrarium", "further", parent="training", **RECIPE)["finished"]


@pytest.mark.parametrize("name", MOVES)
def test_a_snapshot_goes_on_as_it_did(expected, name):
    env = rollyard.make(name, **OPTIONS.get(name, {}))
    env.reset(1)
    env.restore(Path(f"{name}.snapshot").read_bytes())
    assert MOVES[name](env).observation.text == expected[name]
    env.close()


def test_a_mail_index_is_searched_and_read(expected):
    Path("questions.jsonl").write_text(json.dumps(QUESTION))
    env = rollyard.make("email", mail="mail.index", questions="questions.jsonl")
    env.reset(0)
    assert MAIL["subject"] in env.search_emails(keywords=["harbour"])
    assert MAIL["body"] in env.read_email(MAIL["message_id"])
    env.close()


def test_forges_lessons_go_on(expected):
    options = {"curriculum": True, "lessons": "lessons.json"}
    before = json.loads(Path("lessons.json").read_text())
    rollyard.evaluate("forge", "scripted", seeds=[0], options=options)
    after = json.loads(Path("lessons.json").read_text())
    assert after["episodes"] == before["episodes"] + 1
    assert after["lessons"][: len(before["lessons"])] == before["lessons"] != []


def test_a_modal_ticket_names_its_job(expected):
    assert JobHandle.read(Path()) == JobHandle("folder", "settings", "ap-1", "fc-1")


@pytest.mark.parametrize("file", sorted(HERE.glob("*/model.archive")), ids=lambda f: f.parent.name)
def test_an_archive_is_imported_whole(file):
    episodes = json.loads(file.with_name("expected.json").read_text())["episodes"]["model"]
    with Store() as store:
        run = store.import_run(file)
        assert [told(store.episode(each.id)) for each in store.results(run.id)] == episodes


@pytest.mark.parametrize("folder", sorted(HERE.glob("*/finetuning")), ids=lambda f: f.parent.name)
def test_a_finetunings_curves_and_evaluations_are_read(folder):
    [trial] = read_training(folder)["members"]
    assert trial["finished"]
    assert [each["steps"] for each in trial["evaluations"]] == [0, 2]
    assert [step for step, _ in trial["curves"]["same_calls"]] == [1, 2]
