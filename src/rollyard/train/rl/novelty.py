"""A count-based exploration bonus, on chosen entries of an observation of choices."""

import numpy as np

from rollyard.batch.records import Array
from rollyard.core.errors import UsageError
from rollyard.policies.network.layout import Layout
from rollyard.train.rl.recipe import Recipe

_EPISODES = 1000
"""About how many of the latest episodes are counted."""


class Novelty:
    """A bonus for each value that an entry takes for the first time in an episode.

    It is `novelty` times the square of the share of recent episodes that never reached that value.
    """

    def __init__(self, layout: Layout, recipe: Recipe) -> None:
        part, self._entries = layout.parts[0], np.array(recipe.novelty_entries)
        if part.kind != "choices" or self._entries.max() >= len(part.choices):
            raise UsageError(
                f"novelty_entries must be places in an array of choices, and the observation "
                f"begins with {part}. Name others, or set novelty=0."
            )
        self._weight, counts = recipe.novelty, np.array(part.choices)[self._entries]
        self._firsts = counts.cumsum() - counts - np.array(part.starts)[self._entries]
        self.seen = np.zeros((recipe.envs, counts.sum()), np.bool_)
        self.shares = np.ones(counts.sum())

    def bonus(self, choices: Array, ended: Array) -> Array:
        """Return each world's bonus for the step that led to `choices`, or that `ended`."""
        places = choices.reshape(len(choices), -1)[:, self._entries] + self._firsts
        if ended.any():
            rate = min(ended.sum() / _EPISODES, 1.0)
            self.shares += rate * (self.seen[ended].mean(0) - self.shares)
            self.seen[ended] = False
        is_new = ~np.take_along_axis(self.seen, places, 1)
        np.put_along_axis(self.seen, places, True, 1)
        return self._weight * (is_new * (1 - self.shares[places]) ** 2).sum(1) * ~ended
