"""The twins compute what scikit-learn does, but for the listed differences."""

import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.special import softmax
from sklearn import linear_model, neural_network
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError

import backjit as bj
from backjit.sklearn import MLPClassifier, MLPRegressor, Perceptron
from tests.helpers import assert_close, blobs, flat

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = blobs(103)
X = X.astype(float) + np.random.default_rng(0).standard_normal(X.shape) * 2
WEIGHTS = np.random.default_rng(1).uniform(0.5, 3, len(Y))
TARGETS = {
    "classes": Y,
    "two": np.array(["no", "yes"])[Y % 2],
    "labels": (X[:, :3] > 0).astype(int),
    "number": X[:, 0] * X[:, 1] / 10,
    "numbers": np.sin(X[:, :2]),
}


def pair(target, **options):
    name = "MLPRegressor" if target.startswith("number") else "MLPClassifier"
    options = {
        "hidden_layer_sizes": (7, 5),
        "max_iter": 25,
        "batch_size": 20,
        "alpha": 0.1,
        "random_state": 3,
    } | options
    ours = {"MLPRegressor": MLPRegressor, "MLPClassifier": MLPClassifier}[name]
    return ours(shuffle=False, scaling=None, **options), getattr(neural_network, name)(shuffle=False, **options)


def assert_twins(ours, theirs):
    assert_close(flat([ours.coefs_, ours.intercepts_]), flat([theirs.coefs_, theirs.intercepts_]), 1e-6)
    for name in ("loss_curve_", "loss_", "n_iter_", "t_", "validation_scores_", "best_loss_", "best_validation_score_"):
        if getattr(theirs, name, None) is not None:
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, err_msg=name)
    for method in ("predict_proba",) if hasattr(theirs, "predict_proba") else ("predict",):
        assert_close(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-6)
    assert ours.predict(X).dtype == theirs.predict(X).dtype


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 1e-3},
        {"tol": 0.01, "n_iter_no_change": 2, "learning_rate_init": 0.02, "max_iter": 200},
        {"early_stopping": True, "n_iter_no_change": 3, "learning_rate_init": 0.02},
        {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.02, "activation": "tanh"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.05, "max_iter": 200, "nesterovs_momentum": False},
        {"solver": "lbfgs", "activation": "logistic"},
    ],
    ids=str,
)
def test_fit_matches(target, options):
    if target == "two" and options.get("early_stopping") and sklearn.__version__.startswith("1.7."):
        pytest.skip("scikit-learn's own early stopping fails on text labels there")
    assert_twins(*(estimator.fit(X, TARGETS[target]) for estimator in pair(target, **options)))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_weights_on_a_full_batch_match(solver):
    estimators = pair("classes", solver=solver, batch_size="auto")
    assert_twins(*(estimator.fit(sparse.csc_array(X), Y, sample_weight=WEIGHTS) for estimator in estimators))


def test_poisson_and_warm_starts_match():
    estimators = pair("number", loss="poisson", warm_start=True, n_iter_no_change=np.inf)
    ours, theirs = (estimator.fit(X, Y).fit(X, 2 * Y) for estimator in estimators)
    theirs.best_loss_ = min(theirs.loss_curve_[25:])  # our stopping counters start afresh
    assert_twins(ours, theirs)


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.1}])
def test_partial_fit_matches(options):
    estimators = pair("classes", **options)
    for estimator in estimators:
        for rows in np.array_split(np.arange(103), 4):
            estimator.set_params(alpha=rows[0] / 100).partial_fit(X[rows], Y[rows], None, [0, 1, 2])
    assert_twins(*estimators)


@pytest.mark.parametrize("target", ["classes", "two"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": "l2", "alpha": 0.01, "eta0": 0.3},
        {"penalty": "l1", "alpha": 0.02},
        {"penalty": "elasticnet", "alpha": 0.05},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
    ],
    ids=str,
)
def test_the_perceptron_matches(target, options):
    y, options = TARGETS[target], options | {"shuffle": False, "tol": None, "max_iter": 7}
    ours, theirs = Perceptron(scaling=None, **options), linear_model.Perceptron(**options)
    for estimator in (ours, theirs):
        estimator.fit(X[:80], y[:80], sample_weight=WEIGHTS[:80])
        if "class_weight" not in options:
            estimator.set_params(eta0=2).partial_fit(X[80:], y[80:], None, WEIGHTS[80:])
    assert_close(np.c_[ours.coef_, ours.intercept_], np.c_[theirs.coef_, theirs.intercept_], 1e-9)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
