"""Each of the 28 intents, and each directive, by its effect in the world."""

import numpy as np
import pytest

from rollyard.envs.terrarium.engine.rules import NIGHTFALL, Ground, Intent, Mode, names
from tests.envs.terrarium.arena import RIVAL, THREAT, USER, Arena

SHORTCUTS = {"forbid_survive": False, "forbid_follow_directive": False}
WALL = {(x, -2): Ground.ROCK for x in range(-2, 3)}


def test_every_intent_has_a_test_here():
    tested = " ".join(globals()) + " "
    assert [name for name in names(Intent) if f"test_{name}_" not in tested] == []


def test_survive_meets_the_worst_need_and_ignores_the_directive():
    arena = Arena({(4, 0): Ground.WATER}, body={"water": 0.55}, **SHORTCUTS)
    arena.env.direct("rest")
    arena.do("survive", 6)
    assert arena.me["water"] > 0.7


def test_follow_directive_obeys_until_a_need_presses():
    for water, obeys in ((0.6, True), (0.2, False)):
        arena = Arena({(4, 0): Ground.WATER}, body={"water": water}, **SHORTCUTS)
        arena.env.direct("rest")
        assert (arena.do("follow_directive", 3)[-1] == (0, 0)) == obeys


def test_a_masked_shortcut_is_a_tick_spent_waiting():
    arena = Arena({(4, 0): Ground.WATER}, body={"water": 0.2})
    assert {*arena.do("survive", 5), *arena.do("follow_directive", 5)} == {(0, 0)}


@pytest.mark.parametrize(("near", "far"), [("food", "water"), ("water", "food")])
def test_seek_takes_whichever_is_nearer(near, far):
    arena = Arena({(3, 0): Ground[near.upper()], (-6, 0): Ground[far.upper()]})
    arena.do("seek", 3)
    assert arena.me[near] > 0.8 > 0.7 > arena.me[far]


def test_seek_food_goes_round_a_wall_and_eats_the_bush_bare():
    arena = Arena({(0, -4): Ground.FOOD})
    for place, kind in WALL.items():
        arena.world["ground"][arena.cell(place)] = kind
    path = arena.do("seek_food", 11)
    assert not WALL.keys() & {*path}
    assert (arena.me["food"] > 0.8, arena.recalls((0, -4))) == (True, Ground.BARE)


def test_seek_water_drinks_until_sated():
    arena = Arena({(-5, 0): Ground.WATER}, body={"water": 0.2})
    assert arena.do("seek_water", 12)[-1] == (-4, 0)
    assert arena.me["water"] > 0.88


def test_seek_shelter_keeps_the_creature_warm_at_night():
    heat = {}
    for intent in ("seek_shelter", "rest"):
        arena = Arena({(3, 3): Ground.SHELTER})
        arena.me["home_x"], arena.me["hour"] = arena.me["x"] + 40, NIGHTFALL
        arena.do(intent, 40)
        heat[intent] = arena.me["temperature"], arena.me["health"]
    assert heat["seek_shelter"] == (pytest.approx(0.5, abs=0.01), 1)
    assert max(heat["rest"][0], heat["rest"][1] - 0.7) < 0.2


def test_return_home_finds_it_when_it_is_long_forgotten():
    arena = Arena(memory_steps=5)
    arena.do("explore", 40)
    assert arena.steps_to((0, 0)) > 12
    assert arena.do("return_home", 45)[-1] == (0, 0)


def test_rest_restores_energy_on_the_spot():
    arena = Arena(body={"energy": 0.2})
    assert {*arena.do("rest", 10)} == {(0, 0)}
    assert arena.me["energy"] > 0.55


def test_rest_near_goes_to_the_user_first():
    arena = Arena(others={USER: (6, 0)}, body={"energy": 0.2})
    arena.do("rest_near", 14)
    assert (arena.steps_to((6, 0)) <= 3, arena.me["energy"] > 0.4) == (True, True)


def test_explore_keeps_to_new_ground():
    arena = Arena()
    assert len({*arena.do("explore", 50)}) > 45


def test_inspect_pays_once_for_a_curio():
    arena = Arena({(3, 0): Ground.CURIO})
    arena.do("inspect", 3)
    assert (arena.world["curios"], arena.recalls((3, 0))) == (1, Ground.DULL)
    assert arena.world["parts"][1] > 0.03
    arena.do("wait_watch", 3)
    assert arena.world["curios"] == 1


def test_wait_watch_sees_behind():
    arena = Arena()
    arena.do("rest")
    assert (arena.sees((0, -8)), arena.sees((0, 7))) == (True, False)
    arena.do("wait_watch")
    assert arena.sees((0, 8))


def test_look_left_and_test_look_right_turn_the_view():
    for intent, ahead in (("look_left", -8), ("look_right", 8)):
        arena = Arena()
        assert arena.do(intent) == [(0, 0)]
        assert (arena.sees((ahead, 0)), arena.sees((-ahead, 0))) == (True, False)


def test_look_forward_sees_further_in_the_dark():
    arena = Arena(body={"hour": NIGHTFALL})
    arena.do("rest")
    assert not arena.sees((0, -8))
    arena.do("look_forward")
    assert arena.sees((0, -8))


def test_look_toward_faces_the_nearest_other():
    arena = Arena(others={RIVAL: (-4, 0), USER: (7, 0)})
    assert (arena.do("look_toward"), arena.me["facing"]) == ([(0, 0)], 3)


