"""The perceptron's kernels against the oracle. `test_machines.py` runs this file again for other vector units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import backjit as bj
from backjit.cpu.kernels.shuffle import shuffled
from tests.helpers import assert_close, assert_same_bits, blobs, table
from tests.reference import perceptron as reference

sizes = st.sampled_from([1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 53])
class_counts = st.sampled_from([2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 35])
forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def integers(seed, rows, width, classes):
    """Small whole numbers, most of them zero. Sums of them are exact, so ties are real and frequent."""
    rng = np.random.default_rng(seed)
    rows += classes
    return rng.integers(-3, 4, (rows, width)) * (rng.random((rows, width)) < 0.4), rng.permutation(rows) % classes


@forms
@pytest.mark.parametrize("multiclass", ["ovr", "joint"])
@given(sizes, sizes, class_counts, st.sampled_from([0, 2]), st.integers(0, 99))
def test_the_classic_rule_is_exact_on_integers(form, multiclass, rows, width, classes, margin, seed):
    X, y = integers(seed, rows, width, classes)
    options = {"margin": margin, "multiclass": multiclass, "seed": seed}
    model = bj.train_perceptron(form(X), y, rule="classic", epochs=4, scaling=None, **options)
    expected, mistakes = reference.train(X, y, shuffled(len(X), seed, 0, 4), margin=margin, joint=multiclass == "joint")
    np.testing.assert_array_equal(table(model), expected)
    assert model.history == {"mistakes": mistakes}
    scores = X @ expected[:-1] + expected[-1]
    np.testing.assert_array_equal(model.decision_function(form(X)), scores.squeeze(1) if classes == 2 else scores)
    np.testing.assert_array_equal(model.predict(form(X)), scores[:, 0] >= 0 if classes == 2 else scores.argmax(1))


@forms
@pytest.mark.parametrize("rule", ["auto", "delta"])
@given(sizes, sizes, class_counts, st.sampled_from([(0, 0), (0.3, 0), (0, 2), (0.2, 1), (1e-7, 1e-9), (0, 1e3)]))
def test_averages_penalties_and_weights(form, rule, rows, width, classes, penalties):
    X, y = integers(0, rows, width, classes)
    rng = np.random.default_rng(0)
    X, weights = X * rng.random(X.shape), rng.random(len(X)) + 0.5
    options = {"rule": rule, "l1": penalties[0], "l2": penalties[1]}
    more = {"learning_rate": 0.01, "epochs": 3, "sample_weight": weights, "scaling": None, "dtype": "float64"}
    model = bj.train_perceptron(form(X), y, **options, **more)
    orders = shuffled(len(X), 0, 0, 3)
    expected, mistakes = reference.train(X, y, orders, rate=0.01, row_weights=weights / weights.mean(), **options)
    assert_close(table(model), expected, 1e-9)
    assert model.history["mistakes"] == mistakes


@forms
@pytest.mark.parametrize("options", [{"rule": "auto"}, {"rule": "delta"}, {"rule": "classic", "multiclass": "joint"}])
def test_threads_change_no_bit(form, options):
    X, y = blobs(5000, 12, 40)
    X = form(X * (X > 0))
    one, *others = (bj.train_perceptron(X, y, epochs=3, threads=threads, **options) for threads in (1, 2, None))
    for other in others:
        assert_same_bits(one, other)