def test_cumulative_l1_on_sparse_rows_is_scikit_learns_on_their_dense_copy(penalty):
    rows, options = (
        X * (np.abs(X) > 6),
        {"penalty": penalty, "alpha": 0.3, "shuffle": False, "tol": None, "max_iter": 3},
    )
    ours = Perceptron(scaling=None, **options).fit(sparse.csr_array(rows), Y)
    theirs = linear_model.Perceptron(**options).fit(rows, Y)
    assert 0 < np.count_nonzero(theirs.coef_) < 15
    assert_close(np.c_[ours.coef_, ours.intercept_], np.c_[theirs.coef_, theirs.intercept_], 1e-9)


def test_a_perceptron_learns_at_zero_and_predicts_above_it():
    fitted = Perceptron(scaling=None, shuffle=False, tol=None, max_iter=1).fit([[1.0], [-1.0]], [1, 0])
    assert (fitted.coef_.item(), fitted.intercept_.item(), fitted.predict([[0.0]]).item()) == (2, 0, 0)


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_a_default_perceptron_goes_on_until_it_makes_no_mistake(scale):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((20_000, 10))
    rows = rows[np.abs(rows.sum(axis=1) - 1) > 0.1]
    assert Perceptron().fit(rows * scale, y := rows.sum(axis=1) > 1).score(rows * scale, y) == 1


def test_a_perceptron_that_cannot_separate_stops_with_good_weights():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 20_000)
    fitted = Perceptron().fit(rows := rng.standard_normal((20_000, 4)) + y[:, None], y)
    assert fitted.n_iter_ < 100
    assert fitted.score(rows, y) > 0.83  # the best line gets 0.841


def test_a_very_strong_penalty_leaves_zeros():
    assert not Perceptron(penalty="l2", alpha=1e3, tol=None, max_iter=2).fit(X, Y).coef_.any()


def test_scaling_is_folded_into_the_coefficients():
    rows, y = load_wine(return_X_y=True)
    classifier = MLPClassifier(random_state=0).fit(rows, y)
    regressor = MLPRegressor(random_state=0).fit(rows, 1000 * y + 5)
    assert min(classifier.score(rows, y), regressor.score(rows, 1000 * y + 5)) > 0.95
    for estimator, link in [(classifier, lambda z: softmax(z, axis=1)), (regressor, np.ravel)]:
        (first, second), (one, other) = estimator.coefs_, estimator.intercepts_
        found = getattr(estimator, "predict_proba", estimator.predict)(rows)
        assert_close(link(np.maximum(rows @ first + one, 0) @ second + other), found, 1e-9)
    for intercept in (True, False):
        line = Perceptron(fit_intercept=intercept).fit(rows, y)
        assert_close(rows @ line.coef_.T + line.intercept_, line.decision_function(rows), 1e-9)
        assert line.intercept_.any() == intercept


def test_a_far_column_and_a_constant_one_do_no_harm():
    far = np.c_[X * 100 + 1.7e9, np.ones(103)]
    near = np.c_[X, np.zeros(103)]
    fits = [MLPClassifier(random_state=0, max_iter=30).fit(rows, Y).predict_proba(rows) for rows in (far, near)]
    assert_close(*fits, 1e-6)


def test_edited_coefficients_are_used():
    estimator = MLPRegressor(random_state=0, max_iter=5).fit(X, Y)
    before = estimator.predict(X)
    estimator.intercepts_[-1] += 3
    assert_close(estimator.predict(X), before + 3, 1e-9)
    line = Perceptron().fit(X, Y)
    before = line.decision_function(X)
    line.coef_, line.intercept_ = -line.coef_, -line.intercept_
    assert_close(line.sparsify().decision_function(X), -before, 1e-9)
    with pytest.raises(NotFittedError):
        _ = Perceptron().coef_


