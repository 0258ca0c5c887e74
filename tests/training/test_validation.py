import numpy as np
import pytest
from scipy import sparse

import backjit as bj
from tests.helpers import blobs, fit, flat

X, Y = blobs(120, 30)
NOISY = np.where(np.arange(120) % 3 == 0, np.random.default_rng(0).integers(0, 3, 120), Y)
HELD = X[60:], NOISY[60:]
OVERFIT = {"optimizer": bj.Adam(0.03), "epochs": 40}


def test_the_best_epoch_is_returned_even_if_epochs_run_out_first():
    model = fit(X[:60], NOISY[:60], validation=HELD, patience=1000, **OVERFIT)
    best = int(np.argmin(model.history["validation_loss"]))
    assert best < 39
    assert not model.converged
    assert (
        flat(model.weights).tobytes()
        == flat(fit(X[:60], NOISY[:60], **OVERFIT | {"epochs": best + 1}).weights).tobytes()
    )
    assert model.gradients(*HELD)[0] == pytest.approx(model.history["validation_loss"][best])


def test_patience():
    model = fit(X[:60], NOISY[:60], validation=HELD, patience=3, **OVERFIT)
    assert model.converged
    assert len(model.history["loss"]) == np.argmin(model.history["validation_loss"]) + 4


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_perceptron_is_judged_by_accuracy(form):
    held = form(HELD[0]), HELD[1]
    model = bj.train_perceptron(form(X[:60]), NOISY[:60], rule="classic", epochs=30, validation=held)
    assert model.score(*held) == max(model.history["validation_accuracy"])


def test_a_fraction_is_stratified_and_leaves_a_lone_row_in_training():
    y, seen = np.array(["rare"] + ["few"] * 19 + ["many"] * 100), []
    model = fit(X, y, validation=0.25, epochs=2, metric=lambda model, X, y: seen.append((X, y)) or -len(seen))
    rows, labels = seen[0]
    assert [(labels == name).sum() for name in ("rare", "few", "many")] == [0, 5, 25]
    assert model.history["validation_score"] == [-1, -2]
    rest = ~(X[:, None] == rows).all(axis=2).any(axis=1)
    assert flat(model.weights).tobytes() == flat(fit(X[rest], y[rest], epochs=1).weights).tobytes()


def test_regression_by_r_squared():
    model = fit(X, X[:, 0], [bj.Dense(1)], loss="squared", validation=(X, X[:, :1]), metric="r2", scaling="standard")
    assert model.score(X, X[:, 0]) == pytest.approx(max(model.history["validation_r2"]))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"validation": 1.0}, ValueError, "validation must be above 0 and below 1"),
        ({"validation": 0.001}, ValueError, "holds none out"),
        ({"validation": "auto"}, TypeError, r"a fraction, \(X, y\)"),
        ({"validation": (X[:, :4], Y)}, ValueError, "in validation, X has 4 columns"),
        ({"validation": (X * np.nan, Y)}, ValueError, "in validation, X at row 0, column 0 is NaN"),
        ({"validation": (X, Y + 1)}, ValueError, "in validation, y at row 2 is 3"),
        ({"validation": 0.2, "metric": "r2"}, ValueError, "metric must be 'accuracy', 'loss', 'auc' or a function"),
        ({"validation": 0.2, "patience": 0}, ValueError, "patience must be at least 1"),
        ({"validation": 0.2, "metric": lambda *_: np.nan}, ValueError, "metric must return a number"),
        ({"patience": 3}, ValueError, "need rows to judge by"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        fit(X, Y, **options)
