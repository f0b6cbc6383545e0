import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard.batch import snapshots
from rollyard.core.errors import UsageError
from rollyard.envs.crafter.engine.rules import Action, Harm, Kind, Material, Outcome
from rollyard.envs.crafter.engine.soundness import is_sound
from rollyard.envs.crafter.engine.state import CHUNK_OF, VERSION, World, cell_of, occupant_of
from rollyard.envs.crafter.game import Game
from tests.envs.crafter.differential import Pair

ACTIONS = st.lists(st.integers(0, len(Action) - 1), max_size=300)
QUICK = settings(max_examples=40)


@pytest.mark.parametrize(
    ("ahead", "items", "actions", "outcome"),
    [
        (Material.GRASS, {}, [Action.MOVE_DOWN], Outcome.WORKED),
        (Material.TREE, {}, [Action.MOVE_DOWN], Outcome.BLOCKED),
        (Material.SAND, {}, [Action.DO], Outcome.NOTHING_THERE),
        (Material.GRASS, {}, [Action.DO], Outcome.NO_SAPLING_FOUND),
        (Material.IRON, {"wood_pickaxe": 1}, [Action.DO], Outcome.NEEDS_PICKAXE),
        (Material.GRASS, {}, [Action.SLEEP], Outcome.NOT_TIRED),
        (Material.GRASS, {"energy": 3}, [Action.SLEEP, Action.DO], Outcome.ASLEEP),
        (Material.GRASS, {"wood": 1}, [Action.PLACE_TABLE], Outcome.LACKS_MATERIALS),
        (Material.WATER, {"wood": 2}, [Action.PLACE_TABLE], Outcome.WRONG_GROUND),
        (Material.GRASS, {"sapling": 2}, [Action.PLACE_PLANT] * 2, Outcome.OCCUPIED),
        (Material.GRASS, {"sapling": 1}, [Action.PLACE_PLANT, Action.DO], Outcome.NOT_RIPE),
        (Material.GRASS, {"wood": 1}, [Action.MAKE_WOOD_SWORD], Outcome.NEEDS_TABLE),
        (Material.TABLE, {}, [Action.MAKE_IRON_SWORD], Outcome.NEEDS_FURNACE),
        (Material.TABLE, {}, [Action.MAKE_WOOD_SWORD], Outcome.LACKS_MATERIALS),
    ],
)
def test_the_game_says_why_an_action_did_nothing(ahead, items, actions, outcome):
    pair = Pair(0)
    pair.lay(32, 33, ahead)
    pair.give(**items)
    for action in actions:
        pair.step(action)
    assert pair.ours.outcome == outcome


def test_a_blocked_move_to_one_side_turns_the_player():
    pair = Pair(0)
    pair.lay(31, 32, Material.STONE)
    pair.step(Action.MOVE_LEFT)
    assert pair.ours.outcome == Outcome.ONLY_TURNED
    assert pair.ours.faced == (Material.STONE, Kind.NOBODY)


@pytest.mark.parametrize(
    ("vitals", "action", "cause"),
    [
        ({}, Action.MOVE_DOWN, Harm.LAVA),
        ({"health": 1, "food": 0}, Action.NOOP, Harm.HUNGER),
        ({"health": 1, "drink": 0}, Action.NOOP, Harm.THIRST),
        ({"health": 1, "energy": 0}, Action.NOOP, Harm.EXHAUSTION),
    ],
)
def test_death_has_a_cause(vitals, action, cause):
    pair = Pair(0)
    pair.lay(32, 33, Material.LAVA)
    pair.give(**vitals)
    while not pair.ours.dead:
        assert pair.ours.cause_of_death is None
        pair.step(action)
    assert pair.ours.cause_of_death == cause


@pytest.mark.parametrize(("columns", "rows"), [(1, 1), (9, 7), (4, 6), (63, 65), (129, 129)])
def test_a_view_is_the_map_around_the_player_with_north_up(columns, rows):
    pair = Pair(2)
    pair.step(Action.MOVE_RIGHT)
    x, y = np.add(pair.ours.position, (100 - columns // 2, 100 - rows // 2))
    view = pair.ours.view(columns, rows)
    expected = np.pad(pair.theirs._world._mat_map, 100)[x : x + columns, y : y + rows].T
    assert np.array_equal(view.materials, expected)
    assert view.occupants[rows // 2, columns // 2] == Kind.PLAYER


@QUICK
@given(st.integers(0, 2**64 - 1), ACTIONS, ACTIONS)
def test_a_restored_game_goes_on_as_the_first_did(seed, before, after):
    game, other = Game(seed), Game(1)
    for action in before:
        game.step(action)
    other.restore(game.snapshot())
    assert [other.step(action) for action in after] == [game.step(action) for action in after]
    assert other.snapshot() == game.snapshot()


@QUICK
@given(st.data())
def test_a_snapshot_that_was_cut_or_altered_is_refused(data):
    game = Game(0)
    snapshot = game.snapshot()
    at = data.draw(st.integers(0, len(snapshot) - 1))
    altered = snapshot[:at] + bytes([snapshot[at] ^ 0xFF]) + snapshot[at + 1 :]
    for damaged in (snapshot[:at], altered, snapshot + b"\0", "text"):
        with pytest.raises(UsageError, match="snapshot"):
            game.restore(damaged)
    assert game.snapshot() == snapshot


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["steps"], -1),
        (["cells"], 13),
        (["cells"], cell_of(Material.GRASS, Kind.COW)),
        (["areas"], 200),
        (["census"], 9),
        (["touched"], 36),
        (["touched_count"], 37),
        (["is_touched"], 0),
        (["creature_count"], -1),
        (["creature_count"], 5000),
        (["creatures", "x"], 64),
        (["creatures", "kind"], 11),
        (["rng", "used"], 625),
        (["rng", "words"], 0),
        (["player", "y"], -1),
        (["player", "facing"], 4),
        (["player", "inventory"], 10),
        (["player", "outcome"], 99),
    ],
)
def test_a_well_packed_snapshot_of_an_impossible_world_is_refused(path, value):
    game = Game(0)
    [worlds] = snapshots.unpack(game.snapshot(), VERSION, np.zeros(1, World.dtype))
    field = worlds
    for name in path:
        field = field[name]
    field[...] = value
    with pytest.raises(UsageError, match="damaged"):
        game.restore(snapshots.pack(VERSION, worlds))


def test_a_world_with_a_creature_on_every_cell_plays_on():
    game = Game(0)
    world = game._world
    xs, ys = np.nonzero(occupant_of(world["cells"]) == Kind.NOBODY)
    added = world["creatures"][world["creature_count"] :][: len(xs)]
    added["kind"], added["x"], added["y"] = Kind.SKELETON, xs, ys
    added["health"] = (xs + ys) % 2
    world["creature_count"] += len(xs)
    world["cells"][xs, ys] = cell_of(world["cells"][xs, ys], int(Kind.SKELETON))
    np.add.at(world["census"][Kind.SKELETON], CHUNK_OF[xs, ys], 1)
    for step in range(50):
        assert is_sound(world)
        game.step(step % len(Action))


@pytest.mark.parametrize(
    "call",
    [
        lambda game: game.step(17),
        lambda game: game.step(-1),
        lambda game: game.step(1.0),
        lambda game: game.reset(-1),
        lambda game: game.reset(2**64),
        lambda game: game.view(0, 7),
        lambda game: game.frame(8),
    ],
)
def test_bad_numbers_are_refused(call):
    with pytest.raises(UsageError, match="must be a whole number from"):
        call(Game(0))
