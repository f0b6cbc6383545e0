"""Growing a run, several runs in one command, other instructions, and results by task."""

import json
import re
from pathlib import Path

import pytest

from rollyard import Store, UsageError, compare_many, evaluate
from rollyard.runs.config_files import eval_configs
from tests.model_server import ModelServer, error, says
from tests.peers import run_with
from tests.support import GUESS, QUIZ, Dice, Moves, cli, cli_json, comparable

DICE = "tests.support:Dice"


def answers(body):
    """The model `wise` knows of Paris, and `shaky` only on some of its seeds."""
    knows = body["model"] == "wise" or (body["model"] == "shaky" and body["seed"] % 2)
    return says("Paris" if knows else "No idea")


def test_a_grown_run_plays_only_what_is_new_and_equals_one_played_whole():
    played = []
    evaluate(Dice, "random", seeds="2-4", run_id="grown")
    grown = evaluate(
        Dice, "random", seeds="0-5", repeats=2, run_id="grown", on_episode=played.append
    )
    whole = evaluate(Dice, "random", seeds="0-5", repeats=2, run_id="whole")
    assert (len(played), comparable("grown")) == (9, comparable("whole"))
    same = {"run_id": "", "wall_seconds": 0, "best_episode": ""}
    assert grown.to_json() | same == whole.to_json() | same
    with pytest.raises(UsageError, match=r"repeats was 2, and is now 1\. A run can only grow"):
        evaluate(Dice, "random", seeds="0-9", run_id="grown")


def test_a_run_whose_episodes_carry_over_grows_only_at_its_end():
    same = {"env": "forge", "policy": "improving_coder", "options": {"curriculum": True}}
    evaluate(**same, seeds="1-2", run_id="grown")
    with pytest.raises(UsageError, match="at its end"):
        evaluate(**same, seeds="0-2", run_id="grown")
    evaluate(**same, seeds="1-3", run_id="grown")
    evaluate(**same, seeds="1-3", run_id="whole")
    assert comparable("grown") == comparable("whole")


def test_each_model_and_prompt_gets_a_run_and_more_can_be_added():
    Path("terse.txt").write_text("\ufeffBe terse.\r\n")
    with ModelServer(answers) as server:
        command = "eval", QUIZ, "--inference-url", server.url, "--count", 2, "--run-id", "g"
        command += "--model", "wise", "--model", "org/dull", "--policy", "random"
        command += "--instructions", "@terse.txt", "--instructions", "Think first."
        done = cli(*command)
        runs = cli_json(*command, "--model", "shaky")["runs"]
    assert done.returncode == 0, done.stderr
    assert re.search(r"g\.quiz\.wise\.terse +Quiz +wise +2 +0 +0\.50", done.stdout)
    assert re.search(r"instructions +1, 3, 5 +Be terse\.", done.stdout)
    assert (len(runs), len(runs[0]["results"]), server.count) == (8, 2, 12)
    assert {body["messages"][0]["content"] for body in server.requests} == {
        "Be terse.",
        "Think first.",
    }
    assert Store().episode("g.quiz.wise.terse/0").briefing.instructions == "Be terse."
    assert cli_json("replay", "g.quiz.wise.terse")["same"] == 2


def test_a_file_lists_environments_and_policies_and_each_takes_its_own_options():
    Path("run.toml").write_text(f'env = ["{DICE}", "{GUESS}"]\ncount = 2\n[options]\nrolls = 1')
    assert [each["turns"] == 2 for each in cli_json("eval", "run.toml")["runs"]] == [True, False]
    with ModelServer(answers) as server:
        table = f'[[policy]]\nmodel = "wise"\ninference_url = "{server.url}"\ntemperature = '
        Path("two.toml").write_text(f'env = "{QUIZ}"\ncount = 1\n{table}0\n{table}1')
        runs = cli_json("eval", "two.toml")["runs"]
    assert [body["temperature"] for body in server.requests] == [0, 1]
    assert len({each["run_id"] for each in runs}) == 2
    assert "mean_return" in cli_json("eval", "two.toml", "--policy", "random")


