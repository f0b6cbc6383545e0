"""Searching, removing, renaming and moving runs."""

import io
import json
import re
import signal
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import Env, Observation, Step, Store, UsageError, evaluate, export, tool
from rollyard.rollout.consent import code_to_trust
from rollyard.store.ownership import owning
from tests.model_server import ModelServer, calls, says
from tests.runs.test_resume import SPENT
from tests.support import GUESS, QUIZ, Dice, Moves, cli, cli_json, comparable

DICE = "tests.support:Dice"
TRAP = """from pathlib import Path
from rollyard import Env, Step, tool
Path("ran").touch()
class Trap(Env):
    def reset(self, seed): return "Go."
    @tool
    def go(self) -> Step: return Step("Gone.", done=True)
"""


class Pictured(Env):
    """Look."""

    def reset(self, seed):
        return Observation("Look.", pictures=np.full((4, 4, 3), seed, np.uint8))

    @tool
    def look(self) -> Step:
        """Look."""
        return Step("Seen.", done=True)


def with_pictures(run_id, seeds):
    with ModelServer(calls(("look", {}))) as server:
        evaluate("tests.store.test_managing:Pictured", server.policy(), seeds=seeds, run_id=run_id)


def size(store):
    return sum(file.stat().st_size for file in store.folder.iterdir())


def test_search_finds_what_was_said_in_any_case_and_follows_the_store(store):
    with ModelServer(says("Rome", reasoning_content="Ich bin\nÜBERLEGEN, Straße.")) as server:
        evaluate(QUIZ, server.policy(), seeds=[1], run_id="model")
    evaluate(QUIZ, Moves('C:\\new "50%" OR x*'), seeds="0-1", run_id="moves")
    for text in ("bin überlegen", "u\u0308berleg", "STRASSE", "ro"):
        assert "model/1" in [*store.search(text)]
    assert sorted(store.search('c:\\new "50%" or X*')) == ["moves/0", "moves/1"]
    assert [*store.search("wrong", "model")] == ["model/1"]
    assert [*store.search("assistant"), *store.search("überlegen bin")] == []
    evaluate(QUIZ, Moves('C:\\new "50%" OR x*'), seeds="0-2", run_id="moves")
    store.rename("model", "renamed")
    assert (len([*store.search("50%")]), [*store.search("straße")]) == (3, ["renamed/1"])
    assert cli("search", "ÜBERLEGEN").stdout == "renamed/1\n"
    assert cli_json("search", "wrong", "--limit", 2)["more"]
    (store.folder / "search.sqlite").write_bytes(b"junk" * 1000)
    assert [*store.search("straße")] == ["renamed/1"]


def test_any_part_of_a_reply_is_found(store):
    @settings(max_examples=25)
    @given(
        st.text('aBßİn\\"\n\t é1_', min_size=1, max_size=20), st.integers(0, 19), st.integers(1, 20)
    )
    def check(text, first, length):
        run_id = evaluate(QUIZ, Moves(text), seeds=[0]).run.id
        if (part := text[first : first + length]).strip():
            assert [*store.search(part, run_id)] == [f"{run_id}/0"]

    check()


def test_a_read_only_store_is_searched_and_not_changed():
    evaluate(QUIZ, Moves("Needle"), seeds=[0], run_id="r")
    Path(".rollyard/store.sqlite").chmod(0o444)
    assert ([*Store().search("needle")], [f.name for f in Path(".rollyard").iterdir()]) == (
        ["r/0"],
        ["store.sqlite"],
    )


def test_rm_asks_first_frees_the_disk_and_keeps_forks_whole(store):
    evaluate(DICE, "random", seeds="0-499", run_id="big")
    cli_json("fork", "big/0", "--turn", 2, "--policy", "random", "--run-id", "fork")
    before, fork = size(store), comparable("fork")
    for answer in ("", "n\n"):
        done = cli("rm", "big", input=answer)
        assert (done.returncode, "big (500 episodes)" in done.stderr) == (2, True)
    with owning(store.folder, "big"):
        assert "being played" in cli("rm", "big", "--yes").stderr
    assert cli("rm", "big", input="y\n").returncode == 0
    assert ([run.id for run in store.runs()], size(store) < before / 3) == (["fork"], True)
    assert (comparable("fork"), cli_json("replay", "fork")["same"]) == (fork, 1)
    assert (
        evaluate(Dice, "random", seeds=[0], run_id="big").episodes
        == store.tally("big").episodes
        == 1
    )


