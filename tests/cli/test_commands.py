import asyncio
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from rollyard import evaluate
from rollyard.cli.app import app
from rollyard.cli.progress import RunProgress
from rollyard.models.ledger import Ledger
from rollyard.store.index import RunCounts
from tests.model_server import ModelServer, calls, says
from tests.support import COMMAND, GUESS, QUIZ, Dice, Moves, cli, cli_json, environment

KEY = "gsk_Zq81Lm0XwPa7Rt55"


def test_eval_prints_the_promised_json_and_show_repeats_it():
    report = cli_json("eval", GUESS, "--count", 3, "--seed", 10, "--seed-stride", 5)
    assert report.keys() >= {"run_id", "env", "policy", "episodes", "failed", "mean_return"}
    assert report.keys() >= {"ci95", "env_steps", "wall_seconds", "metrics", "results"}
    assert [result["seed"] for result in report["results"]] == [10, 15, 20]
    first = report["results"][0]
    assert first.keys() >= {"episode_id", "return", "turns", "env_steps", "status", "metrics"}
    assert cli_json("show", report["run_id"]) == report
    assert len(cli_json("show", first["episode_id"])["turns"]) == first["turns"]
    assert [run["run_id"] for run in cli_json("runs")] == [report["run_id"]]


def test_failures_are_shown_by_cause_with_exit_status_1():
    done = cli("eval", "tests.support:Faulty", "--set", "how=raise", "--run-id", "r")
    assert done.returncode == 1
    for words in ("9 done, 1 failed", "at worst", "tool_error", "r/1", "the tool broke"):
        assert words in done.stdout
    assert "Traceback" in cli("show", "r/1").stdout


def test_a_model_plays_from_a_toml_file_with_its_key_from_dot_env(store, monkeypatch):
    monkeypatch.delenv("GROQ_BASE_URL")
    Path("run.toml").write_text(
        f'\ufeffenv = "{GUESS}"\r\nprovider = "groq"\r\nseeds = [0, 1]\r\nConcurrency = 1\r\n'
        '[policy]\r\nmodel = "qwen/qwen3-32b"\r\ntemperature = 0.2\r\nmax-turns = 2\r\n'
    )
    with ModelServer(says("Hmm."), calls(("guess", {"number": 1})), key=KEY) as server:
        Path(".env").write_text(f"\ufeffGROQ_API_KEY={KEY}\r\nGROQ_BASE_URL={server.url}\r\n")
        done = cli("eval", "run.toml", "--temperature", 0.5, "--extra-body", '{"top_k": 3}')
    assert done.returncode == 0, done.stderr
    for words in ("groq:qwen/qwen3-32b", "3 of 4, 75%", "40 in, 20 out", "latency"):
        assert words in done.stdout
    assert (server.requests[0]["temperature"], server.requests[0]["top_k"]) == (0.5, 3)
    assert not any(KEY.encode() in file.read_bytes() for file in store.folder.iterdir())
    assert cli_json("eval", "run.toml", "--policy", "random", "--count", 3)["episodes"] == 3


