import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import rollyard
from rollyard.runs.config_files import eval_configs
from tests.model_server import ModelServer, calls, says
from tests.peers import run_with
from tests.serving import KEY, serving
from tests.support import COMMAND, GUESS, ROOT, cli_json

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def example(page, holding):
    return next(block for block in blocks(page, "python") if holding in block)


def shell(script, **variables):
    script = re.sub(r"\brollyard ", f"{shlex.join(COMMAND)} ", script)
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_guess_example_is_played_at_random():
    report = rollyard.evaluate(GUESS, "random", seeds="0-49")
    assert report.failed == 0
    assert 0.3 < report.mean_return < 0.9


def test_the_manuals_environment_is_solved_by_its_player_from_the_manuals_settings():
    Path("guess.py").write_text(blocks("environments.md", "python")[0])
    Path("run.toml").write_text(blocks("runs.md", "toml")[0])
    [config] = eval_configs(["run.toml"], {"policy": "scripted"})
    assert rollyard.evaluate(config.env, config.policy, options=config.options).mean_return == 1


def test_the_api_pages_programs_run(capsys):
    for program in blocks("api.md", "python"):
        exec(program, {"__name__": "__main__"})
    assert float(capsys.readouterr().out.split()[-1]) > 200


@pytest.mark.parametrize(
    ("page", "said"),
    [("forge.md", "total_reward"), ("sandbox.md", "PermissionError"), ("terrarium.md", "0.")],
)
def test_an_environments_page_has_a_program_that_runs(page, said, capsys):
    exec(blocks(page, "python")[0], {})
    assert said in capsys.readouterr().out


def test_each_client_of_the_serving_page_works(tmp_path):
    *clients, mounted = blocks("serving.md", "python")
    peers = [None, "synth-ai-0.2.23", "openenv", None, None]
    said = ["[31, 32]", ".", "Correct. 1.0 True", "'done': True", "'return': 1.0"]
    with ModelServer(calls(("guess", {"number": 50}))) as model:
        provider = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-Pv93Xw1LmQa8"}
        with serving(tmp_path, "crafter", GUESS, **provider) as server:
            for program, peer, words in zip(clients, peers, said, strict=True):
                assert words in run_with(
                    peer, "-c", program, URL=server.url, ENVIRONMENT_API_KEY=KEY
                )
            if shutil.which("curl"):
                request = blocks("task-app.md", "sh")[0]
                assert "mean_return" in shell(request, URL=server.url, ENVIRONMENT_API_KEY=KEY)
    exec(mounted, names := {})
    assert TestClient(names["app"]).get("/games/health").json()["ok"]


def test_the_tutorials_commands_run_in_order():
    with ModelServer(says("Canberra")) as model:
        provider = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-Pv93Xw1LmQa8"}
        said = shell("".join(blocks("tutorial.md", "sh")), **provider)
    assert len(re.findall(r"(?m)^\d  quiz\.trivia\..* 16 +0 +0\.12 ", said)) == 6
    assert ("never passed: 7 of 8" in said, model.count) == (True, 96)
    for words in ("Treasure passes", "pass@4", "200 of 200 episodes replay", "Wrote 50 lines"):
        assert words in said
    assert re.search(r"(?m)^return .*\*$", said)
    excerpt, program = blocks("tutorial.md", "python")
    assert {*excerpt.splitlines()} <= {*Path("treasure.py").read_text().splitlines()}
    Path("sweep.py").write_text(program)
    assert re.match(r"(?s)mean return: 0\.[12].*Treasure!", run_with(None, "sweep.py"))


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("reuse.md", "Wrote"),
        ("checking.md", "passes"),
        ("managing.md", "Deleted first-try"),
        ("multi-agent.md", "Wrote"),
        ("workspaces.md", "+port = 6380"),
    ],
)
def test_a_pages_opening_commands_run(page, words):
    Path("examples").symlink_to(ROOT / "examples")
    assert words in shell(blocks(page, "sh")[0])


def test_the_worked_example_of_grpo_has_the_settings_that_are_measured():
    [shown] = [each for each in blocks("finetuning.md", "sh") if "helpdesk.py" in each]
    script, setting = (ROOT / "benchmarks/grpo_gain.py").read_text(), r"--trl (\w+=[\w.-]+)"
    assert {*re.findall(setting, shown)} == {*re.findall(setting, script)} != set()


def test_the_manuals_environment_asks_its_model():
    Path("haggle.py").write_text(example("environments.md", "class Haggle"))
    with ModelServer(says("No."), says("DEAL")) as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", model.url)
        patch.setenv("OPENAI_API_KEY", "sk-Pv93Xw1LmQa8")
        report = rollyard.evaluate("haggle.py", "random", seeds=[0], run_id="r")
    assert (report.mean_return, report.turns) == (1, 2)
    exchanges = rollyard.Store().episode("r/0").exchanges
    assert [len(each.request["messages"]) for each in exchanges] == [2, 4]
    assert cli_json("replay", "r")["same"] == 1


def test_the_manuals_environment_carries_over(store):
    Path("sums.py").write_text(example("environments.md", "class Sums"))
    assert rollyard.evaluate("sums.py", "scripted", seeds="0-3", run_id="r").mean_return == 1
    assert [store.episode(f"r/{seed}").inherited for seed in range(4)] == [2, 3, 4, 5]


def test_each_file_that_the_architecture_names_is_there():
    page = (ROOT / "docs" / "architecture.md").read_text()
    named = re.findall(r"`(\w+/[\w/]*\w+\.py)`", page)
    assert named
    assert [each for each in named if not (ROOT / "src/rollyard" / each).exists()] == []


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in rollyard.__all__ if f"`{name}" not in page] == ["__version__"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [title.replace(" ", "-") for title in titles]


def test_the_programs_page_shows_the_example_and_its_function_runs(monkeypatch):
    shown, function = blocks("programs.md", "python")
    assert shown in (ROOT / "examples" / "agent.py").read_text()
    with ModelServer(says("Paris")) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "stand-in")
        exec(function.replace("examples/", f"{ROOT}/examples/"), names := {})
    assert (names["report"].failed, names["report"].turns) == (0, model.count)


def test_the_workspaces_page_shows_the_example_and_its_program_runs(capsys):
    shown, program = blocks("workspaces.md", "python")
    assert shown == (ROOT / "examples" / "largest.py").read_text()
    exec(program, {})
    assert capsys.readouterr().out == "first\n"


def test_the_page_on_several_agents_shows_the_example_and_its_file_is_read():
    assert blocks("multi-agent.md", "python") == [(ROOT / "examples" / "nim.py").read_text()]
    Path("run.toml").write_text(blocks("multi-agent.md", "toml")[0])
    assert eval_configs(["run.toml"], {})[0].roles["second"]["temperature"] == 0.7


def test_the_training_pages_program_runs():
    exec(example("training.md", "train_network"), names := {})
    assert not names["report"]["finished"]
    assert Path("pole.pt2").stat().st_size > 0
