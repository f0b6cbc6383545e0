"""Stores that 0.1.0 wrote, opened by this release."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rollyard import Store, UsageError, evaluate, export
from rollyard.store import migrations
from tests.model_server import ModelServer, calls, says
from tests.peers import run_with
from tests.support import ROOT, cli, cli_json, environment

RELEASE = "rollyard-0.1.0"
FILE = Path("old/store.sqlite")
ASKING = """
from rollyard import Ask, Criterion, Env, Rubric, Step, tool

class Duel(Env):
    "Name a number."
    rubric = Rubric(Criterion("bold", "It is bold."))

    def __init__(self, url: str = ""):
        self.url = url

    def reset(self, seed):
        return "Go."

    @tool
    def name(self, number: int):
        "Name it."
        messages = [{"role": "user", "content": "Well?"}]
        said = yield Ask("judge", "r", messages, {"inference_url": self.url})
        return Step(said, float(number), done=True)
"""


def old_json(*args):
    return json.loads(run_with(RELEASE, "-m", "rollyard", *args, "--json"))


def format_of(file=FILE):
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def holds(new, old):
    """Whether all that the old JSON has is in the new."""
    if isinstance(old, dict):
        return all(holds(new[key], each) for key, each in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A store of 0.1.0 with three roles' calls, and what that release shows of it."""
    folder = tmp_path_factory.mktemp("old")
    (folder / "duel.py").write_text(ASKING)
    with (
        ModelServer(calls(("name", {"number": 7}))) as model,
        ModelServer(says('{"bold": {"reason": "Yes.", "score": 1}}')) as other,
    ):
        store = "--store", folder / "old"
        report = old_json(
            *("eval", folder / "duel.py", "--count", 4, "--run-id", "r", *store),
            *("--model", "m", "--inference-url", model.url, "--set", f"url={other.url}"),
            *("--judge", "j", "--judge-url", other.url),
        )
    return folder / "old", report, old_json("show", "r/1", *store)


@pytest.fixture
def old(written):
    shutil.copytree(written[0], "old")
    return written[1:]


def test_a_migrated_store_gives_the_same_figures_and_episodes_and_gains_the_roles(old):
    report, episode = old
    now = cli_json("show", "r", "--store", "old")
    assert format_of() == 2
    assert holds(now, report | {"ci95": now["ci95"], "metrics_ci95": {}})
    assert holds(cli_json("show", "r/1", "--store", "old"), episode)
    assert {role: used["calls"] for role, used in now["usage"].items()} == dict.fromkeys(
        ("policy", "judge", "rubric_judge"), 4
    )
    assert cli_json("replay", "r", "--store", "old")["same"] == 4


def test_a_migrated_store_has_the_tables_of_a_new_one(old):
    def tables(store):
        store.create()
        with closing(sqlite3.connect(store.folder / "store.sqlite")) as db:
            return sorted(db.execute("SELECT name, sql FROM sqlite_master"), key=str)

    assert tables(Store("old")) == tables(Store("new"))


KILLED = """
import os, sqlite3, sys
connect, left = sqlite3.connect, [int(sys.argv[1])]
def counted(statement):
    left[0] -= 1
    if not left[0]:
        os.kill(os.getpid(), 9)
def traced(*args, **named):
    db = connect(*args, **named)
    db.set_trace_callback(counted)
    return db
sqlite3.connect = traced
from rollyard import Store
Store("old").runs()
print(-left[0])
"""


def test_a_kill_at_any_statement_of_the_migration_loses_nothing(old, written):
    def migrate(dying_at):
        shutil.rmtree("old")
        shutil.copytree(written[0], "old")
        command = [sys.executable, "-c", KILLED, str(dying_at)]
        return subprocess.run(command, capture_output=True, text=True, env=environment())

    formats = set()
    for statement in range(int(migrate(0).stdout), 0, -4):
        assert migrate(statement).returncode == -9
        formats.add(format_of())
        store = Store("old")
        assert [len(store.episode(each.id).exchanges) for each in store.results("r")] == [3] * 4
    assert formats == {1, 2}


def test_a_read_only_old_store_is_read_and_left_as_it_is(old):
    FILE.chmod(0o444)
    before = FILE.read_bytes()
    assert cli_json("show", "r", "--store", "old")["mean_return"] == old[0]["mean_return"]
    assert holds(cli_json("show", "r/1", "--store", "old"), old[1])
    assert export("r", "sft", "out.jsonl", agent="rubric_judge", store="old") == 4
    assert ([*Path("old").iterdir()], FILE.read_bytes()) == ([FILE], before)


def test_a_damaged_episode_does_not_keep_the_others_from_migrating(old):
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute("UPDATE traces SET trace = x'00' WHERE episode = 1")
    store, whole = Store("old"), 0
    for result in store.results("r"):
        try:
            whole += bool(store.episode(result.id).turns)
        except UsageError as error:
            assert "damaged" in str(error)  # noqa: PT017
    assert (whole, format_of()) == (3, 2)


def test_a_store_of_a_later_format_is_refused_and_left_as_it_is(old):
    with closing(sqlite3.connect(FILE)) as db:
        db.execute(f"PRAGMA user_version = {migrations.FORMAT_VERSION + 1}")
    before, done = FILE.read_bytes(), cli("runs", "--store", "old")
    assert (done.returncode, "Upgrade rollyard" in done.stderr) == (2, True)
    assert FILE.read_bytes() == before


def test_an_unfinished_run_of_a_built_in_environment_resumes():
    shutil.copytree(ROOT / "tests/released/0.1.0/store", "old")
    with closing(sqlite3.connect(FILE)) as db, db:  # As if it had stopped before its third seed.
        db.execute(
            "UPDATE runs SET run = json_set(run, '$.settings.seeds', '0-2', '$.planned', 3) "
            "WHERE id = 'scripted'"
        )
    played, same = [], {"max_turns": 3, "run_id": "scripted", "store": "old", "seeds": "0-2"}
    assert evaluate("crafter", "scripted", **same, on_episode=played.append).episodes == 3
    assert [each.seed for each in played] == [2]
    with pytest.raises(UsageError, match="option reward was"):
        evaluate("crafter", "scripted", **same, options={"reward": "achievements"})
