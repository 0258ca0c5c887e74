"""What `train_perceptron` promises."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, load_wine

import backjit as bj
from tests.helpers import assert_close, assert_same_bits, blobs, peak_bytes, table

GATE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def separable(seed, rows, width, gap):
    """Rows at least `gap` from a plane, and that plane's unit normal with its bias last."""
    rng = np.random.default_rng(seed)
    X, normal = rng.uniform(-1, 1, (rows, width)), np.append(rng.standard_normal(width), 0.1)
    normal /= np.linalg.norm(normal)
    z = X @ normal[:-1] + normal[-1]
    return X[np.abs(z) >= gap], z[np.abs(z) >= gap] > 0


def noisy():
    X, y = separable(0, 600, 4, 0)
    return X, y ^ (np.arange(600) % 7 == 0)


def test_the_classic_rule_is_the_five_line_loop():
    X, y = np.random.default_rng(0).integers(-9, 10, (60, 4)), np.arange(60) % 2
    w, b = np.zeros(4), 0.0
    for _ in range(5):
        for row, label in zip(X, y, strict=True):
            error = label - (row @ w + b >= 0)
            w, b = w + 0.5 * error * row, b + 0.5 * error
    model = bj.train_perceptron(X, y, rule="classic", learning_rate=0.5, epochs=5, shuffle=False, scaling=None)
    np.testing.assert_array_equal(table(model)[:, 0], [*w, b])
    assert [array.dtype for array in model.weights[0]] == [np.float64, np.float64]


@given(st.integers(0, 10_000), st.integers(1, 20), st.sampled_from([0.02, 0.1, 0.3]))
def test_mistakes_stay_within_novikoffs_bound(seed, width, gap):
    X, y = separable(seed, 300, width, gap)
    model = bj.train_perceptron(X, y, rule="classic", scaling=None, classes=[False, True], seed=seed)
    assert model.converged
    assert model.history["mistakes"][-1] == 0
    assert sum(model.history["mistakes"]) <= ((X**2).sum(axis=1).max() + 1) / gap**2


@pytest.mark.parametrize("classes", [2, 4])
def test_the_delta_rule_approaches_least_squares(classes):
    X, y = blobs(400, 3, classes)
    targets = 2 * np.eye(classes)[y][:, 1 if classes == 2 else 0 :] - 1
    best = np.linalg.lstsq(np.column_stack([X, np.ones(400)]), targets)[0]
    assert_close(table(bj.train_perceptron(X, y, rule="delta")), best, 0.15)
    model = bj.train_perceptron(X, y, rule="delta", learning_rate=2e-4, epochs=3000)
    assert_close(table(model), best, 0.005)
    assert model.history["loss"][-1] == pytest.approx(((X @ best[:-1] + best[-1] - targets) ** 2).sum() / 800, rel=0.01)


@pytest.mark.parametrize("y", [[0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 1, 0]])
def test_gates_are_learned_and_the_weights_act_on_raw_inputs(y):
    model = bj.train_perceptron(GATE, y)
    ((W, b),) = model.weights
    assert model.converged
    assert model.predict(GATE).tolist() == ((GATE @ W + b)[:, 0] >= 0).tolist() == y


def test_a_narrow_margin_is_found_however_long_it_takes():
    X, y = separable(0, 3000, 10, 0.002)
    model = bj.train_perceptron(X, y)
    assert model.converged
    assert model.score(X, y) == 1
    assert len(model.history["mistakes"]) > 30


def test_what_cannot_be_separated_ends_with_the_average():
    assert not bj.train_perceptron(GATE, [0, 1, 1, 0]).converged
    X, y = noisy()
    model = bj.train_perceptron(X, y, epochs=100)
    assert not model.converged
    assert_same_bits(model, bj.train_perceptron(X, y, rule="averaged", epochs=100))
    assert model.score(X, y) > 0.82


def test_the_pocket_keeps_the_best_epoch():
    X, y = noisy()
    scores = []
    bj.train_perceptron(X, y, rule="classic", epochs=40, callback=lambda model: scores.append(model.score(X, y)))
    assert bj.train_perceptron(X, y, rule="pocket", epochs=40).score(X, y) == max(scores) > scores[-1]


def test_the_rate_matters_only_from_a_random_start():
    X, y = noisy()

    def direction(init, rate):
        return table(bj.train_perceptron(X, y, rule="classic", epochs=2, init=init, learning_rate=rate)) / rate

    np.testing.assert_array_equal(direction("zeros", 1), direction("zeros", 0.125))
    assert not np.allclose(direction("random", 1), direction("random", 0.125))


def test_initial_weights_act_on_raw_inputs():
    X, y = load_wine(return_X_y=True)
    trained = bj.train_perceptron(X, y)
    again = bj.train_perceptron(X[::2], y[::2], initial_weights=trained.weights)
    assert again.history == {"mistakes": [0]}
    assert_close(again.weights, trained.weights, 1e-5)


