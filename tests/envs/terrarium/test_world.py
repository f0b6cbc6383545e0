import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollyard.gym  # noqa: F401
from benchmarks.terrarium_difficulty import rates
from rollyard.envs.terrarium import text
from rollyard.envs.terrarium.engine.profiles import USUAL
from rollyard.envs.terrarium.engine.rules import FAR, KIND_OF, REGROWTH, Ground, Intent
from rollyard.envs.terrarium.engine.state import SPAN, WRAP, World
from rollyard.envs.terrarium.views import Batch, Single
from tests.envs.terrarium.arena import THREAT, Arena


@pytest.mark.parametrize("actions", ["motor", "primitive"])
def test_the_teacher_survives_every_profile_and_no_skill_does_not(actions):
    """The benchmark of the same name plays each on 100 episodes, and at more dwells."""
    envs = gymnasium.make_vec("rollyard/Terrarium-v0", 100 * len(USUAL), actions=actions, threads=1)
    envs.reset(seed=0)
    alive = np.all([~envs.step(envs.teacher())[2] for _ in range(1200)], 0)
    assert alive.reshape(100, -1).mean(0).min() >= 0.95
    found = rates(actions, 10, dwells=(4, 12, 33))
    assert max(found["random"].max(), found["one action"].max()) <= 0.2
    assert found["blind cycle"].max() <= 0.5


@pytest.mark.parametrize("observation", ["vector", "spatial"])
def test_what_was_not_seen_changes_no_observation_move_or_advice(observation):
    """Before each tick, a twin has all the ground and the others that are out of sight changed."""
    options = {"observation": observation, "map_profiles": "mixed_biomes,cover_maze,fog_world"}
    envs, twins = (Batch(len(Intent), render_mode="rgb_array", **options) for _ in range(2))
    envs.reset(seed=0)
    rng = np.random.default_rng(0)
    for _ in range(12):
        for _ in range(11):
            envs.step(envs.teacher())
        twins.restore(envs.snapshot())
        worlds, changed = envs._worlds.states(""), twins._worlds.states("")
        for world in changed:
            me = world["creature"]
            unseen = me["seen_at"] != me["tick"]
            unseen[np.ix_(*((me[axis] + np.arange(-1, 2)) & WRAP for axis in "yx"))] = False
            world["ground"][unseen] = rng.integers(1, 12, unseen.sum())
            world["others"]["x"][me["sightings"]["tick"] != me["tick"]] = me["x"] + 20
        assert (envs.teacher() == twins.teacher()).all()
        seen, twin_seen = (each._worlds.look().observations for each in (envs, twins))
        np.testing.assert_array_equal(seen, twin_seen)
        np.testing.assert_array_equal(
            envs._worlds.engine.render(worlds[0]), envs._worlds.engine.render(changed[0])
        )
        assert [text.state(w["creature"], "") for w in worlds] == [
            text.state(w["creature"], "") for w in changed
        ]
        intents = rng.permutation(len(Intent))
        envs.step(intents), twins.step(intents)
        for name in ("last_move", "x", "y", "facing"):
            assert (worlds["creature"][name] == changed["creature"][name]).all()
        assert (worlds["ground"] != changed["ground"]).mean() > 0.5


def test_rock_and_fog_block_sight_and_cover_does_not():
    fog = {(0, y): Ground.FOG for y in (2, 3, 4)}
    arena = Arena({(2, 0): Ground.ROCK, (-2, 0): Ground.COVER} | fog)
    places = [(2, 0), (4, 0), (-4, 0), (0, 4), (0, 5), (0, -8), (0, -9)]
    assert [*map(arena.sees, places)] == [True, False, True, True, False, True, False]


@pytest.mark.parametrize("steps", [3, 50])
def test_a_cell_is_remembered_for_memory_steps_however_far_it_is_left(steps):
    arena = Arena({(0, 8): Ground.WATER}, memory_steps=steps, actions="primitive")
    arena.do("move_north", steps)
    assert arena.me["nearest"][Ground.WATER].item() == (0, 8 + steps, 8 + steps)
    arena.do("move_north")
    assert arena.me["nearest"][Ground.WATER]["distance"] == FAR


