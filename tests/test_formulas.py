"""Every activation, loss and optimiser in the tables, against the oracle and against finite differences."""

import numpy as np
import pytest

import backjit as bj
from backjit.activations import ACTIVATIONS
from backjit.losses import LOSSES
from tests.helpers import assert_close, blobs, fit, flat, random_weights
from tests.reference import network as reference

OPTIMIZERS = [
    bj.SGD(0.05),
    bj.SGD(0.05, 0.9),
    bj.SGD(0.05, 0.9, nesterov=True),
    bj.Adam(0.01),
    bj.Adam(0.01, betas=(0, 0.9), eps=0.1),
]


def targets_for(loss, rng, rows, outputs):
    return rng.dirichlet(np.ones(outputs), rows) if loss == "cross_entropy" else rng.random((rows, outputs))


def check_gradients(layers, loss):
    rng = np.random.default_rng(0)
    X, y = 2 * rng.standard_normal((13, 3)), targets_for(loss, rng, 13, layers[-1].units)
    weights = random_weights(rng, 3, layers)

    def measure(weights):
        return fit(X, y, layers, loss=loss, epochs=0, initial_weights=weights, dtype="float64").gradients(X, y)

    value, slopes = measure(weights)
    expected_value, expected_slopes = reference.gradients(layers, weights, X, y, loss)
    assert value == pytest.approx(expected_value, rel=1e-13)
    assert_close(slopes, expected_slopes, 1e-13)
    for _ in range(3):
        direction = random_weights(rng, 3, layers)
        ahead, behind = (
            measure([(W + h * dW, b + h * db) for (W, b), (dW, db) in zip(weights, direction, strict=True)])[0]
            for h in (1e-6, -1e-6)
        )
        assert (ahead - behind) / 2e-6 == pytest.approx(flat(slopes) @ flat(direction), rel=1e-6)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradients_through_each_activation(name):
    check_gradients([bj.Dense(7, name), bj.Dense(2, name)], "squared")


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_of_each_loss(loss):
    check_gradients([bj.Dense(7, "tanh"), bj.Dense(5)], loss)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_hold_in_float32_far_from_zero(name):
    z = np.float32([-1e30, -1e4, -90, -20, -5, -0.3, -1e-6, 0, 1e-6, 0.3, 5, 20, 90, 1e4, 1e30])[:, None]
    model = fit(z, z, [bj.Dense(1, name)], loss="squared", epochs=0, initial_weights=[([[1]], [0])])
    expected = reference.ACTIVATIONS[name][0](z[:, 0].astype(float))
    np.testing.assert_allclose(model.predict(z), expected, rtol=3e-6, atol=1e-35, equal_nan=False)


@pytest.mark.parametrize(("loss", "units"), [("cross_entropy", 2), ("binary_cross_entropy", 1)])
def test_huge_scores_keep_losses_and_probabilities_exact(loss, units):
    X, y = np.float32([[1e6], [-1e6], [1e6], [30]]), [1, 0, 0, 1]
    weights = [(np.float32([[0, 1]])[:, -units:], np.zeros(units))]
    model = fit(X, y, [bj.Dense(units)], loss=loss, epochs=0, initial_weights=weights)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.isfinite(np.log(probabilities)).all()
    assert probabilities[3, 0] == pytest.approx(np.exp(-30), rel=1e-5)
    assert model.gradients(X, y)[0] == pytest.approx(1e6 / 4)


@pytest.mark.parametrize("batch_size", [1, 13, "full"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_each_optimizer_follows_the_oracle(optimizer, batch_size):
    (X, y), layers = blobs(40), [bj.Dense(7, "tanh"), bj.Dense(3)]
    weights = random_weights(np.random.default_rng(0), 5, layers)
    options = {"optimizer": optimizer, "batch_size": batch_size, "shuffle": False, "dtype": "float64"}
    model = fit(X, y, layers, initial_weights=weights, **options)
    size = 40 if batch_size == "full" else batch_size
    expected, losses = reference.train(
        layers, weights, X, np.eye(3)[y], "cross_entropy", optimizer, [np.arange(40)] * 3, size
    )
    assert_close(model.weights, expected, 1e-10)
    assert_close(model.history["loss"], losses, 1e-10)
