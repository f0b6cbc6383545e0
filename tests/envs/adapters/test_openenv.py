import json
import random
from pathlib import Path

import pytest
from websockets.sync.client import connect

import rollyard
from rollyard import Call, Fault, UsageError, evaluate
from tests.model_server import ModelServer, calls
from tests.nowhere import NOWHERE
from tests.peers.listening import listening
from tests.serving import KEY, serving
from tests.support import GUESS, QUIZ, cli, cli_json, comparable, episode_of


@pytest.fixture(scope="module")
def url():
    with listening("openenv_server.py", "openenv") as address:
        yield address


def step(number):
    return Call("step", {"number": number})


def test_a_servers_observations_rewards_and_ending_are_passed_on(url, store):
    secret = random.Random(3).randint(1, 7)
    episode = episode_of(f"openenv:{url}/guess", step(9), step(8), step(7), step(secret), seed=3)
    steps = [turn.steps[0] for turn in episode.turns]
    assert episode.opening.data == {"hint": "Seed 3.", "tries": 0}
    assert [each.refused for each in steps] == ["bad_arguments", "tool_refused", None, None]
    assert "8 is unlucky" in steps[1].observation.text
    assert json.loads(steps[2].observation.text) == {"hint": "Lower.", "tries": 1}
    assert (episode.result.total_reward, steps[-1].done) == (0.75, True)
    assert [*episode.briefing.tools[0].parameters["properties"]] == ["number"]
    assert store.run(episode.result.run_id).settings.env_version == "1 with Guess 1.0.0"


def test_a_server_with_one_session_gives_the_same_episodes_in_turn(url):
    evaluate(f"openenv:{url}/guess", "random", seeds="0-7", parallel=8, run_id="many")
    report = evaluate(f"openenv:{url}/single", "random", seeds="0-7", parallel=8, run_id="one")
    assert report.failed == 0
    assert comparable("one") == comparable("many")
    assert cli_json("replay", "one")["same"] == 8


def test_a_server_that_stays_full_stops_the_run(url):
    with connect(f"ws{url[4:]}/single/ws", proxy=None) as held:
        held.send('{"type": "state"}')
        held.recv()
        with pytest.raises(Fault, match=r"no free session for 0\.2 s"):
            evaluate(f"openenv:{url}/single", "random", options={"wait": 0.2})


def test_a_model_plays_a_servers_tools_and_the_run_is_exported(url, store):
    def answer(request):
        return calls(("add", {"amount": -1 if len(request["messages"]) == 2 else 3}))

    with ModelServer(answer) as model:
        report = evaluate(f"openenv:{url}/adder", model.policy(), seeds="0-3", run_id="r")
    assert (report.failed, report.mean_return) == (0, 1)
    episode = store.episode("r/0")
    refused, *added = (turn.steps[0] for turn in episode.turns)
    assert episode.opening.text == "Reach 5."
    assert (refused.refused, "only upwards" in refused.observation.text) == ("tool_refused", True)
    assert [each.observation.text for each in added] == ["3", "6"]
    assert rollyard.export("r", "sft", "out.jsonl") == 4


@pytest.mark.parametrize(
    ("trouble", "cause", "words"),
    [
        ("raise", "server_error", "the step broke"),
        ("observation", "server_error", "hint"),
        ("sleep", "timeout", "--set timeout"),
    ],
)
def test_a_servers_own_error_fails_the_episode(url, trouble, cause, words):
    options = {"reset": {"trouble": trouble}, "timeout": 1 if trouble == "sleep" else 60}
    result = episode_of(f"openenv:{url}/guess", step(1), options=options).result
    assert (result.total_reward, result.failure.cause) == (None, cause)
    assert words in result.failure.message


def test_a_server_that_dies_fails_its_episodes():
    with listening("openenv_server.py", "openenv") as url:
        options = {"reset": {"trouble": "exit"}}
        evaluate(f"openenv:{url}/guess", "random", seeds="0-1", options=options, run_id="r")
    assert [each.result.failure.cause for each in comparable("r")] == ["server_down"] * 2


def test_a_wrong_address_is_one_clear_error(url):
    wrong = {NOWHERE: "cannot be reached", f"{url}/none": "answered 404", "host:80": "not a URL"}
    for address, words in wrong.items():
        with pytest.raises(UsageError, match=words):
            rollyard.make(f"openenv:{address}")


def test_check_finds_only_that_junk_is_free_where_steps_cost(url):
    with pytest.raises(AssertionError, match=r"^stalling: .*\Z"):
        rollyard.check(f"openenv:{url}/guess", count=1)


def test_a_run_that_is_not_exact_resumes_and_is_not_replayed(url):
    command = ("eval", f"openenv:{url}/guess", "--count", 2, "--set", "exact=false")
    first, again = (cli_json(*command, "--run-id", "r") for _ in range(2))
    assert first["episodes"] == again["episodes"]
    assert "exact = False" in cli("replay", "r").stderr


def test_it_plays_a_rollyard_server_and_keeps_its_key(url, tmp_path):
    (folder := tmp_path / "served").mkdir()
    keyed = {"api_key": KEY}
    with serving(folder, GUESS, QUIZ, f"openenv:{url}/guess") as server:
        evaluate(f"openenv:{server.url}", "random", seeds="0-2", options=keyed, run_id="there")
        quiz = episode_of(f"openenv:{server.url}?env_name=quiz", "wrong", options=keyed)
        assert server.rollout(f"openenv:{url[7:]}")["metrics"]["num_steps"]
        assert "--set api_key" in cli("replay", "there").stderr
        assert cli_json("replay", "there", "--set", f"api_key={KEY}")["same"] == 3
    evaluate(GUESS, "random", seeds="0-2", run_id="here")
    for here, there in zip(comparable("here"), comparable("there"), strict=True):
        assert (there.briefing.instructions, there.turns) == (
            here.briefing.instructions,
            here.turns,
        )
        assert there.result.total_reward == here.result.total_reward
    assert (quiz.turns[0].steps[0].observation.text, quiz.turns[0].steps[0].done) == (
        "Wrong.",
        True,
    )
    assert not [each for each in Path(".rollyard").glob("*.*") if KEY.encode() in each.read_bytes()]
