import numpy as np
import pytest
from numba import njit
from opensimplex import OpenSimplex

from rollyard.envs.crafter.engine import lattice, noise
from rollyard.envs.crafter.engine.noise import SAMPLES, TOLERANCE, Field, Noise
from rollyard.envs.crafter.engine.rules import SIZE


@njit
def sample(state, seed, field):
    noise.seed_noise(state, seed)
    values = np.empty((2, SIZE, SIZE))
    for x in range(SIZE):
        for y in range(SIZE):
            values[0, x, y] = noise.exact(state, field, x, y)
            values[1, x, y] = noise.estimate(state, field, x, y)
    return values


@pytest.mark.parametrize("seed", [0, 12345, 2**31 - 2])
def test_exact_noise_equals_the_librarys_to_the_last_bit(seed):
    library = OpenSimplex(seed)
    for field, (xs, ys, z) in SAMPLES.items():
        exact, estimate = sample(np.zeros(1, Noise.dtype)[0], seed, field)
        assert exact.tolist() == [[library.noise3(x, y, z) for y in ys] for x in xs]
        assert np.abs(estimate - exact).max() < TOLERANCE


@pytest.mark.parametrize("field", Field)
def test_no_seed_can_put_an_estimate_out_of_tolerance(field):
    """The vertices that the algorithm misses add too little, even with their worst gradients."""
    xs, ys, z = SAMPLES[field]
    starts, candidates = lattice.near_boxes(xs[None, :, None], ys[None, :, None], [z])
    vertices, offsets = np.zeros((8, 3), int), np.zeros((8, 3))
    worst = 0.0
    for cell, point in enumerate((x, y, float(z)) for x in xs.tolist() for y in ys.tolist()):
        used = vertices[: lattice.surround(point, vertices, offsets)].tolist()
        error = 0.0
        for vertex in candidates[starts[cell] : starts[cell + 1]].tolist():
            if vertex not in used:
                offset = np.subtract(point, vertex) - sum(vertex) / 3
                error += (2 - offset @ offset) ** 4 * (noise._GRADIENTS @ offset).max() / 103
        worst = max(worst, error)
    assert worst < 0.9 * TOLERANCE