@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_raw_columns_do_as_well_as_standard_ones(scaling):
    X, y = load_wine(return_X_y=True)
    clean = (X - X.mean(axis=0)) / X.std(axis=0)
    raw = np.column_stack([clean[:, 0] * 100 + 1.7e9, X[:, 1:], np.full(len(X), 0.1)])
    model = bj.train_perceptron(raw, y, scaling=scaling)
    assert model.converged
    assert_close(
        model.decision_function(raw), bj.train_perceptron(clean, y, scaling=scaling).decision_function(clean), 1e-4
    )
    assert_close(raw @ model.weights[0][0] + model.weights[0][1], model.decision_function(raw), 1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_very_strong_penalty_shrinks_weights_to_zero_and_flips_none(form):
    X, y = np.array([[1.0], [-1.0]] * 5), [1, 0] * 5
    for l2 in (0.5, 1, 1.5, 1e9):
        weight = bj.train_perceptron(form(X), y, rule="classic", l2=l2, epochs=3, margin=9).weights[0][0].item()
        assert weight > 0 if l2 < 1 else weight == 0


def test_joint_neurons_separate_what_one_against_the_rest_cannot():
    X, y = np.arange(9.0)[:, None], np.repeat(["low", "middle", "high"], 3)
    assert bj.train_perceptron(X, y, multiclass="joint").converged
    assert bj.train_perceptron(X, y, epochs=500).history["mistakes"][-1] > 0


def test_it_learns_real_digits():
    X, y = load_digits(return_X_y=True)
    assert bj.train_perceptron(X[::2], y[::2], epochs=20).score(X[1::2], y[1::2]) > 0.92


def test_class_weights_move_the_boundary():
    X, y = noisy()
    plain, keen = (bj.train_perceptron(X, y, epochs=50, class_weight=weights) for weights in (None, {True: 10}))
    assert keen.predict(X).mean() > plain.predict(X).mean() + 0.1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_huge_rates(form):
    X, y = noisy()
    with pytest.raises(bj.DivergenceError, match=r"in epoch 1:.*rate below 1e\+06"):
        bj.train_perceptron(form(X), y, rule="delta", learning_rate=1e6)
    with pytest.raises(bj.DivergenceError, match="weights overflowed float32"):
        bj.train_perceptron(form(X), y, learning_rate=3e38, epochs=3)
    assert bj.train_perceptron(form(X), y, learning_rate=1e6, epochs=30).score(form(X), y) > 0.8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rule": "hebb"}, "rule must be one of"),
        ({"multiclass": "ovo"}, "multiclass must be one of"),
        ({"init": "ones"}, "init must be one of"),
        ({"scaling": "minmax"}, "scaling must be one of"),
        ({"learning_rate": 0}, "learning_rate must be above 0"),
        ({"margin": -1}, "margin must be at least 0"),
        ({"l1": -1}, "l1 must be at least 0"),
        ({"rule": "delta", "margin": 1}, "takes no margin"),
        ({"y": [1, 1, 1, 1]}, "only one class"),
        ({"y": [0.5, 1, 1, 0]}, "not continuous"),
        ({"y": np.eye(4)}, "one label for each row"),
        ({"X": [[0, 0], [0, 1], [1, np.nan], [1, 1]]}, "X at row 2, column 1 is NaN"),
        ({"X": [[0, 0], [0, 1], [np.inf, 0], [1, 1]], "scaling": None}, "X at row 2, column 0 is infinite"),
        ({"X": sparse.csr_array((4, 10**12))}, r"would take [\d,]+ bytes"),
        ({"initial_weights": [(np.ones(2), 0 * np.ones(1))]}, r"needs \(\(2, 1\), \(1,\)\)"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        bj.train_perceptron(**{"X": GATE, "y": [0, 0, 0, 1]} | options)


def test_what_a_perceptron_does_not_have():
    model = bj.train_perceptron(GATE, [0, 0, 0, 1])
    with pytest.raises(ValueError, match="has no probabilities"):
        model.predict_proba(GATE)
    with pytest.raises(TypeError, match="has no gradients"):
        model.gradients(GATE, [0, 0, 0, 1])
    assert "1 neuron on 2 inputs" in model.summary()


@pytest.mark.unguarded
def test_sparse_memory_follows_the_weights_and_the_non_zeros():
    def peak(rows, width):
        X = sparse.random_array((rows, width), density=10 / width, format="csr", dtype=np.float32, rng=0)
        return peak_bytes(lambda: bj.train_perceptron(X, np.arange(rows) % 2, epochs=2, l2=1e-4))

    base = peak(2000, 100_000)
    assert (peak(2000, 1_000_000) - base) / 900_000 < 64
    assert (peak(20_000, 100_000) - base) / 180_000 < 40


@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_a_column_that_is_constant_but_for_rounding_is_not_blown_up(scaling):
    shares = np.random.default_rng(0).dirichlet(np.ones(5), 500)
    model = bj.train_perceptron(np.column_stack([shares, shares.sum(axis=1)]), shares[:, 0] > 0.2, scaling=scaling)
    assert abs(table(model)[5, 0]) < 1e-6


@pytest.mark.parametrize("wrong_row", [None, 0, 1, 4999])
def test_converged_sees_one_mistake_among_many_rows(wrong_row):
    X = np.tile([[-1.0], [1.0]], (2500, 1))
    y = X[:, 0] > 0
    if wrong_row is not None:
        y[wrong_row] ^= True
    model = bj.train_perceptron(X, y, learning_rate=1e-3, epochs=1, initial_weights=[([[1.0]], [0.0])])
    assert (model.predict(X) != y).sum() == (wrong_row is not None)
    assert model.converged == (wrong_row is None)