@settings(max_examples=15)
@given(st.integers(0, 2**64 - 1), st.sampled_from([0, 7, 50, 300]), st.sampled_from([32, 512]))
def test_memory_agrees_with_a_plain_search_of_itself_and_with_the_ground(seed, steps, size):
    env = Single(memory_steps=steps, world_sizes=size, radius=12, include_smell=True)
    env.reset(seed=seed)
    world = env._worlds.states("")[0]
    me, offsets = world["creature"], np.arange(SPAN) - SPAN // 2
    for tick in range(240):
        assert env.observation_space.contains(
            env.step(Intent.EXPLORE if tick % 3 else env.teacher())[0]
        )
    cells = np.ix_((me["y"] + offsets) & WRAP, (me["x"] + offsets) & WRAP)
    recalled, ages = me["recalled"][cells], me["tick"] - me["seen_at"][cells].astype(int)
    assert ages[recalled > 0].max() <= steps
    assert (recalled == world["ground"][cells])[(ages == 0) & (recalled > 0)].all()
    distances = abs(offsets)[:, None] + abs(offsets)
    for kind in range(Ground.ROCK, Ground.FOG):
        nearest = distances[KIND_OF[recalled] == kind].min(initial=FAR)
        assert me["nearest"][kind]["distance"] == nearest
    assert env._worlds.engine.is_sound(world)


def test_terrain_is_the_same_whichever_way_it_was_come_upon():
    def seen(way):
        env, found = Single(map_profiles="mixed_biomes", actions="primitive"), {}
        env.reset(seed=3)
        me = env._worlds.states("")[0]["creature"]
        for action in way:
            env.step(action)
            for y, x in np.argwhere(me["recalled"]).tolist():
                found.setdefault((x, y), me["recalled"][y, x])
        return {cell: kind for cell, kind in found.items() if kind != Ground.BARE}

    one, other = seen([0] * 12 + [1] * 12), seen([1] * 12 + [0] * 12)
    shared = one.keys() & other.keys()
    assert len(shared) > 150
    assert all(one[cell] == other[cell] for cell in shared)


def test_a_bush_regrows():
    env = Single(map_profiles="large_open", social_directive_chance=0)
    env.reset(seed=0)
    world = env._worlds.states("")[0]
    world["creature"]["food"] = 0.5
    while not world["spent_count"]:
        env.step(Intent.SEEK_FOOD)
    x, y, when = world["spent"][0].item()
    while world["creature"]["tick"] < when + REGROWTH:
        assert world["ground"][y & WRAP, x & WRAP] == Ground.BARE
        world["creature"]["health"] = 1
        env.step(Intent.REST)
    assert KIND_OF[world["ground"][y & WRAP, x & WRAP]] == Ground.FOOD


def test_cover_breaks_a_threats_line_of_sight():
    for ground, chased in (({}, True), ({(x, -2): Ground.COVER for x in range(-3, 4)}, False)):
        arena = Arena(ground, {THREAT: (0, -4)})
        assert (arena.world["others"][THREAT]["chase"] > 0) == chased


@pytest.mark.parametrize(
    ("cause", "ground", "body"),
    [
        ("hunger", Ground.OPEN, {"food": 0}),
        ("thirst", Ground.OPEN, {"water": 0}),
        ("exhaustion", Ground.OPEN, {"energy": 0}),
        ("cold", Ground.OPEN, {"hour": 140}),
        ("heat", Ground.HOT, {}),
    ],
)
def test_an_unmet_need_kills_and_is_named(cause, ground, body):
    arena = Arena({(0, 0): ground}, body=body | {"health": 0.2})
    assert "cause" not in arena.info
    arena.do("wait_watch", 58)
    assert (arena.dead, arena.info["cause"], arena.info["resources"]["health"]) == (True, cause, 0)


def test_smell_leads_to_water_sooner():
    def thirst_quenched(smell):
        envs = Batch(100, map_profiles="scarcity", include_smell=smell)
        envs.reset(seed=0)
        levels = [
            envs.step(np.full(100, Intent.SEEK_WATER))[4]["resources"]["water"] for _ in range(25)
        ]
        return (np.diff(levels, axis=0) > 0).any(0).mean()

    assert thirst_quenched(True) > thirst_quenched(False) + 0.15


def test_the_guard_keeps_an_idle_creature_alive_and_is_counted():
    envs = Batch(24, survival_guard=True, actions="primitive")
    envs.reset(seed=0)
    assert np.all([~envs.step(np.full(24, 8))[2] for _ in range(600)], 0).mean() > 0.5
    assert envs._worlds.states("")["guarded_ticks"].max() > 100


def test_directives_come_at_their_chance_and_in_their_mix():
    def asked(**options):
        envs = Batch(1000, social_directive_chance=0.4, **options)
        envs.reset(seed=0)
        worlds = envs._worlds.states("")
        return worlds["asked"], worlds["creature"]["heard"]

    balanced, heard = asked()
    assert (balanced > 0).mean() == pytest.approx(0.4, abs=0.05)
    assert ({*balanced}, (heard == balanced).all()) == ({*range(10)}, True)
    social = asked(directive_profile="social_play")[0]
    assert (social[social > 0] <= 3).mean() == pytest.approx(0.6, abs=0.07)
    hidden, heard = asked(condition_on_command=False)
    assert ((hidden == balanced).all(), heard.any()) == (True, False)


def test_a_world_is_small():
    assert World.dtype.itemsize < 256_000