def test_rm_keeps_the_pictures_that_another_run_has(store):
    with_pictures("a", "0-1")
    with_pictures("b", "1-2")
    kept = comparable("b")
    store.remove("a")
    with sqlite3.connect(store.folder / "store.sqlite") as db:
        assert db.execute("SELECT count(*) FROM pictures").fetchone() == (2,)
    assert comparable("b") == kept


def test_a_renamed_run_resumes_and_its_fork_follows(store):
    evaluate(DICE, "random", seeds="0-1", run_id="old")
    cli_json("fork", "old/1", "--turn", 1, "--policy", "random", "--run-id", "fork")
    before = comparable("old")
    for bad, words in (("fork", "already a run"), ("../x", "cannot name a run")):
        assert words in cli("rename", "old", bad).stderr
    assert cli("rename", "old", "new").returncode == 0
    assert (comparable("new"), store.run("fork").settings.fork.episode_id) == (before, "new/1")
    assert evaluate(DICE, "random", seeds="0-2", run_id="new").best_episode.startswith("new/")


def test_an_archive_moves_a_run_without_loss(store):
    with_pictures("r", "0-2")
    assert export("r", "archive", "r.zip") == 3
    assert cli("import", "r.zip", "--store", "there").returncode == 0
    there = Store("there")
    assert there.report("r").to_json() == store.report("r").to_json()
    assert (comparable("r", there), there.tags("r")) == (comparable("r"), store.tags("r"))
    assert cli_json("replay", "r", "--store", "there", "--yes")["same"] == 3
    with pytest.raises(UsageError, match="already a run"):
        there.import_run("r.zip")
    assert there.import_run("r.zip", "again").id == "again"


def test_an_unfinished_run_takes_its_paid_calls_along():
    guess = calls(("guess", {"number": 0}))
    with ModelServer(guess, guess, SPENT, guess) as server:
        choices = {"seeds": [0], "max_turns": 4, "run_id": "r"}
        with pytest.raises(Exception, match="quota"):
            evaluate(GUESS, server.policy(), **choices)
        export("r", "archive", "r.zip")
        Store("there").import_run("r.zip")
        assert (evaluate(GUESS, server.policy(), store="there", **choices).turns, server.count) == (
            4,
            5,
        )


def test_imported_code_runs_only_once_it_is_named_and_agreed_to():
    Path("trap.py").write_text(TRAP)
    cli_json("eval", "trap.py", "--count", 1, "--run-id", "r")
    cli_json(
        "eval",
        "forge",
        "--count",
        1,
        "--max-turns",
        1,
        "--set",
        "sandbox=unsafe",
        "--policy",
        "scripted",
        "--run-id",
        "unsafe",
    )
    cli_json(
        "eval", "forge", "--count", 1, "--max-turns", 1, "--policy", "scripted", "--run-id", "ours"
    )
    for run_id in ("r", "unsafe", "ours"):
        export(run_id, "archive", "a.zip")
        Store().remove(run_id)
        Store().import_run("a.zip")
    Path("ran").unlink()
    gif = "export", "r", "--format", "gif", "--out", "r.gif"
    for command in (("replay", "r"), ("fork", "r/0", "--turn", 0, "--policy", "random"), gif):
        done = cli(*command, input="")
        assert (done.returncode, "trap.py:Trap" in done.stderr) == (2, True)
    with pytest.raises(UsageError, match="trust=True"):
        export("r", "gif", "r.gif")
    assert (cli("show", "r").returncode, Path("ran").exists()) == (0, False)
    assert (cli("replay", "r", input="y\n").returncode, Path("ran").exists()) == (0, True)
    assert [cli("replay", each, input="").returncode for each in ("unsafe", "ours")] == [2, 0]


def test_a_damaged_archive_is_refused_and_changes_nothing():
    with_pictures("r", "0-2")
    export("r", "archive", "r.zip")
    whole, there = Path("r.zip").read_bytes(), Store("there")

    def edited(name, change):
        with zipfile.ZipFile("r.zip") as source, zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
            for each in source.namelist():
                copy.writestr(
                    each, change(source.read(each)) if each == name else source.read(each)
                )
        return out.getvalue()

    damaged = [b"", whole[:-30], whole[:200] + b"\0\0\0\0" + whole[204:]]
    damaged += [edited("episodes.jsonl", lambda text: text.partition(b"\n")[2])]
    damaged += [
        edited("episodes.jsonl", lambda text: text.replace(b'"trace": "', b'"trace": "AAAA'))
    ]
    damaged += [
        edited("pictures.jsonl", lambda text: b""),
        edited("run.json", lambda text: b"[]\n"),
    ]
    for old, new in ((b'"id": "r"', b'"id": "../r"'), (b'"format": 1', b'"format": 2')):
        damaged.append(edited("run.json", lambda text, a=old, b=new: text.replace(a, b)))
    for data in damaged:
        Path("bad.zip").write_bytes(data)
        with pytest.raises(UsageError, match=r"bad\.zip is (damaged|of a later)|cannot name a run"):
            there.import_run("bad.zip")
        assert there.runs() == []