def test_weights_count_one_row_at_a_time():
    fit = MLPRegressor(solver="sgd", batch_size=1, random_state=0, max_iter=30).fit
    assert fit(np.ones((20, 1)), [0, 1] * 10, [1, 9] * 10).predict([[1]]).item() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("kind", [Perceptron, MLPClassifier])
def test_a_fit_that_raises_changes_nothing_and_odd_targets_are_taken_or_named(kind):
    frame = pd.DataFrame(X, columns=list("abcde"))
    before = (estimator := kind(random_state=0).fit(frame, Y)).predict(frame)
    with pytest.raises(ValueError, match="y at row 1"):
        estimator.fit(frame[list("edc")], pd.Series(["a", None, *"ab" * 50, "a"]))
    np.testing.assert_array_equal(estimator.predict(frame), before)
    labels = pd.DataFrame({"a": X[:, 0] > 0, "b": 1 * (X[:, 1] > 0)})
    assert MLPClassifier(max_iter=2).fit(X, labels).predict(X).shape == (103, 2)


def test_new_class_weights_and_dropout_are_used():
    for y in (Y, Y % 2):
        pair = Perceptron(scaling=None, shuffle=False), linear_model.Perceptron(shuffle=False)
        for line in pair:
            line.partial_fit(X, y, np.unique(y)).set_params(class_weight={1: 50}).partial_fit(X, y)
        assert_close(pair[0].coef_, pair[1].coef_, 1e-9)
    started = MLPClassifier(random_state=0).partial_fit(X, Y, classes=[0, 1, 2])
    changes = [{}, {"class_weight": {1: 9}}, {"dropout": 0.5}]
    assert len({copy.deepcopy(started).set_params(**change).partial_fit(X, Y).loss_ for change in changes}) == 3


def test_a_new_rate_is_used():
    estimator = MLPRegressor(random_state=0).partial_fit(X, Y)
    before = estimator.predict(X)
    assert_close(estimator.set_params(learning_rate_init=1e-12).partial_fit(X, Y).predict(X), before, 1e-8)


def test_a_stream_that_starts_with_one_row_learns_large_targets():
    rng = np.random.default_rng(0)
    rows = rng.normal(500, 30, (1500, 3))
    y, estimator = rows @ [10, 20, -30] + 1e6, MLPRegressor(random_state=0)
    for part in np.split(np.arange(1500), range(1, 1500, 5)):
        estimator.partial_fit(rows[part], y[part])
    assert estimator.score(rows, y) > 0.97


@pytest.mark.parametrize("kind", [Perceptron, MLPClassifier])
def test_a_stored_estimator_keeps_learning_and_refuses_new_classes(kind, tmp_path):
    estimator = kind(random_state=0).partial_fit(X, Y, classes=[0, 1, 2])
    joblib.dump(estimator, tmp_path / "file")
    copies = [pickle.loads(pickle.dumps(estimator)), joblib.load(tmp_path / "file", "r"), copy.deepcopy(estimator)]
    expected = estimator.partial_fit(X.astype(np.float32), Y).predict(X)
    for other in copies:
        with pytest.raises(ValueError, match="classes not in"):
            other.partial_fit(X, Y + 1)
        np.testing.assert_array_equal(other.partial_fit(X.astype(np.float32), Y).predict(X), expected)


def test_a_class_with_one_row_stays_in_training():
    for seed in range(8):
        y = np.r_[3, Y[1:]] if seed % 2 else np.arange(103) == 0
        estimator = MLPClassifier(early_stopping=True, validation_fraction=0.8, max_iter=1, random_state=seed)
        assert estimator.fit(X, y).t_ >= 20
        assert len(estimator.classes_) == len(set(y))


def test_a_huge_rate_diverges_and_added_parameters_count():
    with pytest.raises(bj.DivergenceError, match=r"epoch \d+.*1e\+06"):
        MLPClassifier(learning_rate_init=1e6, random_state=0).fit(X, Y)
    assert set(MLPClassifier(class_weight={0: 0, 1: 0}, random_state=0).fit(X, Y).predict(X)) == {2}
    plain, dropped = (MLPClassifier(dropout=rate, random_state=0).fit(X, Y).loss_ for rate in (0, 0.8))
    assert dropped > plain