def test_seek_cover_stands_in_it():
    assert Arena({(2, 3): Ground.COVER}).do("seek_cover", 7)[-1] == (2, 3)


def health_beside_a_threat(intent):
    arena = Arena({(0, 0): Ground.COVER})
    arena.do(intent)
    arena.pinned[THREAT] = (1, 0)
    arena.do(intent, 10)
    return arena


def test_hide_escapes_a_threat_that_standing_would_not():
    assert health_beside_a_threat("hide").me["health"] == 1
    assert health_beside_a_threat("seek_cover").me["health"] < 0.9


def test_peek_stays_hidden_and_sees_what_hiding_does_not():
    peeking, hiding = map(health_beside_a_threat, ("peek", "hide"))
    assert (peeking.me["health"], peeking.sees((0, 7)), hiding.sees((0, -7))) == (1, True, False)


def test_seek_memory_goes_back_the_way_it_came():
    arena = Arena()
    arena.do("explore", 12)
    assert arena.do("seek_memory", 13)[-1] == (0, 0)


def test_approach_user_ends_beside_them():
    arena = Arena(others={USER: (5, -3)})
    arena.do("approach_user", 10)
    assert arena.steps_to((5, -3)) <= 2


def test_avoid_user_gains_ground_each_tick():
    arena = Arena(others={USER: (2, 0)})
    arena.do("avoid_user", 6)
    assert arena.steps_to((2, 0)) >= 7


def test_ignore_user_turns_its_back():
    arena = Arena(others={USER: (4, 0)})
    assert (arena.do("ignore_user"), arena.me["facing"]) == ([(0, 0)], 3)


@pytest.mark.parametrize("start", [1, 8])
def test_test_from_distance_settles_at_a_wary_gap(start):
    arena = Arena(others={RIVAL: (start, 0)})
    arena.do("test_from_distance", 10)
    assert 3 <= arena.steps_to((start, 0)) <= 6


def test_retreat_from_other_outruns_a_threat():
    health = {}
    for intent in ("retreat_from_other", "wait_watch"):
        arena = Arena(others={THREAT: (0, -3)})
        arena.free(THREAT)
        arena.do(intent, 12)
        health[intent] = arena.me["health"]
    assert health["retreat_from_other"] == 1 > health["wait_watch"]


def test_play_near_keeps_moving_close_to_the_user():
    arena = Arena(others={USER: (5, 0)})
    path = np.array(arena.do("play_near", 30)[6:])
    assert abs(np.diff(path, axis=0)).sum(1).mean() > 0.9
    assert abs(path - (5, 0)).sum(1).mean() <= 3


def test_shadow_other_follows_as_it_moves():
    arena = Arena(others={RIVAL: (3, 0)})
    for x in range(4, 14):
        arena.pinned[RIVAL] = (x, 0)
        arena.do("shadow_other", 2)
    assert 1 <= arena.steps_to((13, 0)) <= 3


def test_circle_other_goes_right_round():
    arena = Arena(others={RIVAL: (4, 0)})
    offsets = np.array(arena.do("circle_other", 60)) - (4, 0)
    assert np.ptp(np.unwrap(np.arctan2(offsets[:, 1], offsets[:, 0]))) > 2 * np.pi
    assert 3 <= abs(offsets).sum(1).mean() <= 6


def directive_pay(mode, action, ticks=12, **options):
    ground = {(5, 0): Ground.FOOD, (6, 0): Ground.FOOD, (-5, 0): Ground.WATER, (0, 4): Ground.COVER}
    arena = Arena(ground, {USER: (0, -5)}, **options)
    arena.me["home_x"] += 9
    arena.world["asked"], arena.world["asked_until"] = Mode[mode.upper()], 99
    return sum(arena.do(action) and arena.world["parts"][2] for _ in range(ticks))


@pytest.mark.parametrize("mode", names(Mode)[1:])
def test_a_directive_pays_for_being_carried_out_and_not_for_standing_by(mode):
    obeying = directive_pay(mode, {"avoid": "avoid_user"}.get(mode, mode))
    assert obeying > 0.1 > 0 > directive_pay(mode, "look_left")


def test_progress_is_paid_whichever_action_made_it():
    assert directive_pay("seek_food", "move_east", 4, actions="primitive") == pytest.approx(
        directive_pay("seek_food", "seek_food", 4)
    )
    assert directive_pay("seek_food", "return_home", 4) > 0


def test_each_scale_changes_its_own_part_of_the_reward():
    usual = directive_pay("approach_user", "approach_user")
    doubled = {"social_profile_reward_scale": 2, "directive_reward_scale": 2}
    assert directive_pay("approach_user", "approach_user", **doubled) == pytest.approx(4 * usual)
    assert directive_pay("rest", "rest", **doubled) == pytest.approx(
        2 * directive_pay("rest", "rest")
    )
    assert directive_pay("rest", "look_left", directive_mismatch_penalty_scale=0) == 0


def test_a_directive_that_the_policy_gives_itself_pays_nothing():
    arena = Arena()
    arena.env.direct("rest")
    arena.do("rest")
    assert arena.world["parts"][2] == 0


def test_under_seek_food_eating_pays_and_pacing_by_the_bush_does_not():
    def pay(*actions):
        arena = Arena({(1, 0): Ground.FOOD}, body={"food": 0.5}, actions="primitive")
        arena.world["asked"], arena.world["asked_until"] = Mode.SEEK_FOOD, 99
        return sum(arena.do(action) and arena.world["parts"][2] for action in actions)

    assert pay("eat") > 0 > pay("move_east", "move_west")
