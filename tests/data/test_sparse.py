"""Sparse `X` as users hold it."""

import numpy as np
import pytest
from scipy import sparse

import backjit as bj
from backjit.cpu.thread_tuner import ThreadTuner
from tests.helpers import assert_close, assert_same_bits, peak_bytes

RNG = np.random.default_rng(0)
DENSE = RNG.integers(1, 4, (60, 30)) * (RNG.random((60, 30)) < 0.15)
DENSE[[0, 17, 59]] = 0
Y = RNG.integers(0, 3, 60)


def fit(X, **options):
    return bj.train_perceptron(X, Y, **{"epochs": 4, "scaling": None} | options)


def with_duplicates_in_reverse(dense):
    """Each value as two halves, with each row's columns falling."""
    rows = sparse.csr_array(dense[:, ::-1])
    return sparse.csr_array((rows.data.repeat(2) / 2, 29 - rows.indices.repeat(2), 2 * rows.indptr), dense.shape)


def with_int64(dense):
    rows = sparse.csr_array(dense)
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    return rows


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_array,
        sparse.dok_array,
        with_duplicates_in_reverse,
        with_int64,
    ],
)
def test_any_form_gives_the_model_of_the_dense_copy(form):
    held = form(DENSE)
    before = [getattr(held, name).copy() for name in ("data", "indices") if held.format == "csr"]
    assert_same_bits(fit(held), fit(DENSE))
    assert_same_bits(fit(held, scaling="standard"), fit(sparse.csr_array(DENSE), scaling="standard"))
    for name, array in zip(("data", "indices"), before, strict=False):
        np.testing.assert_array_equal(getattr(held, name), array)


