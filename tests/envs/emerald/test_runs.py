import asyncio
import json
from pathlib import Path

import pytest

from rollyard import check, evaluate
from rollyard.audit.harness import Harness
from rollyard.audit.reward_hacking import reward_hacking
from rollyard.core.spec import EnvSpec
from rollyard.envs.emerald.assets import ASSETS, ROM, SPEEDRUN
from rollyard.envs.emerald.env import EmeraldEnv
from rollyard.rollout.env_info import inspect_env
from tests.envs.emerald.support import Inline, needs_core
from tests.model_server import ModelServer, calls
from tests.peers import run_with
from tests.serving import KEY, serving
from tests.support import cli, cli_json, comparable

pytestmark = needs_core

VARIANTS = """
from rollyard.envs.emerald.env import EmeraldEnv

class Inline(EmeraldEnv):
    isolation = "inline"

class Crashing(EmeraldEnv):
    def reset(self, seed):
        seen = super().reset(seed)
        if seed == 1:
            self._console.emulator.core.retro_unserialize(None, 397312)
        return seen
"""


def test_scripted_finishes_the_course():
    report = cli_json("eval", "emerald", "--set", "scenario=practice", "--policy", "scripted")
    [result] = report["results"]
    assert (result["status"], result["metrics"]["goal"]) == ("terminated", 1)


def test_a_replay_and_a_fork_give_the_same_frames_and_rewards(store):
    Path("variants.py").write_text(VARIANTS)
    report = cli_json("eval", "variants.py:Inline", "--seeds", 0, "--policy", "scripted")
    [result] = report["results"]
    assert cli("replay", report["run_id"]).returncode == 0
    fork = cli_json("fork", result["episode_id"], "--turn", 9, "--policy", "scripted")
    played, forked = (store.episode(each["results"][0]["episode_id"]) for each in (report, fork))
    assert forked.turns == played.turns
    assert len({turn.steps[0].observation.data["frame_png"] for turn in played.turns}) > 20


def test_eight_parallel_episodes_equal_the_same_eight_one_by_one():
    for env, parallel in ((EmeraldEnv, 8), (Inline, 1)):
        choices = {"seeds": "0-7", "max_turns": 30, "run_id": f"by-{parallel}"}
        assert evaluate(env, "random", parallel=parallel, **choices).failed == 0
    together = comparable("by-8")
    assert together == comparable("by-1")
    assert len({each.turns[-1].steps[0].observation.text for each in together}) > 4


def test_an_emulator_that_crashes_fails_one_episode_only(store):
    Path("variants.py").write_text(VARIANTS)
    report = evaluate("variants.py:Crashing", "scripted", seeds="0-2", parallel=1)
    results = sorted(store.results(report.run.id), key=lambda each: each.seed)
    assert [each.ending for each in results] == ["done", "crash", "done"]
    assert "Segmentation fault" in results[1].failure.message


def test_check_passes_the_default_reward():
    assert check(Inline, options={"max_steps": 32, "soft_lock_steps": 3}, count=1) == []


def test_check_flags_legacy_shaping():
    async def first_finding():
        harness = Harness(await inspect_env(spec), [0], max_model_calls=0)
        return await anext(reward_hacking(harness, [], []))

    spec = EnvSpec.of(Inline, {"shaping": "legacy"})
    found = asyncio.run(first_finding())
    assert (found.kind, found.warning) == ("reward_cycle", False)
    assert found.moves == ('emerald_macro {"macro": "press_a"}',)


def test_a_model_that_takes_pictures_is_sent_each_frame(store):
    with ModelServer(calls(("emerald_macro", {"macro": "step_down"}))) as model:
        report = evaluate(Inline, model.policy(), seeds=[0], max_turns=2)
    messages = model.requests[-1]["messages"]
    parts = [
        part for each in messages if isinstance(each["content"], list) for part in each["content"]
    ]
    sent = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    episode = store.episode(f"{report.run.id}/0")
    seen = episode.opening, episode.turns[0].steps[0].observation
    assert sent == [each.data["frame_png"] for each in seen]
    assert "talk to the guide" in messages[0]["content"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    unset = dict.fromkeys((ROM, ASSETS, SPEEDRUN), "")
    with serving(tmp_path_factory.mktemp("served"), "emerald", **unset) as started:
        yield started


@pytest.mark.parametrize("version", ["0.2.9", "0.2.23"])
def test_the_real_task_app_client_is_told_what_is_missing_and_plays_the_course(server, version):
    script = Path(__file__).with_name("synth_client.py")
    seen = json.loads(run_with(f"synth-ai-{version}", script, server.url, KEY))
    told = [(each["dataset"]["scenario"], each["dataset"]["assets_ready"]) for each in seen["info"]]
    assert told == [
        (name, False) for name in ("littleroot_intro", "rustboro_split", "mauville_goal")
    ]
    if version == "0.2.23":
        assert [each["task_metadata"]["assets_ready"] for each in seen["info"]] == [False] * 3
    status, message = seen["refused"]
    assert (status, ROM in message, ASSETS in message) == (422, True, True)
    [trajectory] = seen["played"]["trajectories"]
    assert [step["reward"] for step in trajectory["steps"]] == [0.49, -0.01, -0.01, 0.99]
    last = trajectory["final"]["observation"]
    assert (last["flags"]["game_state"], last["frame_png"][:15]) == ("dialog", "data:image/png;")


def test_a_remote_caller_cannot_name_a_file(server):
    for option in ("core", "scenarios"):
        assert (
            server.rollout("emerald", config={option: "x"}, status=403)["code"] == "closed_option"
        )