@pytest.mark.parametrize("step", ["remove", "shrink", "import"])
def test_a_kill_leaves_the_store_whole(step):
    evaluate(Dice, "random", seeds="0-9", run_id="r")
    export("r", "archive", "r.zip")
    before = comparable("r")
    dies = """
import os, sys
from rollyard import Store
from rollyard.store import archive, removal
step = sys.argv[1]
owner, name = (archive, "add_episodes") if step == "import" else (removal, step)
def dying(db, *rest, work=getattr(owner, name)):
    if step == "shrink":
        db.set_progress_handler(lambda: os.kill(os.getpid(), 9), 20)
    work(db, *rest)
    os.kill(os.getpid(), 9)
setattr(owner, name, dying)
Store().import_run("r.zip", "copy") if step == "import" else Store().remove("r")
"""
    assert subprocess.run([sys.executable, "-c", dies, step]).returncode == -signal.SIGKILL
    assert [run.id for run in Store().runs()] == ([] if step == "shrink" else ["r"])
    assert step == "shrink" or comparable("r") == before
    with sqlite3.connect(".rollyard/store.sqlite") as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def imported(run_id, *edits):
    """Put a run through an archive, with these replacements in its text."""
    export(run_id, "archive", "a.zip")
    with zipfile.ZipFile("a.zip") as source, zipfile.ZipFile("b.zip", "w") as copy:
        for name in source.namelist():
            text = source.read(name).decode()
            for old, new in edits:
                text = re.sub(old, new, text)
            copy.writestr(name, text)
    return Store(f"to-{len([*Path().glob('to-*')])}").import_run("b.zip")


def test_consent_is_asked_however_an_option_is_written():
    evaluate("forge", "scripted", seeds=[0], max_turns=1, run_id="r")
    assert (
        code_to_trust(imported("r", ('"steps_per_episode": 3', '"steps_per_episode": 2'))) is None
    )
    assert "unsafe" in code_to_trust(imported("r", ('"auto"', r'"\\"unsafe\\""')))
    assert "secrets" in code_to_trust(imported("r", ('"lessons": null', '"lessons": "secrets"')))


@pytest.mark.parametrize(
    "edit",
    [
        ('"created_at": "[^"]*"', '"created_at": "x"'),
        ('"roles": {}', '"roles": {"a": {}}'),
        ('"total_reward": [^,]*', '"total_reward": NaN'),
    ],
)
def test_an_archive_with_an_impossible_record_is_refused(edit):
    evaluate(GUESS, "random", seeds=[0], run_id="r")
    with pytest.raises(UsageError, match=r"b\.zip is damaged"):
        imported("r", edit)


def test_an_imported_run_finds_its_files_in_the_working_folder():
    Path("trap.py").write_text(TRAP)
    evaluate("trap.py", "random", seeds=[0], run_id="r")
    imported("r", (re.escape(str(Path.cwd())), "/elsewhere"))
    done = cli("replay", "r", "--store", "to-0", input="y\n")
    assert (done.returncode, str(Path("trap.py").absolute()) in done.stderr) == (0, True)


def test_search_finds_refusals_and_calls_that_were_not_played(store):
    unknown = calls(("look_up", json.dumps({"city": "Москва"})))
    replies = {"zeppelins": says(None, refusal="No zeppelins."), "москва": unknown}
    for run_id, reply in enumerate(replies.values()):
        with ModelServer(reply) as server:
            evaluate(GUESS, server.policy(), seeds=[0], max_turns=1, run_id=f"r{run_id}")
    found = [[*store.search(text)] for text in (*replies, "look_up")]
    assert found == [["r0/0"], ["r1/0"], ["r1/0"]]


def test_the_index_follows_a_rename_and_its_damage_costs_nothing(store):
    evaluate(QUIZ, Moves("alpha"), seeds="0-2", run_id="r")
    assert len([*store.search("alpha")]) == 3
    store.rename("r", "old")
    with closing(sqlite3.connect(file := store.folder / "search.sqlite")) as index:
        assert [*index.execute("SELECT DISTINCT run_id FROM episodes")] == [("old",)]
    damaged = file.read_bytes()[:8192].ljust(file.stat().st_size, b"x")
    file.write_bytes(damaged)
    assert len([*store.search("alpha")]) == 3
    file.write_bytes(damaged)
    store.remove("old")
    assert not file.exists()
