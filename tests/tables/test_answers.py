"""Answers that can be trusted unattended: bounded, calibrated, and with a warning where the rows are strange."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

import backjit as bj
from backjit.data.sampling import order_by_content
from backjit.data.targets import TargetSpec
from backjit.tables.calibration import find_temperature
from backjit.tables.trees import find_splits
from backjit.utils.communicator import SINGLE_PROCESS


@pytest.mark.parametrize("seed", range(3))
def test_collinear_and_rare_columns_keep_answers_near_the_targets(seed):
    rng = np.random.default_rng(seed)
    base = rng.uniform(0, 1, (300, 1))
    rare = np.eye(300)[:, :20] * rng.uniform(1, 1000, 20)
    X = np.hstack([base + 1e-4 * rng.standard_normal((300, 8)), rare])
    y = np.exp(3 * base[:, 0] + rng.normal(0, 0.3, 300))
    corners = np.where(rng.random((500, 28)) < 0.5, X.min(axis=0), X.max(axis=0))
    answers = bj.train_mlp(X, y, ensemble=2).predict(corners)
    assert answers.min() >= 0
    assert answers.max() <= 1.25 * y.max()


def test_a_far_value_is_named_and_targets_that_were_never_negative_stay_so():
    X = pd.DataFrame({"age": np.linspace(20, 80, 200), "noise": np.sin(np.arange(200))})
    model = bj.train_mlp(X, 2.5 * X.age, ensemble=1)
    with pytest.warns(bj.InputWarning, match="-999 in column 'age'") as caught:
        assert model.predict(X[:1].assign(age=-999)) == 0
    assert caught[0].filename == __file__
    np.testing.assert_allclose(model.predict(X[:1].assign(age=120)), 300, rtol=0.02)


def test_mostly_unknown_categories_are_named():
    X = pd.DataFrame({"city": ["Oslo", "Lima"] * 30})
    model = bj.train_mlp(X, X.city == "Oslo", ensemble=1)
    with pytest.warns(bj.InputWarning, match="column 'city' that training lacked"):
        model.predict(X.assign(city=["OSL", "LIM"] * 30))


def test_the_temperature_has_the_least_log_loss():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 6, (4000, 1))
    labels = (rng.random(4000) < expit(scores[:, 0] / 3)).astype(np.int32)
    spec = TargetSpec("classification", "sigmoid", 1, np.array([0, 1]))
    best = minimize_scalar(lambda divisor: log_loss(labels, expit(scores / divisor)), bounds=(1, 9)).x
    assert find_temperature(spec, scores, labels, np.ones(4000), SINGLE_PROCESS) == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("classes", [2, 4])
def test_pure_noise_gives_about_the_base_rate(classes):
    rng = np.random.default_rng(classes)
    X, y = rng.standard_normal((1200, 300)), rng.integers(classes, size=1200)
    model = bj.train_mlp(X[:200], y[:200], ensemble=4)
    assert log_loss(y[200:], model.predict_proba(X[200:])) < 1.1 * np.log(classes)


@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
@pytest.mark.parametrize("rows", [10, 20, 29])
def test_a_few_rows_of_noise_are_trusted_less_than_without_validation(rows):
    X, y = np.random.default_rng(rows).standard_normal((1000, 50)), np.arange(1000) % 2
    models = bj.train_mlp(X[:rows], y[:rows]), bj.train_mlp(X[:rows], y[:rows], validation=None)
    calibrated, plain = (log_loss(y[rows:], model.predict_proba(X[rows:])) for model in models)
    assert calibrated < 0.75 * plain


def test_a_few_columns_are_found_among_many():
    X, y = make_friedman1(2500, 60, noise=1, random_state=3)
    assert bj.train_mlp(X[:2000], y[:2000], ensemble=2).score(X[2000:], y[2000:]) > 0.9


def test_far_more_columns_than_rows():
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((160, 3))
    X = hidden @ rng.standard_normal((3, 6000)) + rng.standard_normal((160, 6000))
    assert bj.train_mlp(X[:60], hidden[:60, 0], ensemble=1).score(X[60:], hidden[60:, 0]) > 0.9


def test_the_first_split_is_the_best_of_all():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 9, (501, 5)).astype(float)
    targets = np.c_[5 * (values[:, 3] > 5), values[:, 1] > 2] + rng.normal(0, 0.1, (501, 2))
    best, second, *_ = find_splits(values, targets - targets.mean(axis=0), rng.uniform(1, 2, 501))
    assert best[:3] == (3, 5, 6)
    assert second[:3] == (1, 2, 3)


def test_the_order_by_content_is_the_same_for_any_listing_and_dtype():
    rng = np.random.default_rng(0)
    rows = rng.integers(-3, 4, (5000, 3))
    shuffled = rng.permutation(rows).astype(np.float32)
    np.testing.assert_array_equal(rows[order_by_content([rows])], shuffled[order_by_content([shuffled])])


@pytest.mark.parametrize("robust_network", [False, True])
def test_no_statistic_depends_on_the_rows_order(robust_network):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40_000, 2)) + 1000 * (np.arange(40_000) % 2)[:, None]

    def scores(rows):
        y = rows[:, 0] > rows[:, 1]
        if robust_network:
            model = bj.train([bj.Dense(1)], rows, y, loss="binary_cross_entropy", scaling="robust", epochs=0, seed=0)
        else:
            model = bj.train_mlp(rows, y, epochs=0, ensemble=1)
        return model.decision_function(X[:50])

    np.testing.assert_allclose(scores(X), scores(rng.permutation(X)), atol=1e-5)


def test_uneven_class_numbers_are_asked_about():
    rng = np.random.default_rng(0)
    y = rng.zipf(1.3, 3000) % 80
    with pytest.raises(ValueError, match="could be labels or amounts"):
        bj.train_mlp(rng.standard_normal((3000, 2)), y)
