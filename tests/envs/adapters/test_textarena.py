"""TextArena's games, held against the library driven directly."""

import random
from copy import deepcopy

import numpy as np
import pytest
from fastapi.testclient import TestClient

from rollyard import Decision, UsageError, check, create_app, evaluate, export, make
from tests.support import FULL, Moves, cli_json, comparable

ta = pytest.importorskip("textarena")

GAMES = {
    "2048-v0-ultra-easy": 1,
    "Blackjack-v0": 1,
    "Minesweeper-v0": 1,
    "GuessTheNumber-v0": 1,
    "TicTacToe-v0": 2,
    "KuhnPoker-v0": 2,
    "PigDice-v0": 2,
    "GameOfPureStrategy-v0": 2,
    "Othello-v0-tiny": 2,
    "Nim-v0": 2,
    "ThreePlayerTicTacToe-v0": 3,
}
"""None of them uses a word list or a hosted model. Each has its number of players."""
SILENCE = Decision(unusable="empty_reply")


def library_rewards(id, episode):
    result, registered = episode.result, ta.envs.registration.ENV_REGISTRY[id].kwargs
    random.seed(result.seed)
    np.random.seed(result.seed)
    game = ta.make(id, **deepcopy(registered))
    game.reset(num_players=len(result.returns), seed=result.seed)
    for turn in episode.turns:
        assert str(game.get_observation()[0]) == turn.agent
        done, _ = game.step(turn.decision.reply or "")
    assert done
    return {str(player): reward for player, reward in game.close()[0].items()}


def seen_by(store, episode, agent):
    view = store.episode(episode, agent=agent)
    return [view.opening.text, *(turn.steps[0].observation.text for turn in view.turns)]


@pytest.mark.parametrize("id", GAMES)
def test_the_same_moves_give_the_librarys_rewards_at_any_parallelism(id, store):
    seeds = "0-31" if FULL else "0-3"
    for run, choices in (("a", {"parallel": 1}), ("b", {"parallel": 32, "isolation": "thread"})):
        evaluate(f"textarena:{id}", "random", seeds=seeds, run_id=run, **choices)
    episodes = comparable("a")
    assert episodes == comparable("b")
    for episode in episodes:
        assert len(episode.result.returns) == GAMES[id]
        assert episode.result.returns == library_rewards(id, episode)
    if FULL:
        assert cli_json("replay", "b")["same"] == 32


def test_a_game_of_chance_replays_forks_and_exports_in_other_processes():
    evaluate("textarena:KuhnPoker-v0", "random", seeds="0-31", parallel=32, run_id="r")
    assert cli_json("replay", "r")["same"] == 32
    [forked] = cli_json("fork", "r/0", "--turn", 1, "--policy", "random")["results"]
    assert sum(forked["returns"].values()) == 0
    assert 0 < export("r", "jsonl", "wins", agent="1", min_return=1) < 32


@pytest.mark.skipif(not FULL, reason="it replays in two more processes")
def test_check_finds_no_flaw():
    assert [each for each in check("textarena:Blackjack-v0") if not each.warning] == []


def test_a_server_offers_one_seat():
    app = create_app("textarena:TicTacToe-v0", keys=["key"], roles={"0": "random"})
    request = {"run_id": "r", "env": {"seed": 1}, "policy": {"policy_name": "random"}}
    with TestClient(app, headers={"X-API-Key": "key"}) as client:
        [played] = client.post("/rollout", json=request).json()["trajectories"]
    assert played["length"] >= 2


def test_the_callers_generators_and_output_are_left_alone(capsys):
    before = random.getstate()
    make("textarena:FrozenLake-v0", num_holes=99).reset(0)  # It prints a warning.
    assert (random.getstate(), capsys.readouterr().out) == (before, "")


def test_a_seat_is_told_each_of_its_own_messages_once(store):
    evaluate("textarena:KuhnPoker-v0", "random", seeds=[0], run_id="r")
    game, told = ta.make("KuhnPoker-v0-raw"), {"0": [], "1": []}
    game.reset(num_players=2, seed=0)
    for turn in store.episode("r/0").turns:
        game.step(turn.decision.reply)
    for seat, messages in game.state.observations.items():
        told[str(seat)] = [text for sender, text, _ in messages if sender != seat]
    cards = {text for text in (*told["0"], *told["1"]) if "Your card" in text}
    for seat, own in told.items():
        seen = "\n".join(seen_by(store, "r/0", seat))
        assert cards
        assert all(seen.count(text) == own.count(text) for text in {*cards, own[0]})


def test_a_variant_that_hides_replies_still_does(store):
    for run, id in (("shown", "TicTacToe-v0"), ("hidden", "TicTacToe-v0-train")):
        roles = {"0": Moves("My secret plan: [4]")}
        evaluate(f"textarena:{id}", Moves("[0]"), roles=roles, seeds=[0], run_id=run)
        assert ("secret" in seen_by(store, f"{run}/0", "1")[0]) == (run == "shown")


@pytest.mark.parametrize(
    ("id", "reward"),
    [("TicTacToe-v0", -1), ("Bandit-v0", -1), ("Cryptarithm-v0", 0), ("SantoriniBaseFixed-v0", -1)],
)
def test_silence_and_leaving_earn_what_a_bad_move_does(id, reward):
    for moves in (["junk"] * 20, [SILENCE] * 20, []):
        [result] = evaluate(f"textarena:{id}", Moves(*moves), seeds=[0]).results()
        assert result.returns["0"] == reward


def test_options_reach_the_game():
    assert make("textarena:LiarsDice-v0", num_players="4").agents == ["0", "1", "2", "3"]
    assert "Pile 1: 77" in make("textarena:Nim-v0", piles="2,77").reset(0)["0"].title()


@pytest.mark.parametrize(
    ("id", "options", "words"),
    [
        ("TicTacTo-v0", {}, "Did you mean 'TicTacToe-v0'"),
        ("Nim-v0", {"pile": 3}, "Did you mean 'piles'"),
        ("Nim-v0", {"piles": "many"}, "bad option"),
        ("Nim-v0", {"num_players": 3}, "has to be 2"),
        ("GuessWho-v0", {}, "hosted model"),
        ("Debate-v0", {}, "hosted model"),
        ("UsedCar-v0-balanced", {}, "cannot be loaded"),
    ],
)
def test_what_cannot_be_played_is_refused(id, options, words):
    with pytest.raises(UsageError, match=words):
        make(f"textarena:{id}", **options)


def test_a_missing_word_list_is_named_and_not_downloaded(monkeypatch):
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setattr("nltk.download", lambda *args: pytest.fail("it downloaded"))
    with pytest.raises(UsageError, match=r"nltk\.downloader words"):
        make("textarena:Hangman-v0")
