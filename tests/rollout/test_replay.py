from pathlib import Path

import pytest

from rollyard import evaluate
from tests.model_server import ModelServer, calls, error, says
from tests.support import FULL, GUESS, Dice, Faulty, cli, cli_json, comparable


def test_stored_crafter_episodes_replay_identically():
    count = 1000 if FULL else 200
    evaluate("crafter", "random", seeds=range(count), run_id="r")
    assert cli_json("replay", "r") == {"episodes": count, "same": count, "differences": []}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("reward=1.0", "reward=2.0", "turn {turns}: the reward was 1.0, and is now 2.0"),
        ("Make a", "Take a", "the opening: the text was 'Make a guess.'"),
        (
            'return Step("Correct',
            '1 / 0; return Step("Correct',
            "turn {turns}: the failure was none",
        ),
        (
            "    @tool",
            "    def final_reward(self): return 1\n    @tool",
            "the end: the return was 1.0",
        ),
    ],
)
def test_a_changed_rule_is_named_by_its_turn(old, new, words):
    Path("env.py").write_text(Path(GUESS).read_text())
    [result] = evaluate("env.py", "random", seeds=[0], run_id="r").results()
    assert "1 of 1 episodes replay identically" in cli("replay", "r").stdout
    Path("env.py").write_text(Path(GUESS).read_text().replace(old, new))
    done = cli("replay", "r/0")
    assert done.returncode == 1
    assert f"r/0 differs at {words.format(turns=result.turns)}" in done.stdout


def test_failed_episodes_replay_and_pdb_stops_where_the_tool_raised():
    evaluate(Faulty, "random", seeds="0-2", options={"how": "raise"}, run_id="tool")
    with ModelServer(says("Hmm."), calls(("roll", {"bonus": 1})), error(500, "Down.")) as model:
        evaluate(Dice, model.policy(retries=0), seeds=[0], run_id="model")
    assert [cli_json("replay", run)["same"] for run in ("tool", "model")] == [3, 1]
    debugged = cli("replay", "tool/1", "--pdb", input="p self.how * 2\nc\n")
    assert "'raiseraise'" in debugged.stdout


@pytest.mark.parametrize("turn", [0, 17])
def test_a_fork_with_the_recorded_calls_equals_its_parent(turn):
    evaluate("crafter", "random", seeds=[3], run_id="parent")
    forked = cli_json("fork", "parent/3", "--turn", turn, "--policy", "replay:parent/3")
    assert comparable(forked["run_id"]) == comparable("parent")


def test_a_fork_reports_the_reward_still_to_come(store):
    evaluate(Dice, "random", seeds=[0], run_id="parent")
    parent = store.episode("parent/0")
    forked = cli_json("fork", "parent/0", "--turn", 3, "--policy", "scripted", "--repeats", 20)
    episodes = comparable(forked["run_id"])
    assert {str(each.turns[:3]) for each in episodes} == {str(parent.turns[:3])}
    to_come = sum(turn.reward for each in episodes for turn in each.turns[3:]) / 20
    low, high = forked["metrics_ci95"]["value"]
    assert low < forked["metrics"]["value"] == pytest.approx(to_come) != high
    assert "turns 0 to 4" in cli("fork", "parent/0", "--turn", 5, "--policy", "random").stderr


def test_a_model_that_takes_over_is_shown_the_turns_before(store):
    evaluate(Dice, "random", seeds=[0], run_id="parent")
    with ModelServer(calls(("roll", {"bonus": 0}))) as model:
        cli_json("fork", "parent/0", "--turn", 4, "--model", "m", "--inference-url", model.url)
    [request] = model.requests
    results = [each["content"] for each in request["messages"] if each["role"] == "tool"]
    assert results == [
        turn.steps[0].observation.text for turn in store.episode("parent/0").turns[:4]
    ]


def test_a_scripted_player_that_takes_over_its_own_game_remembers_it():
    cli("new", "treasure")
    evaluate("treasure.py", "scripted", seeds=[0], run_id="parent")
    forked = cli_json("fork", "parent/0", "--turn", 2, "--policy", "scripted")
    assert comparable(forked["run_id"]) == comparable("parent")
