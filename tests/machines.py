"""Data and weights for the tests of Boltzmann machines."""

import itertools

import numpy as np

import backjit as bj
from tests.helpers import assert_close
from tests.reference import boltzmann as reference

LINES = np.array(list(itertools.product([0, 1], repeat=3)))
BARS_AND_STRIPES = np.vstack([np.tile(LINES, 3), LINES[1:-1].repeat(3, axis=1)])


def binary_rows(rows, inputs, density=0.2, seed=0):
    """Noisy copies of four patterns."""
    rng = np.random.default_rng(seed)
    patterns = rng.random((4, inputs)) < density
    return 1.0 * (patterns[rng.integers(4, size=rows)] ^ (rng.random((rows, inputs)) < 0.03))


def machine_weights(inputs, units, size=1.0, bias=0.0, seed=1):
    rng = np.random.default_rng(seed)
    return rng.normal(0, size, (inputs, units)), rng.normal(bias, 0.5, units), rng.normal(bias, 0.5, inputs)


def check_against_the_oracle(X, units, *, given=None, bias=-1.5, sample_weight=None, device="cpu", **options):
    """`given` is X as the product gets it."""
    options = {"batch_size": 5, "epochs": 2, "visible": "binary", "method": "persistent", "gibbs_steps": 1} | options
    start = machine_weights(X.shape[1], units, 0.05, bias)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0) if options["visible"] == "gaussian" else X
    weights, losses = reference.train(scaled, start, rate=0.01, row_weights=sample_weight, **options)
    options |= {"optimizer": bj.SGD(0.01), "shuffle": False, "dtype": "float64", "sample_weight": sample_weight}
    model = bj.train_rbm(X if given is None else given, units, initial_weights=[start], device=device, **options)
    assert_close([*model.weights, [*model.history.values()]], [weights, [losses]], 1e-9)
    return model
