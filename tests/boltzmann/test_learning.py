"""A machine's steps, against the oracle and against the exact gradient."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import backjit as bj
from backjit.cpu.boltzmann import sampling
from backjit.cpu.network import engine
from tests.helpers import assert_close, assert_same_bits, flat, peak_bytes
from tests.machines import BARS_AND_STRIPES, binary_rows, check_against_the_oracle, machine_weights
from tests.reference import boltzmann as reference


@pytest.mark.parametrize(("inputs", "units"), [(1, 1), (3, 2), (17, 15), (67, 131), (431, 73), (811, 200)])
@pytest.mark.parametrize(("density", "bias"), [(0.1, -1.5), (0.9, 1.5)], ids=["strips", "tiles"])
@pytest.mark.parametrize(("method", "gibbs_steps"), [("persistent", 1), ("contrastive", 2)])
def test_binary_machines_follow_the_oracle(inputs, units, density, bias, method, gibbs_steps):
    X = binary_rows(83, inputs, density)
    check_against_the_oracle(X, units, bias=bias, batch_size=37, method=method, gibbs_steps=gibbs_steps)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 12), st.integers(1, 3), st.booleans(), st.booleans())
@settings(max_examples=25, deadline=None, derandomize=True)
def test_any_machine_follows_the_oracle(inputs, units, batch_size, gibbs_steps, is_binary, is_persistent):
    X = np.random.default_rng(0).random((11, inputs))
    visible, method = "binary" if is_binary else "gaussian", "persistent" if is_persistent else "contrastive"
    check_against_the_oracle(X, units, visible=visible, method=method, gibbs_steps=gibbs_steps, batch_size=batch_size)


@pytest.mark.parametrize("l2", [0, 0.1])
def test_slices_weights_penalties_and_sparse_rows_follow_the_oracle(l2, monkeypatch):
    monkeypatch.setattr(engine, "SLICE_ROWS", 16)
    monkeypatch.setattr("backjit.cpu.engine.TASK_ROWS", 8)
    X = binary_rows(101, 411, 0.1)
    check_against_the_oracle(X, 70, given=sparse.csr_array(X), batch_size=90, l2=l2, sample_weight=np.arange(1.0, 102))


@pytest.mark.parametrize("inputs", [50, 900])
def test_threads_sparse_rows_and_skipping_change_no_bit(inputs, monkeypatch):
    X = binary_rows(150, inputs)
    first = bj.train_rbm(X, 100, epochs=20, threads=1)
    for threads in (2, 3):
        assert_same_bits(first, bj.train_rbm(X, 100, epochs=20, threads=threads))
    assert_same_bits(first, bj.train_rbm(sparse.csr_array(X), 100, epochs=20))
    monkeypatch.setattr(sampling, "NARROWEST_STRIP", 1000)
    assert_same_bits(first, bj.train_rbm(X, 100, epochs=20))


@pytest.mark.parametrize("method", ["persistent", "contrastive"])
def test_the_mean_of_many_updates_is_the_exact_gradient(method):
    start, X = machine_weights(4, 3), reference.states(4)[[1, 6, 7, 12]]
    options = {"method": method, "gibbs_steps": 30, "batch_size": "full", "epochs": 1, "dtype": "float64"}
    model = bj.train_rbm(np.tile(X, (10_000, 1)), 3, optimizer=bj.SGD(1), initial_weights=[start], **options)

    def likelihood(numbers):
        return reference.log_likelihood(X, numbers[:12].reshape(4, 3), numbers[12:15], numbers[15:]).mean()

    numbers = flat([start])
    exact = [(likelihood(numbers + nudge) - likelihood(numbers - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(19)]
    np.testing.assert_allclose(flat(model.weights) - numbers, exact, atol=0.008)


@pytest.mark.parametrize(
    "optimizer",
    [bj.SGD(0.05, 0.5), bj.Adagrad(0.1), bj.RMSprop(0.01), bj.AdamW(bj.schedules.cosine(0.02)), bj.Nadam(0.01)],
    ids=repr,
)
def test_any_optimiser_learns(optimizer):
    X = binary_rows(300, 70)
    model = bj.train_rbm(X, 70, optimizer=optimizer, epochs=20, clip_norm=10 if type(optimizer) is bj.SGD else None)
    losses = model.history["pseudo_likelihood_loss"]
    assert losses[-1] < 0.7 * losses[0]


def test_the_defaults_learn_bars_and_stripes_and_more_epochs_do_no_harm():
    X = np.tile(BARS_AND_STRIPES, (200, 1))
    short, long = (bj.train_rbm(X, 16, epochs=epochs).log_likelihood(X).mean() for epochs in (60, 600))
    assert -4.5 < short < long  # independent pixels have −6.2
    assert -3 < long < -np.log(14)


def test_two_hidden_units_and_raw_gaussian_columns_beat_independent_units():
    X = binary_rows(400, 12, 0.5)
    ones = X.mean(axis=0)
    assert bj.train_rbm(X, 2).log_likelihood(X).mean() > (X @ np.log(ones) + (1 - X) @ np.log1p(-ones)).mean() + 1
    raw = (X + np.random.default_rng(0).normal(0, 0.3, X.shape)) * np.geomspace(1e-3, 1e4, 12) + 1e6
    model = bj.train_rbm(raw, 2, visible="gaussian")
    assert model.log_likelihood(raw).mean() > -np.log(raw.std(axis=0) * np.sqrt(2 * np.pi * np.e)).sum() + 1
    assert (np.square(model.reconstruct(raw) - raw).mean(axis=0) / raw.var(axis=0)).mean() < 0.7
    assert np.abs((model.sample(2000, steps=200).mean(axis=0) - raw.mean(axis=0)) / raw.std(axis=0)).max() < 0.4


def test_too_high_a_rate_on_gaussian_units_is_an_error():
    with pytest.raises(bj.DivergenceError, match="Try a rate below"):
        bj.train_rbm(binary_rows(100, 12), 20, visible="gaussian", optimizer=bj.SGD(10))


def test_wide_sparse_rows_are_never_dense_as_a_whole_and_their_features_vary():
    X = sparse.random_array((4000, 50_000), density=4e-4, rng=0, format="csr").sign()
    bj.train_rbm(X[:9], 8, epochs=1, batch_size=16).transform(X)
    models = []
    assert peak_bytes(lambda: models.append(bj.train_rbm(X, 8, epochs=1, batch_size=16))) < 60e6  # of 800e6
    assert models[0].transform(X).std(axis=0).min() > 1e-3
    ones = X.sum(axis=0)
    assert_close(bj.train_rbm(X, 8, epochs=0).weights[0][2:], [np.log((ones + 0.5) / (4000.5 - ones))], 1e-6)


@pytest.mark.parametrize("as_given", [np.array, sparse.csr_array])
@pytest.mark.parametrize("optimizer", [bj.SGD(0.1), bj.Adam()], ids=repr)
def test_updates_on_whole_batches_are_an_unshuffled_epoch(as_given, optimizer, tmp_path):
    X = as_given(binary_rows(40, 600, 0.01) * (np.arange(600) < 9))
    options = {"optimizer": optimizer, "batch_size": 4, "shuffle": False}
    model = bj.train_rbm(X, 5, epochs=0, **options)
    for start in range(0, 40, 8):
        model.update(X[start : start + 4]).update(X[start + 4 : start + 8]).save(tmp_path / "machine")
        model = bj.load(tmp_path / "machine")
    assert np.array_equal(flat(model.weights), flat(bj.train_rbm(X, 5, epochs=1, **options).weights))


def test_validation_keeps_the_best_epoch():
    X = binary_rows(220, 30)
    model = bj.train_rbm(X[:20], 50, validation=X[20:], patience=20, optimizer=bj.Adam(0.03))
    losses = model.history["validation_pseudo_likelihood_loss"]
    assert model.converged
    assert np.argmin(losses) == len(losses) - 21
    shorter = bj.train_rbm(X[:20], 50, epochs=len(losses) - 20, optimizer=bj.Adam(0.03))
    assert np.array_equal(flat(model.weights), flat(shorter.weights))
