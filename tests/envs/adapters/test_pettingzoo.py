"""PettingZoo's games, held against the library driven directly."""

import importlib
from collections import Counter
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from rollyard import Call, UsageError, check, create_app, evaluate, export, make
from tests.support import FULL, Moves, cli_json, comparable

pytest.importorskip("pettingzoo")
pytest.importorskip("pygame")
pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")

RACE = """
import random
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class parallel_env(ParallelEnv):
    '''Runner n leaves after n steps, each of which costs. Its masks are in its info.'''

    metadata, possible_agents = {}, [1, 3]

    def action_space(self, agent):
        return spaces.MultiDiscrete([3, 2])

    def reset(self, seed=None, options=None):
        print("noise")
        self.agents, self.steps = [1, 3], 0
        return self.views()

    def views(self):
        mask = np.array([0, 1, 1], np.int8), np.array([1, 1], np.int8)
        return {n: self.steps for n in self.agents}, {n: {"action_mask": mask} for n in self.agents}

    def step(self, actions):
        assert [*actions] == self.agents
        self.steps += 1
        seen, infos = self.views()
        rewards = {n: -random.random() - np.random.rand() * a[0] for n, a in actions.items()}
        self.agents = [n for n in self.agents if n > self.steps]
        return seen, rewards, {n: n not in self.agents for n in seen}, {}, infos
"""
GAMES = {
    "pettingzoo.classic.tictactoe_v3": {},
    "pettingzoo.classic.connect_four_v3": {},
    "pettingzoo.classic.rps_v2": {"max_cycles": 5},
    "pettingzoo.classic.go_v6": {"board_size": 3},
}


def step(action):
    return Call("step", {"action": action})


def library_returns(name, episode):
    """Play the turn-based form, which a parallel game has too."""
    game, returns = importlib.import_module(name).env(**GAMES[name]), Counter()
    game.reset(seed=episode.result.seed)
    turns = iter(episode.turns)
    for agent in game.agent_iter():
        _, reward, terminated, truncated, _ = game.last()
        returns[agent] += reward
        if terminated or truncated:
            game.step(None)
        else:
            turn = next(turns)
            assert turn.agent == agent
            game.step(turn.decision.calls[0].arguments["action"])
    assert next(turns, None) is None
    return dict(returns)


@pytest.fixture
def race():
    Path("race_v0.py").write_text(RACE)
    return "pettingzoo:race_v0"


@pytest.mark.parametrize("name", GAMES)
def test_the_same_moves_give_the_librarys_rewards_at_any_parallelism(name):
    common = {"options": GAMES[name], "seeds": "0-31" if FULL else "0-3"}
    for run, choices in (("a", {"parallel": 1}), ("b", {"parallel": 32, "isolation": "thread"})):
        evaluate(f"pettingzoo:{name}", "random", run_id=run, **common, **choices)
    episodes = comparable("a")
    assert episodes == comparable("b")
    for episode in episodes:
        assert episode.result.returns == pytest.approx(library_returns(name, episode))
    if FULL or "rps" in name:
        assert cli_json("replay", "b")["same"] == len(episodes)


def test_a_game_forks_and_exports():
    evaluate("pettingzoo:tictactoe_v3", "random", seeds=range(10), run_id="r")
    [forked] = cli_json("fork", "r/0", "--turn", 2, "--policy", "random")["results"]
    assert (forked["ending"], sum(forked["returns"].values())) == ("done", 0)
    assert 0 < export("r", "jsonl", "wins", agent="player_1", min_return=1) < 10


@pytest.mark.skipif(not FULL, reason="it plays each seat in three processes")
def test_check_finds_no_flaw():
    found = check("pettingzoo:tictactoe_v3", options={"screen_height": 60})
    assert [each for each in found if not each.warning] == []


def test_a_server_offers_one_seat():
    app = create_app("pettingzoo:classic.rps_v2", keys=["key"], roles={"player_0": "random"})
    request = {"run_id": "r", "env": {"seed": 1}, "policy": {"policy_name": "random"}}
    with TestClient(app, headers={"X-API-Key": "key"}) as client:
        assert client.post("/rollout", json=request).json()["trajectories"][0]["length"] == 15


def test_an_illegal_action_is_refused_and_the_third_in_a_row_forfeits(store):
    second = Moves(*[step(4)] * 3)
    roles = {"player_1": Moves(step(4))}
    evaluate("pettingzoo:tictactoe_v3", second, roles=roles, seeds=[0], run_id="r")
    view = store.episode("r/0", agent="player_2")
    assert view.opening.data["observation"]["legal_actions"] == [0, 1, 2, 3, 5, 6, 7, 8]
    assert "4 is not legal" in view.turns[0].steps[0].observation.text
    assert (len(view.turns), view.result.total_reward) == (3, -1)
    assert "Action Space" in view.briefing.instructions


def test_an_agent_that_finishes_early_keeps_its_return_and_moves_no_more(race, store, capsys):
    policy = Moves(*[step([2, 0])] * 3)
    for run, parallel in (("a", 1), ("b", 32)):
        evaluate(race, policy, seeds=range(8), run_id=run, parallel=parallel, isolation="thread")
    episodes = comparable("a")
    assert episodes == comparable("b")
    assert [turn.agent for turn in episodes[0].turns] == ["1", "3", "3", "3"]
    [turn] = store.episode("a/0", agent="1").turns
    assert (turn.reward < 0, '"finished": true' in turn.steps[0].observation.text) == (True, True)
    assert (episodes[0].result.ending, "noise" in capsys.readouterr().out) == ("done", False)


def test_where_steps_cost_junk_pays_what_the_first_legal_action_does(race):
    returns = [
        next(evaluate(race, Moves(*[move] * 3), seeds=[0]).results()).returns
        for move in (step([1, 0]), step([0, 0]), "junk")
    ]
    assert returns[0] == returns[1] == returns[2]


def test_a_frame_follows_the_game_though_another_has_closed():
    env, other = make("pettingzoo:rps_v2", screen_height=140), make("pettingzoo:rps_v2")
    env.reset(0)
    other.reset(0)
    before = env.render()
    other.close()
    for agent in env.to_move():
        env.agent = agent
        env.step(1)
    assert before.shape[2] == 3
    assert (env.render() != before).any()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("tictactoe_v2", {}, "Did you mean 'tictactoe_v3'"),
        ("pettingzoo.classic.tictacto_v3", {}, "Did you mean 'tictactoe_v3'"),
        ("json", {}, "is no game"),
        ("rps_v2", {"max_cycle": 3}, "Did you mean 'max_cycles'"),
        ("rps_v2", {"num_actions": 4}, "odd number"),
        ("rps_v2", {"render_mode": "human"}, "Leave out render_mode"),
    ],
)
def test_a_wrong_name_or_option_is_refused(name, options, words):
    with pytest.raises(UsageError, match=words):
        make(f"pettingzoo:{name}", **options)