def test_a_wrong_key_stops_the_run_and_is_not_shown():
    with ModelServer(says("Paris"), key="another") as server:
        flags = ("--model", "m", "--inference-url", server.url, "--header", "X-Team: blue")
        done = cli("eval", QUIZ, *flags, "--inference-api-key", KEY, "--json")
    assert (done.returncode, done.stdout, server.headers[0]["X-Team"]) == (1, "", "blue")
    assert "Incorrect API key" in done.stderr
    assert KEY[:8] not in done.stderr
    assert KEY[-4:] not in done.stderr


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["eval", "craftr"], "Did you mean 'crafter'?"),
        (["eval", GUESS, "--policy", "randon"], "Did you mean 'random'?"),
        (["eval", GUESS, "--policy", "scripted"], "no policy named 'scripted' for Guess"),
        (["eval", GUESS, "--policy", "openai:gpt-4o"], "OPENAI_API_KEY"),
        (["eval", GUESS, "--policy", "random", "--temperature", 1], "not a language model"),
        (["eval", GUESS, "--set", "size=3"], "no option 'size'"),
        (["eval", GUESS, "--set", "size"], "KEY=VALUE"),
        (["eval", GUESS, "--seeds", "9-1"], "runs backwards"),
        (["eval", GUESS, "--seeds", "1", "--count", 2], "not both"),
        (["eval", GUESS, "--count", 0], "count: input should be greater"),
        (["eval", GUESS, "--count", "many"], "--count"),
        (["eval", GUESS, "--bogus"], "--bogus"),
        (["eval", GUESS, "--env-file", "gone.env"], "no file gone.env"),
        (["eval", "unknown.toml"], "unknown key 'max_turn'. Did you mean 'max_turns'?"),
        (["eval", "inner.toml"], "unknown key 'server_key'"),
        (["eval", "broken.toml"], "line 1"),
        (["eval", "email", "--judge", "m", "--judge-url", "127.0.0.1:9"], "--set judge=MODEL"),
        (["eval", GUESS, "--store", "damaged"], "is damaged"),
        (["eval", GUESS, "--store", "broken.toml"], "is a file"),
        (["runs", "--store", "damaged"], "is damaged"),
        (["show", "nothing"], "no run 'nothing'"),
        (["evel"], "evel"),
    ],
)
def test_bad_input_gets_one_line_and_exit_status_2(args, words):
    Path("unknown.toml").write_text('env = "crafter"\nmax_turn = 3')
    Path("inner.toml").write_text('server_key = "k"')
    Path("broken.toml").write_text("env = crafter")
    Path("damaged").mkdir()
    Path("damaged/store.sqlite").write_bytes(b"not a database" * 100)
    done = cli(*args)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert line.startswith("error: ")
    assert words in line


def test_what_an_environment_prints_stays_out_of_the_json():
    noisy = "import os\nprint('loading')\nos.write(1, b'from C')\n" + Path(GUESS).read_text()
    Path("noisy.py").write_text(noisy)
    assert cli_json("eval", "noisy.py", "--count", 1)["episodes"] == 1


def test_a_models_text_is_shown_as_text():
    evaluate(QUIZ, Moves("[/bold] \x1b[2J :smile:"), seeds=[0], run_id="r")
    assert r"[/bold] \x1b[2J :smile:" in cli("show", "r/0").stdout


def test_the_list_of_commands_cuts_no_summary_short():
    listed = CliRunner().invoke(app, ["--help"], terminal_width=78).output.partition("Commands:")[2]
    assert "finetune" in listed
    assert "..." not in listed


def test_a_run_of_one_episode_is_announced_in_the_singular(capsys):
    run = evaluate(GUESS, "random", seeds=[0], run_id="one").run

    async def start():
        RunProgress().start(run, RunCounts(), Ledger())

    asyncio.run(start())
    assert capsys.readouterr().err == "Run one: 1 episode\n"


def test_a_terminal_shows_live_progress():
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "eval", "tests.support:Dice", "--set", "pause=0.01", "--count", "30"],
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env=environment() | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0
    assert shown.count(b"/30 episodes, mean return") > 1


class DrawnDice(Dice):
    def render(self):
        return np.full((8, 8, 3), (40 * self.rolls, self.seed, 0), np.uint8)

    def reset(self, seed):
        self.seed = 16 * seed
        return super().reset(seed)


def test_a_gif_shows_each_state_of_the_best_episode():
    results = evaluate(DrawnDice, "random", run_id="r").results()
    best = max(results, key=lambda result: result.total_reward)
    done = cli("export", "r", "--format", "gif", "--out", "best.gif")
    assert "6 frames" in done.stdout, done.stderr
    with Image.open("best.gif") as gif:
        assert (gif.n_frames, gif.convert("RGB").getpixel((0, 0))) == (6, (200, 16 * best.seed, 0))
