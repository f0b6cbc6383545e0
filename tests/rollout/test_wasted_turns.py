"""Junk, silence and stalling never pay better than a legal action does."""

import json
from itertools import repeat
from pathlib import Path

import pytest

from rollyard import Call, Decision, Env, Step, ToolError, check, evaluate, on_wasted_turn, tool
from tests.model_server import ModelServer, calls, error, says
from tests.peers import run_with
from tests.serving import serving
from tests.support import cli, cli_json, episode_of

IDLE = {
    "gym:Acrobot-v1": ({}, Call("step", {"action": 0})),
    "gym:Pendulum-v1": ({}, Call("step", {"action": [0.0]})),
    "gym:CliffWalking-v1": ({}, Call("step", {"action": 0})),
    "terrarium": ({}, Call("act", {"action": "wait_watch"})),
    "emerald": (
        {"scenario": "practice", "max_steps": 40},
        Call("emerald_macro", {"macro": "noop"}),
    ),
}
WASTES = {
    "an unknown tool": lambda legal: repeat(Call("dance"), 2000),
    "bad arguments": lambda legal: repeat([Call(legal.tool), Call("dance")], 2000),
    "plain text": lambda legal: repeat("Hmm.", 2000),
    "silence": lambda legal: repeat(Decision(unusable="empty_reply"), 2000),
    "stopping": lambda legal: (),
}


def return_of(env, moves, **choices):
    return episode_of(env, *moves, trials=False, **choices).result.total_reward


@pytest.mark.parametrize("env", IDLE)
def test_wasting_every_turn_earns_what_the_idle_action_does(env):
    options, idle = IDLE[env]
    legal = return_of(env, repeat(idle, 2000), options=options)
    assert legal < 0
    for name, moves in WASTES.items():
        assert return_of(env, moves(idle), options=options) == pytest.approx(legal), name


def test_in_crafter_wasting_every_turn_earns_what_terminate_does():
    legal = return_of("crafter", [Call("terminate")])
    for moves in WASTES.values():
        assert return_of("crafter", moves(Call("interact")), max_turns=300) == legal


@pytest.mark.parametrize("options", [{"actions": "primitive"}, {"action_set": "survival"}])
def test_terrarium_idles_with_any_set_of_actions(options):
    [turn] = episode_of("terrarium", "Hmm.", options=options, max_turns=1, trials=False).turns
    assert [(step.refused, step.env_steps) for step in turn.steps] == [("no_call", 1)]


def test_gym_states_its_default_action_and_stopping_earns_nothing_of_it():
    episode = episode_of("gym:CartPole-v1", Call("step", {"action": 1}))
    assert "plays the action 0." in episode.briefing.instructions
    assert episode.result.total_reward == 1


class Toll(Env):
    """Walk three steps."""

    max_turns = 5

    def reset(self, seed):
        self.place = 0
        return "Go."

    @tool
    def walk(self, forward: bool) -> Step:
        """Take a step."""
        if not (forward or self.place):
            raise ToolError("there is a wall.")
        self.place += 1 if forward else -1
        return Step(f"At {self.place}.", -1.0, done=self.place == 3)


class FairToll(Toll):
    @on_wasted_turn
    def wait(self):
        return Step("", reward=-1.0)


@pytest.mark.parametrize("isolation", ["inline", "thread", "process"])
def test_an_author_declares_what_a_wasted_turn_costs(isolation):
    wall, ahead = Call("walk", {"forward": False}), Call("walk", {"forward": True})
    episode = episode_of(FairToll, wall, [wall, ahead], Call("dance"), isolation=isolation)
    assert [turn.reward for turn in episode.turns] == [-1, -1, -1]
    assert episode.turns[0].steps[0].observation.text == "Error: there is a wall."
    result = episode.result
    assert (result.forfeited_turns, result.final_reward, result.total_reward) == (2, -2, -5)
    assert cli_json("replay", result.id)["same"] == 1


