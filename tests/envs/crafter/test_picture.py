import numpy as np
import pytest

from rollyard.envs.crafter.engine.rules import ITEM_NAMES, Action, Kind, Material
from rollyard.envs.crafter.game import Game
from tests.envs.crafter.differential import Pair, random_player
from tests.envs.crafter.test_same_game import FED, RICH, roamer, walk_to_edge


def difference(pair, size):
    generator = pair.theirs._world.random
    state = generator.get_state()
    theirs = pair.theirs.render((size, size))
    generator.set_state(state)
    return pair.ours.frame(size).astype(int) - theirs


@pytest.mark.parametrize(("size", "every"), [(64, 1), (100, 5), (512, 20)])
def test_frames_by_day_are_within_one_level_of_the_originals(size, every):
    seen, slept = set(), False
    for seed, player in [(1, random_player(1)), (2000, roamer(0)), (2003, roamer(3))]:
        pair = Pair(seed)
        pair.give(**{name: 1 + i % 9 for i, name in enumerate(ITEM_NAMES)} if seed > 1 else {})
        while pair.ours.daylight >= 0.5:
            if pair.ours.steps % every == 0:
                assert np.abs(difference(pair, size)).max() <= 1
                seen.update(pair.ours.view().occupants.ravel().tolist())
                slept |= pair.ours.sleeping
            pair.give(**FED)
            pair.step(player(pair.ours))
    assert slept
    assert seen >= {Kind.PLAYER, Kind.COW, Kind.SKELETON}


def test_every_material_and_the_outside_are_drawn_as_in_the_original():
    pair = Pair(1)
    walk_to_edge(pair, Action.MOVE_LEFT)
    for i, material in enumerate(list(Material)[1:]):
        pair.lay(1 + i % 4, 29 + i // 4, material)
    pair.give(**RICH)
    assert set(pair.ours.view().materials.ravel().tolist()) == set(Material)
    for size in (18, 64, 71, 270):
        assert np.abs(difference(pair, size)).max() <= 1


def test_night_is_as_dark_and_as_noisy_as_the_originals():
    pair = Pair(0)
    while pair.ours.daylight > 0.01:
        pair.give(**FED)
        pair.step(Action.NOOP)
    ours, theirs = pair.ours.frame(270)[:210], pair.theirs.render((270, 270))[:210]
    assert np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))).max() < 0.5
    for axis in (0, 1):
        grain = [np.diff(frame.astype(int), axis=axis).std() for frame in (ours, theirs)]
        assert grain[0] == pytest.approx(grain[1], rel=0.05)


def test_drawing_a_frame_does_not_change_the_game():
    game = Game(5)
    while game.daylight > 0.2:
        game.step(Action.NOOP)
    before, frame = game.snapshot(), game.frame()
    assert np.array_equal(game.frame(), frame)
    assert game.snapshot() == before
