"""`train_many`, `restarts` and `rows`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import backjit as bj
from tests.helpers import LAYERS, assert_same_bits, blobs, fit, peak_bytes

X, Y = blobs(120)
SHARED = {"loss": "cross_entropy", "epochs": 3, "batch_size": 16}
BAG = np.random.default_rng(0).integers(0, 120, 120)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_each_model_is_what_train_gives_alone(form):
    runs = [
        {},
        {"seed": 1, "scaling": "standard"},
        {"optimizer": bj.SGD(0.05), "rows": np.arange(120) % 4 > 0},
        {"rows": BAG, "validation": 0.2},
        {"layers": [bj.Dense(3)], "optimizer": bj.LBFGS(), "restarts": 2},
    ]
    for model, run in zip(bj.train_many(LAYERS, form(X), Y, runs, **SHARED), runs, strict=True):
        assert_same_bits(model, fit(form(X), Y, **run))
        assert model.columns == (tuple(range(5)) if form is pd.DataFrame else None)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rows", [BAG, np.flatnonzero(Y < 2)[::-1]])
def test_rows_is_the_same_as_indexing(rows, form):
    weights, layers = np.arange(120) % 5, [LAYERS[0], bj.Dense(len(set(Y[rows])))]
    options = {"validation": 0.25, "scaling": "robust", "class_weight": "balanced"}
    expected = fit(form(X[rows]), Y[rows], layers, sample_weight=weights[rows], **options)
    assert_same_bits(fit(form(X), Y, layers, rows=rows, sample_weight=weights, **options), expected)


def test_a_run_that_diverges_is_reported_in_its_place():
    noise = np.random.default_rng(0).permutation(Y)
    first, second, third = bj.train_many(
        LAYERS, X, noise, [{"optimizer": bj.SGD(rate)} for rate in (0.1, 1e6, 0.01)], **SHARED
    )
    assert isinstance(second, bj.DivergenceError)
    assert_same_bits(third, fit(X, noise, optimizer=bj.SGD(0.01)))
    assert first.history != third.history


def test_restarts_keep_the_best():
    alone = [fit(X, Y, seed=seed) for seed in range(5, 9)]
    assert_same_bits(fit(X, Y, seed=5, restarts=4), min(alone, key=lambda model: model.gradients(X, Y)[0]))
    alone = [fit(X, Y, seed=seed, validation=(X, Y[::-1])) for seed in range(4)]
    best = min(alone, key=lambda model: min(model.history["validation_loss"]))
    assert_same_bits(fit(X, Y, restarts=4, validation=(X, Y[::-1])), best)
    noisy, options = np.where(np.arange(120) % 5, Y, 0), {"rule": "classic", "epochs": 2, "init": "random"}
    scores = [bj.train_perceptron(X, noisy, seed=seed, **options).score(X, noisy) for seed in range(4)]
    assert bj.train_perceptron(X, noisy, restarts=4, **options).score(X, noisy) == max(scores) > min(scores)


def test_an_error_in_one_run_stops_the_others():
    def fail(model):
        raise KeyboardInterrupt

    for runs in ([{"callback": fail}, {"epochs": 10**9}], [{"epochs": 10**9}, {"callback": fail}]):
        with pytest.raises(KeyboardInterrupt):
            bj.train_many(LAYERS, X, Y, runs, threads=2, **SHARED)


@pytest.mark.parametrize(
    ("runs", "error", "words"),
    [
        ([{}, {"epochs": -1}], ValueError, r"in runs\[1\], epochs must be"),
        ([{"rate": 1}], TypeError, r"in runs\[0\], .*unexpected keyword argument 'rate'"),
        ([{"threads": 1}], TypeError, "for the whole call"),
        ([{"rows": [0, 120]}], ValueError, "rows must be from 0 to 119"),
        ([{"rows": [True, False]}], ValueError, "or a mask of 120"),
        ({"seed": 1}, TypeError, "runs must be a list of dicts"),
    ],
)
def test_bad_runs(runs, error, words):
    with pytest.raises(error, match=words):
        bj.train_many(LAYERS, X, Y, runs, **SHARED)


@pytest.mark.unguarded
def test_runs_share_one_copy_of_the_data():
    rows, y = blobs(100_000, 8)
    few, many = (
        peak_bytes(lambda n=n: bj.train_many(LAYERS, rows, y, [{}] * n, **SHARED | {"epochs": 1})) for n in (4, 24)
    )
    assert (many - few) / 20 < 100_000


@pytest.mark.unguarded
def test_runs_share_one_copy_of_rows_that_lie_by_columns():
    X, y = blobs(4000, 200)
    by_columns = np.asfortranarray(X)
    runs = [{"seed": seed} for seed in range(8)]

    def sweep(rows):
        return bj.train_many([bj.Dense(3)], rows, y, runs, loss="cross_entropy", epochs=1)

    assert_same_bits(sweep(by_columns)[-1], sweep(X)[-1])
    assert peak_bytes(lambda: sweep(by_columns)) < peak_bytes(lambda: sweep(X)) + 1.5 * X.nbytes
