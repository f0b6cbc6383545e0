import pytest
from fastapi.testclient import TestClient

from rollyard import create_app
from tests.envs.emerald.support import Inline, needs_core
from tests.peers import run_with
from tests.serving import HEADERS, KEY
from tests.support import cli_json

pytestmark = needs_core

UP = {"macro": "step_up"}


@pytest.fixture
def post():
    def send(path, status=200, **body):
        reply = http.post(path, json=body)
        assert reply.status_code == status, reply.text
        return reply.json()

    with TestClient(create_app(Inline, keys=[KEY]), headers=HEADERS) as http:
        yield send


def rollout(post, *actions, **env):
    return post("/rollout", env=env, ops=[{"action": each} for each in actions])


def test_a_rollouts_steps_tell_their_macro_count_and_return(post):
    noted = {"macro": "noop", "frames": 500, "metadata": {"why": "waiting"}}
    called = {"tool_name": "emerald_macro", "arguments": noted | {"frames": "7"}}
    reply = rollout(post, UP | {"frames": 0}, noted, called, {"macro": "fly"}, seed=0)
    [trajectory] = reply["trajectories"]
    infos = [step["info"] for step in trajectory["steps"]]
    assert [(each["macro"], each["frames"], each["step_count"]) for each in infos] == [
        *(("step_up", 6, 1), ("noop", 120, 2), ("noop", 7, 3), ("noop", 6, 4))
    ]
    assert ["errors" in each for each in infos] == [False, False, False, True]
    assert [each["episode_return"] for each in infos] == pytest.approx([0.49, 0.48, 0.47, 0.46])
    final, details = trajectory["final"], reply["metrics"]["details"]
    assert (final["reward"], final["done"]) == (pytest.approx(0.46), False)
    assert details["episodes"][0]["metrics"]["frames"] == 139
    assert (details["scenario"], "warning" in details) == ("practice", False)


def test_badges_are_listed_by_name_beside_their_count(post):
    reply = post("/rollout", env={"seed": 0}, policy={"policy_name": "scripted"})
    [trajectory] = reply["trajectories"]
    first, final = trajectory["steps"][0]["obs"], trajectory["final"]
    players = [each["player_state"] for each in (first, final["observation"])]
    assert [(each["badges"], each["badge_names"]) for each in players] == [(0, []), (1, ["Stone"])]
    assert (final["done"], final["reward"]) == (True, pytest.approx(11.72))


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"seed": 7}, "seed 7 names no scenario, so 'practice' is played"),
        ({}, "no seed was given, so 'practice' is played"),
        ({"seed": 7, "config": {"scenario": "practice"}}, None),
    ],
)
def test_a_seed_that_names_no_scenario_is_pointed_out(post, env, words):
    opened = post("/env/inline/initialize", **env)
    for details in (rollout(post, UP, **env)["metrics"]["details"], opened["details"]):
        assert details["scenario"] == "practice"
        if words:
            assert words in details["warning"]
            assert "4001 (littleroot_intro)" in details["warning"]
        else:
            assert "warning" not in details


def test_a_sessions_steps_tell_the_same_and_follow_a_restore(post):
    opened = post("/env/inline/initialize", config={"seed": 0, "frames_per_step": 8})

    def send(verb, **body):
        return post(f"/env/inline/{verb}", env_id=opened["env_id"], **body)

    first = send("step", action=UP | {"metadata": {"n": 1}})
    send("snapshot")
    second = send("step", action={"macro": "noop", "frames": 121})
    restored = send("restore")
    third = send("step", action="press_b")
    names = "macro", "frames", "step_count", "episode_return"
    assert [[each["info"][name] for name in names] for each in (first, second, third)] == [
        ["step_up", 8, 1, pytest.approx(0.49)],
        ["noop", 120, 2, pytest.approx(0.48)],
        ["press_b", 8, 2, pytest.approx(0.48)],
    ]
    for reply in (opened, first, restored):
        assert reply["observation"]["player_state"]["badge_names"] == []


def test_a_model_is_shown_neither_metadata_nor_more_frames():
    properties = Inline().tools()[0].schema.parameters["properties"]
    assert ([*properties], properties["frames"]["maximum"]) == (["macro", "frames"], 120)


def test_an_episode_of_the_last_release_still_replays():
    play = "eval", "emerald", "--seeds", 0, "--policy", "scripted", "--run-id", "old"
    run_with("rollyard-0.1.0", "-m", "rollyard", *play)
    assert cli_json("replay", "old")["same"] == 1
