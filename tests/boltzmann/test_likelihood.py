"""Likelihoods and samples, against sums over every state."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit

import backjit as bj
from backjit.learning.boltzmann import annealing, likelihood
from tests.helpers import learner_of
from tests.machines import binary_rows, machine_weights
from tests.reference import boltzmann as reference


def machine(X, weights, **options):
    return bj.train_rbm(X, len(weights[1]), epochs=0, initial_weights=[weights], dtype="float64", **options)


@pytest.mark.parametrize(("inputs", "units"), [(1, 1), (7, 3), (3, 7)])
def test_a_binary_machine_gives_what_its_definition_does(inputs, units):
    V = reference.states(inputs)
    W, b, a = weights = machine_weights(inputs, units, 2)
    model = machine(V, weights)
    for X in (V, sparse.csr_array(V), V.astype(bool).tolist()):
        np.testing.assert_allclose(model.log_likelihood(X), reference.log_likelihood(V, *weights), atol=1e-11)
        np.testing.assert_allclose(model.free_energy(X), -reference.log_weight(V, *weights), atol=1e-11)
        np.testing.assert_allclose(model.transform(X), expit(V @ W + b), atol=1e-12)
        np.testing.assert_allclose(model.reconstruct(X), expit(expit(V @ W + b) @ W.T + a), atol=1e-12)


@pytest.mark.parametrize("as_given", [np.array, sparse.csr_array])
def test_a_gaussian_density_in_raw_units_has_a_total_of_one_and_samples_follow_it(as_given):
    model = machine(as_given([[30.0], [50.0], [100.0]]), machine_weights(1, 3, 1.5), visible="gaussian")
    grid = np.linspace(-1000, 1000, 20_001)
    below = np.cumsum(np.exp(model.log_likelihood(as_given(grid[:, None])))) / 10
    assert below[-1] == pytest.approx(1, abs=1e-9)
    assert stats.kstest(model.sample(5000, steps=200)[:, 0], lambda x: np.interp(x, grid, below)).pvalue > 1e-3


def test_samples_have_the_exact_distribution_on_any_threads():
    V, weights = reference.states(5), machine_weights(5, 4)
    drawn = machine(V, weights).sample(50_000, steps=60)
    counts = np.bincount((drawn @ 2 ** np.arange(5)[::-1]).astype(int), minlength=32)
    assert stats.chisquare(counts, 50_000 * np.exp(reference.log_likelihood(V, *weights))).pvalue > 1e-3
    assert np.array_equal(drawn, machine(V, weights, threads=2).sample(50_000, steps=60))
    assert not np.array_equal(drawn[:50], machine(V, weights).sample(50, steps=60, seed=1))


def test_a_stack_samples_its_top_machine_and_draws_downwards():
    (W, _, a), top = starts = [machine_weights(3, 2, 2), machine_weights(2, 4, seed=2)]
    V, H = reference.states(3), reference.states(2)
    drawn = bj.train_dbn(V, [2, 4], epochs=0, initial_weights=starts).sample(30_000, steps=60)
    on = expit(H @ W.T + a)
    exact = np.exp(V @ np.log(on).T + (1 - V) @ np.log1p(-on).T) @ np.exp(reference.log_likelihood(H, *top))
    assert stats.chisquare(np.bincount((drawn @ [4, 2, 1]).astype(int), minlength=8), 30_000 * exact).pvalue > 1e-3


@pytest.mark.parametrize(("inputs", "visible"), [(12, "binary"), (12, "gaussian"), (450, "binary")])
def test_annealing_agrees_with_enumeration(inputs, visible):
    learner = learner_of(bj.train_rbm(binary_rows(300, inputs), 10, visible=visible, epochs=200))
    exact = likelihood.exact_log_partition(learner)
    assert annealing.annealed_log_partition(learner) == pytest.approx(exact, abs=0.1 if inputs < 20 else 1)


def test_annealing_finds_a_narrow_mode_that_the_data_does_not_lead_to():
    rng = np.random.default_rng(0)
    pattern = np.where(rng.random(200) < 0.5, 6.0, -6.0)
    W = np.column_stack([pattern, rng.normal(0, 0.1, (200, 3))])
    b = np.append(10 - np.logaddexp(0, pattern).sum() + 200 * np.log(2), np.zeros(3))
    learner = learner_of(machine(rng.random((50, 200)) < 0.5, (W, b, np.zeros(200))))
    assert annealing.annealed_log_partition(learner) == pytest.approx(likelihood.exact_log_partition(learner), abs=0.2)


def test_a_large_machine_is_annealed_and_the_answer_follows_its_weights():
    X = binary_rows(200, 22)
    model = bj.train_rbm(X, 21, epochs=20, optimizer=bj.SGD(0.5))
    before = model.log_likelihood(X)
    model.update(X).update(X)
    exact = -model.free_energy(X) - likelihood.exact_log_partition(learner_of(model))
    np.testing.assert_allclose(model.log_likelihood(X), exact, atol=0.1)
    assert np.abs(before - exact).max() > 0.2


def test_validation_measures_the_exact_pseudo_likelihood_of_short_rows():
    X = binary_rows(30, 7, 0.5)
    model = bj.train_rbm(X, 3, epochs=1, validation=X, dtype="float64")
    flipped = [np.abs(X - unit) for unit in np.eye(7)]
    exact = sum(np.logaddexp(0, model.free_energy(X) - model.free_energy(rows)) for rows in flipped).mean()
    assert model.history["validation_pseudo_likelihood_loss"] == pytest.approx([exact], abs=1e-10)


def test_gaussian_units_do_as_well_on_sparse_rows():
    X = binary_rows(300, 10, 0.3) * np.random.default_rng(0).normal(50, 5, (300, 10))
    dense, held_sparse = (bj.train_rbm(rows, 4, visible="gaussian") for rows in (X, sparse.csr_array(X)))
    assert held_sparse.log_likelihood(X).mean() == pytest.approx(dense.log_likelihood(X).mean(), abs=0.3)