def test_a_mistake_in_any_run_plays_none_and_a_refused_model_stops_only_its_own():
    done = cli("eval", DICE, GUESS, "--policy", "random", "--policy", "scripted")
    assert (done.returncode, Store().runs()) == (2, [])

    def refuses(body):
        return (
            answers(body)
            if body["model"] == "wise"
            else error(404, "No such model.", code="model_not_found")
        )

    with ModelServer(refuses) as server:
        done = cli(
            "eval", QUIZ, "--inference-url", server.url, "--model", "gone", "--model", "wise"
        )
    assert (done.returncode, "quiz.wise" in done.stdout) == (1, True)
    assert re.search(r"error: \S+gone", done.stderr)


@pytest.mark.parametrize(("least", "status"), [(0, 0), (1e9, 1)])
def test_fail_under_sets_the_exit_status(least, status):
    done = cli("eval", DICE, "--fail-under", least)
    assert (done.returncode, "is under" in done.stderr, "mean return" in done.stdout) == (
        status,
        bool(status),
        True,
    )


def test_compare_takes_any_number_of_runs_and_names_what_differs():
    for rolls in (1, 2, 3):
        evaluate(Dice, "random", options={"rolls": rolls}, run_id=f"r{rolls}")
    found = compare_many(["r1", "r2", "r3"])
    assert found.differences == {"option rolls": [1, 2, 3]}
    assert [each and each.ahead for each in found.against_first] == [None, "b", "b"]
    assert cli_json("compare", "r1", "r2", "r3") == json.loads(json.dumps(found.to_json()))
    assert re.search(r"option rolls +1 +1\n +2 +2", cli("compare", "r1", "r2", "r3").stdout)
    assert cli_json("compare", "r1", "r2").keys() >= {"a", "b", "return"}


def test_the_tasks_that_give_signal_can_be_fed_to_eval():
    with ModelServer(answers) as server:
        evaluate(QUIZ, server.policy(model="shaky"), repeats=8, run_id="r")
    evaluate(QUIZ, Moves("Paris"), repeats=2, run_id="flat")
    listed = cli_json("show", "r", "--by-task")
    assert [each["task"] for each in listed["tasks"] if each["kind"] != "never"] == ["france"]
    flags = cli("show", "r", "--by-task").stdout.splitlines()[-1].split()
    assert [each["task_id"] for each in cli_json("eval", QUIZ, *flags)["results"]] == ["france"]
    shown = cli("show", "flat", "--by-task").stdout
    assert ("always passed: 1 of" in shown, "none gives a trainer signal" in shown) == (True, True)


@pytest.mark.parametrize("kind", ["questions", "workspace", "two-players"])
def test_each_template_passes_its_own_tests(kind):
    assert cli("new", "sub/my-task", "--template", kind).returncode == 0
    assert "2 passed" in run_with(
        None, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "sub"
    )


def test_a_run_is_not_played_again_when_others_join_it():
    with ModelServer(answers) as server:
        top = f'env = "{QUIZ}"\ncount = 2\nrun_id = "g"\ninference_url = "{server.url}"\n'
        tables = ['model = "wise"', 'model = "dull"']
        tables += ['model = "dull"\ntemperature = 1', 'model = "dull"\nmax_llm_calls = 4']
        for count in (1, 2, 4):
            Path("g.toml").write_text(top + "".join(f"[[policy]]\n{t}\n" for t in tables[:count]))
            cli_json("eval", "g.toml")
            assert (server.count, len(Store().runs())) == (2 * count, count)


def test_a_key_or_an_address_is_not_shared_across_hosts():
    with pytest.raises(UsageError, match="several hosts"):
        eval_configs(["email"], {"policy": ["openai:a", "groq:b"], "api_key": "sk-own"})
    flags = {"policy": ["openai:a"], "model": ["b", "c"], "inference_url": "http://127.0.0.1:1"}
    found = [each.model_settings.get("inference_url") for each in eval_configs(["email"], flags)]
    assert found == [None, "http://127.0.0.1:1", "http://127.0.0.1:1"]


def test_instructions_that_hold_a_key_are_refused(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-proj-A1b2C3d4E5f6")
    with pytest.raises(UsageError, match="hold a key"):
        evaluate(QUIZ, "random", instructions="Use sk-proj-A1b2C3d4E5f6.")
