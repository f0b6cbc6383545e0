"""The last release and this one, each as the other's client."""

import json
from pathlib import Path

import pytest

from tests.model_server import ModelServer, calls, says
from tests.peers import path_of, run_with
from tests.serving import KEY, serving
from tests.support import GUESS

RELEASE = "rollyard-0.1.0"

DUEL = """
from rollyard import Ask, Env, Step, tool

class Duel(Env):
    "Name a number above the rival's."

    def __init__(self, url: str = ""):
        self.url = url

    def reset(self, seed):
        return "Go."

    @tool
    def name(self, number: int):
        "Name it."
        messages = [{"role": "user", "content": "A number?"}]
        theirs = yield Ask("rival", "r", messages, {"inference_url": self.url})
        return Step(f"The rival said {theirs}.", float(number > int(theirs)), done=True)
"""
SESSION = """
import json, sys
from rollyard import Client

with Client(*sys.argv[1:]) as client:
    told = {"healthy": client.health()["healthy"], "name": client.task_info()["environment"]}
    env_id = client.initialize("guess", 3)["env_id"]
    mark = client.snapshot("guess", env_id)["snapshot_id"]
    first = client.step("guess", env_id, {"number": 1})
    client.restore("guess", env_id, mark)
    last = client.step("guess", env_id, {"number": 31})
    told["steps"] = [[each["observation"]["text"], each["reward"]] for each in (first, last)]
    told["return"] = client.terminate("guess", env_id)["return"]
    env = {"env_name": "guess", "seed": 3}
    reply = client.rollout({"run_id": "r", "env": env, "ops": [{"action": {"number": 31}}]})
    told["rollout"] = reply["metrics"]["episode_returns"]
print(json.dumps(told))
"""


@pytest.fixture(scope="module", params=["old client", "old server"])
def pair(request, tmp_path_factory):
    """The server, the client's package, and the path of the environment that asks a model."""
    folder, old = tmp_path_factory.mktemp("wire"), {"PYTHONPATH": path_of(RELEASE)}
    (duel := folder / "duel.py").write_text(DUEL)
    client, variables = (RELEASE, {}) if request.param == "old client" else (None, old)
    with (
        ModelServer(says("4")) as rival,
        serving(folder, GUESS, duel, "--set", f"url={rival.url}", **variables) as server,
    ):
        yield server, client, duel


def command(client, *args):
    return json.loads(run_with(client, "-m", "rollyard", *args, "--json"))


def test_the_release_is_what_its_folder_imports():
    found = run_with(RELEASE, "-c", "import rollyard; print(rollyard.__file__)")
    assert Path(found.strip()).is_relative_to(path_of(RELEASE))


def test_sessions_and_rollouts_are_played(pair):
    server, client, _ = pair
    assert json.loads(run_with(client, "-c", SESSION, server.url, KEY)) == {
        "healthy": True,
        "name": "Guess",
        "steps": [["Higher.", 0.0], ["Correct.", 1.0]],
        "return": 1.0,
        "rollout": [1.0],
    }


def test_a_remote_run_is_stored_and_replays(pair):
    server, client, _ = pair
    remote = "--base-url", server.url, "--api-key", KEY
    report = command(client, "eval", GUESS, *remote, "--count", 3, "--run-id", "far")
    local = command(client, "eval", GUESS, "--count", 3)
    for name in ("return", "turns"):
        assert [each[name] for each in report["results"]] == [e[name] for e in local["results"]]
    assert command(client, "replay", "far")["same"] == 3


def test_the_model_calls_of_each_role_arrive_whole(pair):
    server, client, duel = pair
    with ModelServer(calls(("name", {"number": 7}))) as model:
        remote = "--base-url", server.url, "--api-key", KEY, "--inference-url", model.url
        report = command(client, "eval", duel, *remote, "--model", "m", "--count", 1)
    assert (report["mean_return"], report["model"]["calls"]) == (1, 2)
    [turn] = command(client, "show", report["best_episode"])["turns"]
    assert [each["agent"] for each in turn["exchanges"]] == ["policy", "rival"]
    assert turn["exchanges"][0]["request"] == model.requests[0]
