"""The kernels against the oracle, at awkward sizes. `test_machines.py` runs this file again for other vector units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import backjit as bj
from backjit.cpu.kernels.shuffle import shuffled
from tests.helpers import assert_close, assert_same_bits, blobs, fit, random_weights
from tests.reference import network as reference

TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
sizes = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 49, 53, 64, 65, 97])
both_dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


def problem(seed, rows, width, hidden, classes):
    """Sigmoids, since sigmoid(0) is not 0 and so shows any padding that leaks into a sum."""
    rng = np.random.default_rng(seed)
    layers = [*(bj.Dense(units, "sigmoid") for units in hidden), bj.Dense(classes)]
    X, y = rng.standard_normal((rows, width)).astype(np.float32), rng.integers(0, classes, rows)
    return layers, random_weights(rng, width, layers), X, y


@both_dtypes
@given(sizes, sizes, st.lists(sizes, max_size=3), sizes.filter(lambda n: n > 1), st.integers(0, 99))
def test_answers_and_gradients_match_the_oracle(dtype, rows, width, hidden, classes, seed):
    layers, weights, X, y = problem(seed, rows, width, hidden, classes)
    model = fit(X, y, layers, epochs=0, classes=range(classes), initial_weights=weights, dtype=dtype)
    values, _ = reference.forward(layers, weights, X)
    for layer in range(len(layers)):
        assert_close(model.transform(X, layer), values[layer + 1], TOLERANCE[dtype])
    assert_close(model.predict_proba(X), softmax(values[-1], axis=1), TOLERANCE[dtype])
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X).argmax(axis=1))
    expected = reference.gradients(layers, weights, X, np.eye(classes)[y], "cross_entropy")
    for found, wanted in zip(model.gradients(X, y), expected, strict=True):
        assert_close(found, wanted, TOLERANCE[dtype])


@both_dtypes
@given(sizes, sizes, st.lists(sizes, max_size=2), sizes.filter(lambda n: n > 1), sizes, st.integers(0, 99))
def test_steps_match_the_oracle(dtype, rows, width, hidden, classes, batch_size, seed):
    layers, weights, X, y = problem(seed, rows, width, hidden, classes)
    optimizer, orders = bj.SGD(0.02, momentum=0.5), shuffled(rows, seed, 0, 2)
    options = {"optimizer": optimizer, "batch_size": batch_size, "seed": seed, "dtype": dtype}
    model = fit(X, y, layers, epochs=2, classes=range(classes), initial_weights=weights, **options)
    expected, losses = reference.train(
        layers, weights, X, np.eye(classes)[y], "cross_entropy", optimizer, orders, batch_size
    )
    assert_close(model.weights, expected, TOLERANCE[dtype])
    assert_close(model.history["loss"], losses, TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("rows", "width", "hidden", "batch_size"), [(1301, 11, 19, 1301), (1301, 11, 19, 700), (70, 1111, 531, 33)]
)
def test_batches_and_layers_that_are_cut_into_blocks(rows, width, hidden, batch_size):
    layers, weights, X, y = problem(0, rows, width, [hidden], 5)
    optimizer, orders = bj.SGD(0.02, momentum=0.5), [np.arange(rows)] * 2
    options = {"optimizer": optimizer, "batch_size": batch_size, "shuffle": False, "dtype": "float64"}
    model = fit(X, y, layers, epochs=2, initial_weights=weights, **options)
    expected, losses = reference.train(layers, weights, X, np.eye(5)[y], "cross_entropy", optimizer, orders, batch_size)
    assert_close(model.weights, expected, 1e-12)
    assert_close(model.history["loss"], losses, 1e-12)
    assert_close(model.decision_function(X), reference.forward(layers, expected, X)[0][-1], 1e-11)


@pytest.mark.parametrize("outputs", [1, 2, 17])
def test_dense_targets_and_sigmoid_probabilities(outputs):
    layers, weights, X, _ = problem(1, 37, 6, [5], outputs)
    y = np.random.default_rng(0).integers(0, 2, (37, outputs))
    model = fit(X, y, layers, loss="binary_cross_entropy", epochs=0, initial_weights=weights)
    expected = reference.gradients(layers, weights, X, y, "binary_cross_entropy")
    assert_close(model.gradients(X, y)[1], expected[1], 2e-5)
    scores = reference.forward(layers, weights, X)[0][-1]
    assert_close(model.predict_proba(X), expit(np.hstack([-scores, scores]) if outputs == 1 else scores), 2e-6)


@pytest.mark.parametrize("batch_size", [1, 7, 64, 300, 700, "full"])
def test_threads_change_no_bit(batch_size):
    X, y = blobs(1500, 37, 5)
    layers = [bj.Dense(53, "sigmoid"), bj.Dense(29, "sigmoid"), bj.Dense(5)]
    one, *others = (fit(X, y, layers, batch_size=batch_size, threads=threads) for threads in (1, 2, 7, None))
    for other in others:
        assert_same_bits(one, other)
        assert one.predict_proba(X).tobytes() == other.predict_proba(X).tobytes()


def test_a_row_gets_the_same_answer_in_any_company():
    X, y = blobs(700)
    model = fit(X, y, [bj.Dense(9, "sigmoid"), bj.Dense(3)])
    together = model.predict_proba(X)
    for rows in (slice(5, 6), slice(3, 20), slice(101, 700)):
        np.testing.assert_array_equal(model.predict_proba(X[rows]), together[rows])
