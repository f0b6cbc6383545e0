import gymnasium
import numpy as np

import rollyard.gym  # noqa: F401
from rollyard.envs.crafter.engine.rules import Action, Item, Outcome
from rollyard.envs.crafter.game import Game


def test_an_action_is_allowed_exactly_when_it_would_work():
    rng, met = np.random.default_rng(0), set()
    for seed in range(8):
        game, trial = Game(seed), Game(seed)
        for step in range(150):
            if step % 25 == 0:
                game._inventory[Item.ENERGY :] = rng.integers(0, 10, 13) * rng.integers(
                    0, 4, 13
                ).clip(0, 1)
            mask = game.mask()
            for action in range(Action.DO, len(Action)):
                trial._worlds.view(np.uint8)[:] = game._worlds.view(np.uint8)
                trial.step(action)
                works = trial.outcome in (Outcome.WORKED, Outcome.NO_SAPLING_FOUND)
                stays_asleep = action == Action.SLEEP and game.sleeping
                assert mask[action] == (works and not stays_asleep), (seed, step, action)
            met |= {*mask.nonzero()[0]}
            odds = mask * np.where(
                np.isin(range(17), (Action.PLACE_TABLE, Action.PLACE_FURNACE)), 9, 1
            )
            game.step(rng.choice(17, p=odds / odds.sum()))
    assert met == {*Action}


def test_the_views_give_the_games_mask():
    env, game = gymnasium.make("rollyard/Crafter-v0", action_mask=True), Game(3)
    info = env.reset(seed=3)[1]
    for action in [Action.DO, Action.MOVE_LEFT] * 20:
        assert (info["action_mask"] == game.mask()).all()
        assert (env.unwrapped.action_masks() == game.mask()).all()
        info, _ = env.step(action)[-1], game.step(action)
