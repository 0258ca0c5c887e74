"""Data as users hold it, through every way in."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_wine

import backjit as bj
from backjit.cpu import machine
from backjit.sklearn import MLPClassifier, MLPRegressor, NetClassifier, NetRegressor, Perceptron
from tests.helpers import assert_close, blobs, fit, python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = blobs(120)
SMALL = {"hidden": 16, "ensemble": 1, "epochs": 30}
CLASSIFIERS = {
    "train": lambda X, y, sample_weight=None: fit(
        X, y, scaling="standard", validation=0.2, epochs=30, optimizer=bj.Adam(0.02), sample_weight=sample_weight
    ),
    "train_perceptron": lambda X, y, **more: bj.train_perceptron(X, y, validation=0.2, epochs=20, **more),
    "train_mlp": lambda X, y, **more: bj.train_mlp(X, y, task="classification", **SMALL, **more),
    "Perceptron": lambda *data, **more: Perceptron(early_stopping=True, validation_fraction=0.2).fit(*data, **more),
    "MLPClassifier": lambda *data, **more: MLPClassifier(
        early_stopping=True, validation_fraction=0.2, learning_rate_init=0.02, random_state=0
    ).fit(*data, **more),
    "NetClassifier": lambda *data, **more: NetClassifier(**SMALL).fit(*data, **more),
}
REGRESSORS = {
    "train_mlp": lambda X, y, **more: bj.train_mlp(X, y, task="regression", **SMALL, **more),
    "MLPRegressor": lambda X, y, **more: MLPRegressor(random_state=0, **more).fit(X, y),
    "NetRegressor": lambda X, y, **more: NetRegressor(**SMALL, **more).fit(X, y),
}
each_classifier = pytest.mark.parametrize("train", CLASSIFIERS.values(), ids=CLASSIFIERS)
each_regressor = pytest.mark.parametrize("train", REGRESSORS.values(), ids=REGRESSORS)


def scores(model, rows):
    return (getattr(model, "decision_function", None) or model.predict_proba)(rows)


@each_classifier
def test_labels_come_back_in_their_type(train):
    names = np.array(["a", "b", "c"])[Y]
    for y in (
        Y.astype(np.int32),
        Y.astype(np.uint8),
        names,
        pd.Series(names, dtype="category"),
        np.array([3, 7, 1000])[Y],
    ):
        found = train(X, y).predict(X)
        assert found.dtype == np.asarray(y).dtype
        assert (found == y).mean() > 0.9


@each_classifier
def test_layouts_change_nothing_and_the_callers_array_is_not_written(train, tmp_path):
    rows = X.astype(float)
    np.save(tmp_path / "rows.npy", rows)
    expected = scores(train(rows, Y), rows)
    for held in (
        np.asfortranarray(rows),
        rows.repeat(2, axis=1)[:, ::2],
        np.load(tmp_path / "rows.npy", "r"),
        rows.tolist(),
    ):
        assert_close(scores(train(held, Y), held), expected, 1e-12)
    np.testing.assert_array_equal(rows, X)


@pytest.mark.parametrize("kind", [Perceptron, MLPClassifier])
def test_sparse_rows_give_an_estimator_the_model_of_their_dense_copy(kind):
    rows, options = X.astype(float) * (X > 0) * (Y != 2)[:, None], {"scaling": None, "max_iter": 5, "random_state": 0}
    halves = sparse.coo_array(rows / 2)
    twice = sparse.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2).astype(np.int64)), rows.shape)
    for held in (sparse.csr_matrix(rows), sparse.csc_array(rows), twice):
        assert_close(scores(kind(**options).fit(held, Y), held), scores(kind(**options).fit(rows, Y), rows), 1e-9)


@each_classifier
def test_raw_columns_do_as_well_as_standard_ones(train):
    rows, y = load_wine(return_X_y=True)
    rows = np.c_[rows, 1.7e9 + 100 * y + np.arange(178) % 50, np.full(178, 3.3)]
    standard = (rows - rows.mean(axis=0)) / np.r_[rows.std(axis=0)[:-1], 1]
    assert train(rows, y).score(rows, y) >= train(standard, y).score(standard, y) - 0.012


@each_regressor
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_a_column_of_large_targets_is_a_list_of_small_ones(train):
    y = X[:, 0].astype(float) ** 2
    assert_close(train(X, 1000 * y[:, None]).predict(X), 1000 * train(X, y).predict(X), 1e-2)


@each_regressor
def test_bad_targets_are_named(train):
    with pytest.raises(ValueError, match=r"y at row 2.* is infinite"):
        train(X, np.r_[1, 2, np.inf, X[3:, 0]])
    with pytest.raises(ValueError, match=r"y at row 1.*counts"):
        train(X, np.r_[1, -2, Y[2:]], loss="poisson")


@each_classifier
def test_bad_input_is_named(train):
    spoiled = X.copy()
    spoiled[7, 2] = np.inf
    cases = [
        ((spoiled, Y), {}, "X at row 7, column 2 is infinite"),
        ((X, Y[:100]), {}, "120.*100"),
        ((X[:0], Y[:0]), {}, "0 (rows|sample)"),
        ((X, 0 * Y), {}, "one class"),
        ((X, X[:, 0]), {}, "continuous"),
        ((X, Y), {"sample_weight": Y - 1}, "sample_weight at row 0.*negative"),
        ((X, Y), {"sample_weight": 0 * Y}, "zero"),
        ((X, Y), {"sample_weight": np.where(Y == 1, np.nan, 1)}, "sample_weight at row 1 is NaN"),
    ]
    for data, options, words in cases:
        with pytest.raises(ValueError, match=words):
            train(*data, **options)
    with pytest.raises(ValueError, match=r"4 .*5"):
        train(X, Y).predict(X[:, :4])


@each_classifier
def test_a_frames_columns_are_matched_or_refused_and_raise_no_warning(train):
    frame = pd.DataFrame(X, columns=list("abcde"))
    if hasattr(model := train(frame, Y), "feature_names_in_"):
        with pytest.raises(ValueError, match="same order"):
            model.predict(frame[list("edcba")])
    else:
        np.testing.assert_array_equal(model.predict(frame[list("edcba")]), model.predict(frame))


@pytest.mark.parametrize("name", ["train", "train_mlp", "MLPClassifier"])
def test_huge_scores_give_probabilities_with_logarithms(name):
    for y in (Y, Y > 0)[: 1 if name == "train" else 2]:
        probabilities = CLASSIFIERS[name](sparse.csr_array(X), y).predict_proba(sparse.csr_array(X * 1e20))
        assert np.isfinite(np.log(probabilities)).all()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, 1e-6)


def test_sizes_past_a_limit_are_refused_at_once():
    for call in (MLPClassifier((10**7, 10**7)).fit, NetClassifier(hidden=(10**7, 10**7)).fit):
        with pytest.raises(ValueError, match=r"[\d,]{15} bytes"):
            call(X, Y)
    with pytest.raises(ValueError, match="at most 16,777,216 values"):
        fit(
            np.broadcast_to(np.uint8(0), (3, 2**24 + 1)),
            [0, 1, 2],
            [bj.MaxPool1D(2**24 + 1), bj.Flatten(), bj.Dense(3)],
        )
    with pytest.raises(ValueError, match="too large to scale"):
        bj.train_mlp(X * np.float64(1e200), Y)


def test_an_array_of_more_than_two_to_the_31_elements():
    """Its pages are never written but for the last, so it takes no memory."""
    rows, tail = np.zeros((2**19 + 120, 2**12), np.uint8), np.arange(2**19, 2**19 + 120)
    rows[tail, -5:] = np.abs(X) * 9
    y = np.r_[np.zeros(2**19, int), Y]
    model = fit(rows, y, [bj.Dense(3)], rows=tail)
    np.testing.assert_array_equal(model.weights[0][0], fit(rows[tail], Y, [bj.Dense(3)]).weights[0][0])
    np.testing.assert_array_equal(model.decision_function(rows)[tail], model.decision_function(rows[tail]))


def test_after_precompile_the_usual_calls_compile_nothing():
    code = """
        from backjit.cpu import jit
        from tests.helpers import *
        bj.precompile()
        jit.CFunc = None  # it makes each kernel that this process has not met
        X, y = blobs(3000, 200)
        layers = [bj.Dense(200, "relu"), bj.Dense(200, "relu"), bj.Dense(3)]
        for model in (fit(X, y, layers, batch_size=128), bj.train_perceptron(X, y), bj.train_mlp(X, y, epochs=1)):
            model.predict(X)
        bj.show_config()
    """
    facts = dict(line.split(": ", 1) for line in python(code).stdout.splitlines())
    assert facts["vectors"].startswith(machine.UNIT.name)
    assert {"backjit", "numba", "threads", "cache", "GPUs"} <= facts.keys()