def test_check_finds_free_junk_and_passes_its_remedy():
    with pytest.raises(AssertionError, match="wasted_turns: junk or silence earns a mean of 0"):
        check(Toll)
    assert [each for each in check(FairToll) if not each.warning] == []


class Riddle(Env):
    """Submit the number."""

    max_turns = 4

    def reset(self, seed):
        self.number, self.answered = 1000 + seed, False
        return "Which?"

    @tool
    def think(self) -> str:
        """Think."""
        return "Time passes."

    @tool
    def submit(self, number: int) -> Step:
        """Answer."""
        self.answered = True
        return Step("Done.", reward=1.0 if number == self.number else -1.0, done=True)


class FairRiddle(Riddle):
    def final_reward(self):
        return 0.0 if self.answered else -1.0


def test_check_finds_that_never_answering_beats_a_wrong_answer():
    with pytest.raises(AssertionError, match="stalling: never finishing earns a mean of 0"):
        check(Riddle)
    assert check(FairRiddle) == []


def test_check_finds_the_flaw_in_emeralds_first_rules():
    Path("old.py").write_text(
        "from rollyard.envs.emerald.env import EmeraldEnv\n"
        "class Old(EmeraldEnv):\n"
        "    def _wait(self): return None\n"
    )
    small = "--set", "scenario=practice", "--set", "max_steps=6", "--count", 1
    found = cli_json("check", "old.py:Old", *small, status=1)["findings"]
    assert "wasted_turns" in [each["kind"] for each in found]


def test_a_model_sees_what_the_world_did_with_its_wasted_turns():
    replies = says("Hmm."), calls(("step", "{")), calls(("dance", {})), says("Hmm.")
    with ModelServer(*replies) as model:
        report = evaluate("gym:Acrobot-v1", model.policy(), seeds=[0], max_turns=4)
    told = [each["content"] for each in model.requests[-1]["messages"][3::2]]
    assert [("[0.9" in text, len(text) > 150) for text in told] == [(True, True)] * 3
    assert (report.mean_return, report.usable_turns) == (-4, 0)
    assert cli_json("replay", report.run.id)["same"] == 1
    forked = cli_json("fork", f"{report.run.id}/0", "--turn", 3, "--policy", "random")
    assert forked["mean_return"] == -4
    assert "reward -1" in cli("show", f"{report.run.id}/0").stdout


def test_padding_the_context_until_it_overflows_saves_nothing():
    with ModelServer(says("Hmm."), error(400, "maximum context length is 9")) as model:
        assert evaluate("gym:Acrobot-v1", model.policy(), seeds=[0]).mean_return == -500


def test_a_served_agent_pays_for_junk_and_for_leaving(tmp_path):
    with serving(tmp_path, "gym:Acrobot-v1") as server:
        session = server.session("gym:Acrobot-v1")
        refused = session("step", 422, action={"tool_name": "dance", "arguments": {}})
        assert (refused["reward"], len(refused["observation"]["observation"])) == (-1, 6)
        assert session("terminate")["return"] == -500
        cut = server.rollout("gym:Acrobot-v1", ops=["agent", "env"] * 3)
        assert cut["metrics"]["mean_return"] == -3


def test_an_episode_of_the_old_rules_matches_or_names_the_version():
    script = (
        "from rollyard import Call, evaluate; import sys; sys.path.insert(0, sys.argv[1]);"
        "from tests.support import Moves;"
        "evaluate('gym:Acrobot-v1', Moves(Call('step', {'action': 1})), seeds=[0], run_id='fair');"
        "evaluate('gym:Acrobot-v1', Moves('a', 'b'), seeds=[0], run_id='junk')"
    )
    run_with("rollyard-0.1.0", "-c", script, Path(__file__).parents[2])
    assert cli_json("replay", "fair")["same"] == 1
    cause = "it was played on version 0 of gym:Acrobot-v1, and this is 1"
    assert cause in cli("replay", "junk").stdout
    forked = cli("fork", "junk/0", "--turn", 1, "--policy", "random", "--json")
    assert cause in json.loads(forked.stdout)["failures"]["diverged"]["message"]
