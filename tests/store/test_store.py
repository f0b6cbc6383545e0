import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from rollyard import Store, UsageError, evaluate
from tests.support import COMMAND, Dice, cli, cli_json, comparable, environment, started, until

RUN = ("eval", "tests.support:Dice", "--count", 600, "--run-id", "r")
SLOW = (*RUN, "--set", "pause=0.002")


def unbroken():
    return comparable(evaluate(Dice, "random", seeds="0-599").run.id)


def reported(stderr):
    return int(re.search(r"Stopped at (\d+)/600", stderr)[1])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_keeps_its_episodes_and_the_same_command_finishes_it(store, stop):
    process = started(*SLOW)
    seen = until(lambda: (count := store.tally("r").episodes) > 100 and count)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    _, stderr = process.communicate(timeout=60)
    kept = comparable("r")
    assert seen <= len(kept) < 600
    if stop == signal.SIGINT:
        assert (process.returncode, reported(stderr)) == (130, len(kept))
        assert "Traceback" not in stderr
    until(lambda: not any(map(lives, workers)))
    assert cli_json(*SLOW)["episodes"] == 600
    assert comparable("r") == unbroken()


def lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_disk_that_takes_no_more_stops_the_run_and_loses_nothing(store):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    done = cli(*SLOW, preexec_fn=small_disk)
    assert done.returncode == 1
    assert "Free some space" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert 0 < reported(done.stderr) <= len(comparable("r")) < 600
    assert cli_json(*SLOW)["episodes"] == 600
    assert comparable("r") == unbroken()


def test_several_processes_write_at_once_and_one_at_a_time_to_a_run(store):
    processes = [started(*RUN), started(*RUN), started(*RUN[:-1], "other")]
    for process in processes:
        _, stderr = process.communicate(timeout=120)
        assert process.returncode == 0 or "'r' is being played by another" in stderr, stderr
    assert comparable("r") == comparable("other") == unbroken()


def sql(statement):
    def damage(file):
        with closing(sqlite3.connect(file)) as db, db:
            db.execute(statement)

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:10_000]), "is damaged"),
        (sql("DROP TABLE traces"), "is damaged"),
        (sql("UPDATE traces SET trace = x'00'"), "is damaged"),
        (sql("UPDATE episodes SET result = '{'"), "is damaged"),
        (sql("PRAGMA user_version = 99"), "Upgrade rollyard"),
        (sql("PRAGMA application_id = 7"), "another program's database"),
    ],
)
def test_a_damaged_store_is_explained_and_left_as_it_is(store, damage, words):
    evaluate(Dice, "random", run_id="r")
    file = store.folder / "store.sqlite"
    damage(file)
    before = file.read_bytes()
    with pytest.raises(UsageError, match=words):
        store.episode("r/0")
    assert file.read_bytes() == before


def test_reading_an_absent_store_creates_nothing(store):
    assert store.runs() == []
    with pytest.raises(UsageError, match="no run 'r'"):
        store.report("r")
    assert not store.folder.exists()


def test_an_unknown_run_or_episode_gets_a_hint(store):
    evaluate(Dice, "random", run_id="first", seeds=[2**63 - 1])
    assert store.episode(f"first/{2**63 - 1}").result.turns == 5
    with pytest.raises(UsageError, match="Did you mean 'first'"):
        store.run("frist")
    with pytest.raises(UsageError, match="no episode first/3"):
        store.episode("first/3")


def test_the_store_is_named_by_an_argument_or_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLYARD_STORE", "by variable?")
    evaluate(Dice, "random", run_id="a")
    evaluate(Dice, "random", run_id="b", store="by/argument")
    assert [run.id for run in Store(tmp_path / "by variable?").runs()] == ["a"]
    assert [run.id for run in Store("by/argument").runs()] == ["b"]


def test_ctrl_c_interrupts_a_tool_that_holds_the_loop():
    process = started(*RUN, "--set", "pause=50", "--parallel", 1)
    assert process.stderr.readline().startswith("Run r")
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=30)
    assert (process.returncode, "Traceback" in stderr) == (130, False)


def test_an_old_sqlite_is_named_and_the_store_is_not_blamed(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(UsageError, match=r"needs SQLite 3\.35"):
        evaluate(Dice, "random", seeds="0")


def test_text_that_is_not_utf_8_is_damage():
    evaluate(Dice, "random", seeds="0")
    with closing(sqlite3.connect(Store().folder / "store.sqlite")) as db, db:
        db.execute("UPDATE runs SET run = CAST(x'ff' AS TEXT)")
    with pytest.raises(UsageError, match="is damaged"):
        Store().runs()


@pytest.mark.parametrize("killed", [False, True], ids=["closed", "left by a killed run"])
def test_a_read_only_store_is_shown_and_exported(store, killed):
    evaluate(Dice, "scripted", seeds="0-2", run_id="r")
    if killed:
        store.create()  # While a writer is open, what is written stays in the log.
        evaluate(Dice, "scripted", seeds="0-2", run_id="later")
    shutil.copytree(store.folder, "copy", ignore=shutil.ignore_patterns("*-shm"))
    assert Path("copy/store.sqlite-wal").exists() == killed
    # Root may write anywhere but on a read-only mount.
    copy = str(Path("copy").absolute())
    mounted = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", copy, copy, *COMMAND]
    run = "later" if killed else "r"
    for args in (["show", run], ["replay", run], ["export", run, "--format=csv", "--out=o.csv"]):
        command = [*mounted, *args, "--store", copy]
        done = subprocess.run(command, env=environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert len(Path("o.csv").read_text().splitlines()) == 4
