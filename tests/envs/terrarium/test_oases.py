"""The profiles in which memory matters, and the baseline of two rules."""

import gymnasium
import numpy as np
import pytest

import rollyard.gym  # noqa: F401
from rollyard import evaluate
from rollyard.envs.terrarium.engine.observations import VECTOR
from rollyard.envs.terrarium.views import taught


def survival(two_rules=False, **options):
    envs = gymnasium.make_vec("rollyard/Terrarium-v0", 60, threads=1, **options)
    envs.reset(seed=0)
    alive = np.ones(60, bool)
    for _ in range(1200):
        alive &= ~envs.step(taught(envs._worlds, two_rules=two_rules))[2]
    return alive.mean()


@pytest.mark.parametrize("actions", ["motor", "primitive"])
def test_the_teacher_lives_only_with_its_memory(actions):
    assert survival(map_profiles="oases", actions=actions) >= 0.9
    assert survival(map_profiles="oases", actions=actions, memory_steps=0) <= 0.1


def test_two_rules_survive_the_usual_profiles():
    assert survival(two_rules=True) >= 0.85
    report = evaluate("terrarium", "two_rules", seeds=[0], max_turns=9, trials=False)
    assert (report.turns, report.failed) == (9, 0)


@pytest.mark.parametrize("size", [32, 256])
def test_water_and_food_are_both_seen_at_the_start_and_never_from_each_other(size):
    options = {"map_profiles": "oases", "memory_steps": 0, "actions": "primitive"}
    envs = gymnasium.make_vec("rollyard/Terrarium-v0", 40, world_sizes=size, **options)
    seen, column = envs.reset(seed=0)[0], VECTOR.index
    assert seen[:, [column("water_known"), column("food_known")]].all()
    envs.restore(envs.snapshot())
    rng, met = np.random.default_rng(0), 0
    for _ in range(150):
        seen = envs.step(rng.choice([0, 1, 2, 3, 8], 40))[0]
        for at_hand, other in (("water", "food"), ("food", "water")):
            there = seen[:, column(f"{at_hand}_at_hand")] > 0
            assert not seen[there, column(f"{other}_known")].any()
            met += there.sum()
    assert met > 50


def test_a_night_at_home_leaves_nothing_of_the_day_in_the_body():
    envs = gymnasium.make_vec(
        "rollyard/Terrarium-v0", 40, map_profiles="oases", actions="primitive"
    )
    envs.reset(seed=0)
    body = [at for at in range(VECTOR.index("directive_approach_user")) if "hour" not in VECTOR[at]]
    states, rng = set(), np.random.default_rng(0)
    for _ in range(400):
        whim = rng.random(40) < 0.05
        seen = envs.step(np.where(whim, rng.integers(9, size=40), envs.teacher()))[0]
        columns = [VECTOR.index(name) for name in ("night", "home_at_hand", "food", "water")]
        night, at_home, food, water = seen[:, columns].T
        states |= {*map(tuple, seen[(night * food * water > 0) & (at_home == 1)][:, body])}
    assert len(states) == 1
