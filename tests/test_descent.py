"""Schedules, L-BFGS, and the losses that regress."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor

import backjit as bj
from backjit import schedules
from tests.helpers import assert_close, blobs, fit

X, Y = blobs(120, 3)
X = X.astype(float) / 3


def rates_of(rate, epochs=5, **options):
    """Under the absolute loss, far from the target, each step moves the bias by its rate. An epoch has two steps."""
    biases = [0.0]
    model = fit(
        np.zeros((2, 1)),
        [1e3, 1e3],
        [bj.Dense(1)],
        loss="absolute",
        optimizer=bj.SGD(rate),
        batch_size=1,
        epochs=epochs,
        dtype="float64",
        callback=lambda model: biases.append(model.weights[0][1][0]),
        **options,
    )
    return np.diff(biases), model


STEPS = np.arange(10)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (schedules.step(1, every=2, factor=0.5), 0.5 ** (STEPS // 4)),
        (schedules.exponential(1, 0.25), 0.5**STEPS),
        (schedules.inverse_time(1, decay=2, power=2), 1 / (1 + STEPS) ** 2),
        (schedules.inverse_steps(2, scale=4, power=2), 32 / (4 + STEPS) ** 2),
        (schedules.cosine(2), 1 + np.cos(np.pi * STEPS / 10)),
        (schedules.cosine(2, warmup=0.2), [1, 2, *(1 + np.cos(np.pi * np.arange(8) / 8))]),
        (schedules.cosine(3, final=1, steps=4), 2 + np.cos(np.pi * np.minimum(STEPS / 4, 1))),
        (
            schedules.one_cycle(25, rise=0.2),
            [1, 13, *(1e-4 + (25 - 1e-4) * (1 + np.cos(np.pi * np.arange(8) / 8)) / 2)],
        ),
        (lambda step: 1 + step, 1 + STEPS),
    ],
)
def test_each_schedule(rate, expected):
    assert_close(rates_of(rate)[0], np.reshape(expected, (5, 2)).sum(axis=1), 1e-12)


def test_a_schedule_goes_on_after_pickling():
    model = pickle.loads(pickle.dumps(rates_of(lambda step: 1 + step)[1]))
    assert model.update([[0]], [1e3]).weights[0][1][0] == 55 + 11


def test_a_plateau_cuts_the_rate():
    rates, _ = rates_of(schedules.on_plateau(1, factor=0.5, patience=2), epochs=7, validation=([[0]], [-1e3]))
    np.testing.assert_allclose(rates / 2, [1, 1, 1, 0.5, 0.5, 0.25, 0.25])
    np.testing.assert_allclose(rates_of(schedules.on_plateau(1, patience=1))[0], 2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: rates_of(schedules.cosine(1), epochs=0), "give it steps="),
        (lambda: rates_of(lambda step: 3 - step), "the rate at step 4 must be at least 0"),
        (lambda: schedules.cosine(1, warmup=5), "warmup must be at least 0 and below 1"),
        (lambda: schedules.step(1, every=0), "every must be above 0"),
        (lambda: bj.RMSprop(alpha=1), "alpha must be"),
        (
            lambda: fit(X, -Y, [bj.Dense(1)], loss="poisson"),
            "y at row 1, column 0 is -1.0, but loss='poisson' needs counts",
        ),
        (lambda: bj.Quantile(1), "q must be above 0 and below 1"),
        (lambda: fit(X, Y, optimizer=bj.LBFGS()).update(X, Y), "LBFGS needs all the rows"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def solve(y, units, **options):
    return fit(X, y, [bj.Dense(units)], optimizer=bj.LBFGS(tolerance=1e-9), epochs=500, dtype="float64", **options)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_lbfgs_finds_logistic_regressions_optimum():
    model, expected = solve(Y, 3, l2=0.05), LogisticRegression(C=1 / (0.05 * 120), tol=1e-10).fit(X, Y)
    assert model.converged
    assert (np.diff(model.history["loss"][:-1]) < 0).all()  # the last iteration may find nothing lower
    assert_close(model.predict_proba(X), expected.predict_proba(X), 1e-4)


def test_lbfgs_counts_iterations_as_epochs_and_keeps_the_best():
    short = fit(X, Y, optimizer=bj.LBFGS(), epochs=4)
    assert (len(short.history["loss"]), short.converged) == (4, False)
    held = X, np.where(np.arange(120) % 4, Y, (Y + 1) % 3)
    model = fit(X, Y, optimizer=bj.LBFGS(), epochs=99, validation=held, patience=3)
    assert model.gradients(*held)[0] == pytest.approx(min(model.history["validation_loss"]))


def test_poisson_predicts_means():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    model, expected = solve(counts, 1, loss="poisson"), PoissonRegressor(alpha=0, tol=1e-10).fit(X, counts)
    assert_close(model.predict(X), expected.predict(X), 1e-4)
    assert_close(np.exp(model.decision_function(X)), model.predict(X), 1e-12)


def test_a_quantile_is_found():
    y = X[:, 0] + np.random.default_rng(0).standard_normal(120)
    assert_close(
        solve(y, 1, loss=bj.Quantile(0.8)).predict(X),
        QuantileRegressor(quantile=0.8, alpha=0).fit(X, y).predict(X),
        0.02,
    )


@pytest.mark.parametrize(("y", "units"), [(Y, 3), (Y == 2, 1)])
def test_the_hinge_classifies(y, units):
    X = blobs(120, 8)[0]
    model = fit(X, y, [bj.Dense(9, "relu"), bj.Dense(units)], loss="hinge", optimizer=bj.Adam(0.05), epochs=30)
    assert (model.predict(X) == y).mean() > 0.9
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(X)


@pytest.mark.parametrize("loss", ["absolute", "huber", bj.Quantile(0.3)], ids=str)
def test_divergence_is_judged_by_the_models_own_loss(loss):
    with pytest.raises(bj.DivergenceError):
        fit(X, 6e6 + X[:, 0], [bj.Dense(16, "relu"), bj.Dense(1)], loss=loss, optimizer=bj.Adam(1e6), epochs=2)


def test_a_strong_penalty_is_not_divergence():
    losses = fit(X, Y, [bj.Dense(256, "relu"), bj.Dense(256, "relu"), bj.Dense(3)], l1=10).history["loss"]
    assert losses[0] > 1e4 * np.log(3)
    assert losses[-1] < losses[0]


def test_lbfgs_steps_back_from_an_overflow():
    rows, y = load_wine(return_X_y=True)
    options = {"loss": "poisson", "optimizer": bj.LBFGS(), "initial_weights": [(np.zeros((13, 1)), [0])]}
    assert fit(rows, y + 3, [bj.Dense(1)], epochs=1000, dtype="float64", **options).history["loss"][-1] < 0.02


def test_a_users_schedule_is_asked_only_for_steps_that_are_taken():
    model = rates_of(lambda step: 12 - step)[1]
    for _ in range(3):
        model.update([[0]], [1e3])
    with pytest.raises(ValueError, match="the rate at step 13"):
        model.update([[0]], [1e3])
    assert model.weights[0][1][0] == 78


def test_an_update_that_the_schedule_would_make_useless_is_refused():
    model = rates_of(schedules.cosine(1, steps=13))[1]
    for _ in range(3):
        model.update([[0]], [1e3])
    with pytest.raises(ValueError, match="rate to 0 after step 13"):
        model.update([[0]], [1e3])
    with pytest.raises(ValueError, match="an epoch has no length"):
        fit(X[:1], Y[:1], epochs=0, classes=range(3), optimizer=bj.Adam(schedules.step(0.01)))
