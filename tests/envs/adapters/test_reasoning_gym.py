"""reasoning-gym's datasets, held against the library driven directly."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from rollyard import Decision, Policy, UsageError, check, create_app, evaluate, export, make
from tests.support import FULL, cli_json, episode_of

pytestmark = pytest.mark.skipif(not find_spec("reasoning_gym"), reason="needs reasoning-gym")

SAMPLE = [
    *("chain_sum", "countdown", "gsm_symbolic", "graph_color", "prime_factorization"),
    *("list_functions", "pool_matrix"),  # These draw from the global generators.
    *("ransom_note", "polynomial_multiplication"),  # These follow the order of a set.
    "spiral_matrix",
]
SEEDS = 3
LIBRARY = f"""
import json, random, sys
import reasoning_gym

def score(dataset, answer, entry):
    try:
        return float(dataset.score_answer(answer, entry))
    except Exception:
        return 0.0

found = {{}}
for name in sys.argv[1:] or sorted(reasoning_gym.factory.DATASETS.keys() - {{"composite"}}):
    dataset, found[name] = reasoning_gym.create_dataset(name, seed=0), []
    for seed in range({SEEDS}):
        random.seed(seed)
        entry = dataset[seed]
        right = (entry["answer"] or "").strip()
        answers = right, right[:-1].strip(), "12", "I do not know."
        found[name].append([entry["question"], [[a, score(dataset, a, entry)] for a in answers]])
json.dump(found, open("found.json", "w"))
"""


class Answers(Policy):
    """Gives each question its answer, in tags."""

    def __init__(self, answers):
        self.answers = answers

    def start(self, seat):
        return self

    async def act(self, steps):
        answer = self.answers[steps[0].observation.text]
        return Decision(reply=f"Hm. <answer>{answer}</answer>")


def score(name, reply):
    return episode_of(f"reasoning-gym:{name}", reply).result.total_reward


def test_the_same_answers_give_the_librarys_scores_at_any_parallelism():
    command = [sys.executable, "-c", LIBRARY, *([] if FULL else SAMPLE)]
    subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "0"}, check=True)
    library, differing = json.loads(Path("found.json").read_text()), set()
    for name, tasks in library.items():
        for kind, parallel in enumerate((32, 1, 32, 32)):
            policy = Answers({question: tried[kind][0] for question, tried in tasks})
            report = evaluate(
                f"reasoning-gym:{name}", policy, seeds=range(SEEDS), parallel=parallel
            )
            if [each.total_reward for each in report.results()] != [t[kind][1] for _, t in tasks]:
                differing.add((name, kind))
    assert (differing, len(library) > 100) == (set(), FULL)


def test_a_run_replays_forks_and_exports_in_other_processes(store):
    report = evaluate(
        "reasoning-gym:ransom_note", "scripted", seeds=range(32), parallel=32, run_id="r"
    )
    assert (report.mean_return, cli_json("replay", "r")["same"]) == (1, 32)
    assert cli_json("fork", "r/3", "--turn", 0, "--policy", "scripted")["mean_return"] == 1
    assert export("r", "jsonl", "out", min_return=1) == 32
    episode = store.episode("r/3")
    assert episode.turns[0].decision.reply == f"<answer>{episode.reference['answer']}</answer>"


@pytest.mark.skipif(not FULL, reason="it starts the library three times")
def test_check_finds_no_flaw():
    assert [each for each in check("reasoning-gym:chain_sum") if not each.warning] == []


def test_a_server_scores_a_rollout():
    request = {"run_id": "r", "env": {"seed": 1}, "policy": {"policy_name": "scripted"}}
    app = create_app("reasoning-gym:chain_sum", keys=["key"])
    with TestClient(app, headers={"X-API-Key": "key"}) as client:
        assert client.post("/rollout", json=request).json()["metrics"]["mean_return"] == 1


@pytest.mark.parametrize("name", ["graph_color", "rubiks_cube", "acre"])
def test_the_scripted_player_is_right_on_any_seed(name):
    env = make(f"reasoning-gym:{name}")
    for seed in (0, 499, 500, 10**12):
        assert env.reply(next(env.scripted(env.reset(seed), None))).reward == 1


def test_a_reply_without_tags_is_the_answer():
    env = make("reasoning-gym:chain_sum")
    env.reset(0)
    assert env.reply(f" {env.reference()['answer']}\n").reward == 1


def test_an_answer_that_breaks_the_scorer_scores_nothing(monkeypatch):
    assert score("prime_factorization", "many") == 0
    monkeypatch.setattr("rollyard.envs.reasoning_gym.SCORER_TIMEOUT", 0.5)
    assert score("countdown", "9**9**9**9") == 0
    assert score("countdown", "junk") == 0.01


@pytest.mark.parametrize(
    "name",
    [
        *("binary_matrix", "n_queens", "spiral_matrix", "string_insertion", "countdown"),
        *("puzzle24", "polynomial_multiplication", "simple_integration"),
        "intermediate_integration",
    ],
)
def test_an_answer_is_never_run_as_python(name, tmp_path):
    assert score(name, f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()") <= 0.01
    assert not (tmp_path / "ran").exists()


def test_a_list_still_earns_the_librarys_part_score():
    env = make("reasoning-gym:spiral_matrix")
    env.reset(0)
    assert env.reply(str(env.reference()["answer"].split())).reward == 0.1


def test_options_reach_the_config():
    assert make("reasoning-gym:chain_sum", min_terms="9", max_terms=9).reset(0).count(" ") > 20
    parts = [{"name": "leg_counting", "weight": 1, "config": {}}]
    assert "legs" in make("reasoning-gym:composite", datasets=json.dumps(parts)).reset(0)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("chainsum", {}, "Did you mean 'chain_sum'"),
        ("chain_sum", {"min_term": 3}, "Did you mean 'min_terms'"),
        ("chain_sum", {"min_terms": "few"}, "bad option"),
        ("chain_sum", {"min_terms": 0}, "must be positive"),
        ("chain_sum", {"seed": 1}, "--seeds"),
    ],
)
def test_a_wrong_name_or_option_is_refused(name, options, words):
    with pytest.raises(UsageError, match=words):
        make(f"reasoning-gym:{name}", **options)