@pytest.mark.parametrize("scaling", [None, "standard"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_model_takes_either_kind_of_row(form, scaling):
    by_dense, by_sparse = (
        fit(form(DENSE), scaling=scaling).update(held, Y) for held in (DENSE, sparse.csr_array(DENSE))
    )
    assert_same_bits(by_dense, by_sparse)
    ((W, b),) = by_dense.weights
    for held in (DENSE, sparse.csr_array(DENSE)):
        assert_close(by_dense.decision_function(held), DENSE @ W + b, 1e-5)


def test_scaling_undoes_a_columns_unit():
    units = 2.0 ** RNG.integers(-20, 20, 30)
    plain, stretched = sparse.csr_array(DENSE), sparse.csr_array(DENSE * units)
    expected = fit(plain, scaling="standard").decision_function(plain)
    np.testing.assert_array_equal(fit(stretched, scaling="standard").decision_function(stretched), expected)


@pytest.mark.parametrize("scaling", [None, "standard"])
def test_a_bad_value_is_named_with_its_place(scaling):
    spoilt = DENSE.astype(float)
    spoilt[18, 4] = np.nan
    for attempt in (fit, fit(sparse.csr_array(DENSE)).predict, fit(DENSE).predict):
        with pytest.raises(ValueError, match="X at row 18, column 4 is NaN"):
            attempt(sparse.csr_array(spoilt), **{"scaling": scaling} if attempt is fit else {})


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [("indices", 5, 60), ("indices", 5, -1), ("indptr", 9, 0), ("indptr", -1, 10**6), ("indptr", 0, -4)],
)
def test_damaged_structure_reaches_no_kernel(form, name, place, value):
    held = form(DENSE)
    getattr(held, name)[place] = value
    with pytest.raises(ValueError, match="X is a damaged sparse matrix"):
        fit(held)


def test_a_row_of_weight_zero_may_hold_anything():
    spoilt, keep = DENSE.astype(float), np.arange(60) != 18
    spoilt[18, 4] = np.nan
    options = {"sample_weight": keep, "scaling": "standard"}
    assert_same_bits(fit(sparse.csr_array(spoilt), **options), fit(sparse.csr_array(DENSE), **options))


@pytest.mark.parametrize("optimizer", [bj.SGD(0.1), bj.Adam(0.01)], ids=repr)
@pytest.mark.parametrize(
    "options", [{"batch_size": 7}, {"batch_size": "full"}, {"batch_size": 7, "l2": 0.1, "threads": 2}]
)
@pytest.mark.parametrize("hidden", [[], [bj.Dense(29, "sigmoid"), bj.Dropout(0.1)]])
def test_a_network_gives_the_model_of_the_dense_copy(hidden, options, optimizer):
    rows, y, layers = np.tile(DENSE, (20, 1)), np.tile(Y, 20), [*hidden, bj.Dense(3)]
    by_sparse, by_dense = (
        bj.train(layers, held, y, loss="cross_entropy", optimizer=optimizer, epochs=2, **options)
        for held in (with_int64(rows), rows)
    )
    assert_same_bits(by_sparse, by_dense)
    assert_same_bits(by_sparse.update(DENSE, Y), by_dense.update(sparse.coo_array(DENSE), Y))
    np.testing.assert_array_equal(by_dense.predict_proba(sparse.csc_array(DENSE)), by_sparse.predict_proba(DENSE))
    assert_close(by_sparse.gradients(sparse.csr_array(rows), y)[1], by_dense.gradients(rows, y)[1], 0)


@pytest.mark.parametrize(
    "optimizer",
    [
        bj.SGD(0.1, momentum=0.9),
        bj.Adagrad(0.1),
        bj.Adam(0.01),
        bj.AdamW(lambda step: 0.1 / (5 + step)),
        bj.AdaMax(0.01),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
@pytest.mark.parametrize("batch_size", [13, 600])
def test_inputs_that_miss_steps_catch_up_to_the_bits_of_the_dense_copy(optimizer, batch_size, monkeypatch):
    """Most inputs are rare and some never come. Runs end anywhere, even inside a batch of several slices."""
    rng = np.random.default_rng(1)
    monkeypatch.setattr(ThreadTuner, "next_run", lambda tuner: (tuner.most, int(rng.integers(1, 8))))
    rows = np.float32(rng.random((1400, 1100)) < np.linspace(0.3, 0, 1100) ** 4)
    y = rng.integers(3, size=len(rows))
    options = {"loss": "cross_entropy", "optimizer": optimizer, "batch_size": batch_size, "epochs": 2, "threads": 2}
    by_sparse, by_dense = (
        bj.train([bj.Dense(53, "tanh"), bj.Dense(3)], held, y, **options).resume(held[:700], y[:700], 1)
        for held in (sparse.csr_array(rows), rows)
    )
    assert_same_bits(by_sparse, by_dense)
    assert_same_bits(by_sparse.update(sparse.csr_array(rows[:40]), y[:40]), by_dense.update(rows[:40], y[:40]))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_scaled_network_takes_either_kind_of_row(form):
    by_dense, by_sparse = (
        bj.train([bj.Dense(3)], form(DENSE), Y, loss="cross_entropy", scaling="standard").update(held, Y)
        for held in (DENSE, sparse.csr_array(DENSE))
    )
    assert_same_bits(by_dense, by_sparse)
    assert_close(by_dense.decision_function(sparse.csr_array(DENSE)), by_dense.decision_function(DENSE), 1e-6)


def test_sparse_rows_must_meet_a_dense_layer_first():
    with pytest.raises(ValueError, match="X is sparse, so layers must start with Dense"):
        bj.train([bj.Dropout(0.1), bj.Dense(3)], sparse.csr_array(DENSE), Y, loss="cross_entropy")


@pytest.mark.unguarded
def test_a_network_never_makes_sparse_rows_dense():
    rows = sparse.random_array((2000, 100_000), density=1e-4, format="csr", rng=0)
    assert (
        peak_bytes(
            lambda: bj.train([bj.Dense(2)], rows, np.arange(2000) % 2, loss="cross_entropy", epochs=1).predict(rows)
        )
        < 40e6
    )
