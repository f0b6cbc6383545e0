"""Compiles the kernels that the tests use, into numba's cache. `make test` runs it beforehand."""

import gymnasium
from opensimplex import OpenSimplex

import rollyard.gym

if __name__ == "__main__":
    crafter = rollyard.make("crafter", image=True)
    crafter.reset(0)
    crafter.controls().sense()
    for options in ({}, {"observation": "pixels", "semantic": True}, {"action_mask": True}):
        batch = gymnasium.make_vec("rollyard/Crafter-v0", 2, **options)
        batch.reset(seed=0)
        batch.step(batch.action_space.sample())
    for observation in ("vector", "spatial"):
        rollyard.make("terrarium", observation=observation)
    OpenSimplex(0).noise3(0.0, 0.0, 0.0)  # The original's worlds are made with it.
