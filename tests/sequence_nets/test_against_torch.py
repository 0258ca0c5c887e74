"""Gradients, scores and trained weights follow PyTorch's in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import backjit as bj
from backjit.cpu.kernels.shuffle import shuffled
from backjit.graph import slices
from tests.helpers import assert_close, assert_same_bits
from tests.sequences import HEAD, LENGTHS, NETS, Twin, check_against_torch, ragged, tokens, untrained


@pytest.mark.parametrize("name", NETS)
def test_each_kind_of_net(name):
    layers, X, options = NETS[name]
    check_against_torch(layers, X, **options)


@pytest.mark.parametrize("kind", [bj.RNN, bj.GRU, bj.LSTM])
@pytest.mark.parametrize("units", [1, 2, 7, 15, 16, 17, 53])
def test_awkward_sizes_in_float32(kind, units):
    layers = [bj.Dense(units + 2, "sigmoid"), kind(units, sequences=True, bidirectional=True), kind(units), HEAD]
    check_against_torch(layers, ragged([3, 1, 2, 3, 2, 1, 3, 3, 0, 2, 1], 3), 2e-4, dtype="float32")


@given(
    kinds=st.lists(st.sampled_from([bj.RNN, bj.GRU, bj.LSTM]), min_size=1, max_size=2),
    units=st.integers(1, 20),
    lengths=st.lists(st.integers(0, 6), max_size=12),
    bidirectional=st.booleans(),
    per_step=st.booleans(),
)
def test_random_nets(kinds, units, lengths, bidirectional, per_step):
    lengths = [2, *lengths]
    layers = [kind(units, sequences=True, bidirectional=bidirectional) for kind in kinds[:-1]]
    layers += [kinds[-1](units, sequences=per_step, bidirectional=bidirectional), HEAD]
    check_against_torch(layers, ragged(lengths, 2), 1e-9, per_step=lengths if per_step else None)


def test_many_sequences_go_through_groups_slices_and_blocks(monkeypatch):
    monkeypatch.setattr(slices, "MOST_SEQUENCES", 150)
    monkeypatch.setattr(slices, "PREDICTED_STEPS", 300)
    lengths = np.arange(170) % 9
    check_against_torch([bj.Embedding(900, 3), bj.GRU(4, sequences=True), HEAD], tokens(lengths, 900), per_step=lengths)


@pytest.mark.parametrize("name", ["lstm", "gru", "stacked", "windows", "truncated", "truncated steps"])
@pytest.mark.parametrize("extras", [{}, {"clip_norm": 0.1, "l2": 0.01}], ids=["plain", "clipped"])
def test_weights_follow_over_several_epochs(name, extras):
    layers, X, options = NETS[name]
    model, y, start = untrained(layers, X, **options, **extras, optimizer=bj.Adam(0.02), epochs=3, batch_size=4)
    twin = Twin(layers, start, options.get("truncate"))
    parameters = [array for own in twin.weights for array in own]
    optimizer = twin.torch.optim.Adam(parameters, 0.02)
    for order in shuffled(len(X), 0, 0, 3):
        for batch in np.split(order, range(4, len(X), 4)):
            optimizer.zero_grad()
            penalty = extras.get("l2", 0) / 2 * sum((array**2).sum() for array in parameters if array.ndim > 1)
            (twin.loss([X[row] for row in batch], [y[row] for row in batch]) + penalty).backward()
            for array in parameters:
                array.grad = twin.torch.zeros_like(array) if array.grad is None else array.grad
            twin.torch.nn.utils.clip_grad_norm_(parameters, extras.get("clip_norm", np.inf))
            optimizer.step()
    assert_close(model.weights, [[array.detach().numpy() for array in own] for own in twin.weights], 1e-8)


def test_gradients_match_finite_differences():
    layers, X = [bj.GRU(2, sequences=True, bidirectional=True), bj.LSTM(2), HEAD], ragged(LENGTHS, 2)
    model, y, start = untrained(layers, X)
    rng = np.random.default_rng(0)
    direction = [[rng.standard_normal(array.shape) for array in own] for own in start]

    def loss(step):
        moved = [[a + step * d for a, d in zip(*pair, strict=True)] for pair in zip(start, direction, strict=True)]
        return bj.train(layers, X, y, loss="cross_entropy", epochs=0, dtype="float64", initial_weights=moved).gradients(
            X, y
        )[0]

    pairs = zip(model.gradients(X, y)[1], direction, strict=True)
    slope = sum((g * d).sum() for pair in pairs for g, d in zip(*pair, strict=True))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-7)


@pytest.mark.parametrize("per_step", [False, True])
def test_threads_change_no_bit(per_step):
    lengths = np.random.default_rng(0).integers(0, 40, 70)
    layers = [bj.Embedding(700, 9), bj.Dropout(0.2), bj.Conv1D(7, 3, padding="same"), bj.BatchNorm()]
    layers += [bj.LSTM(19, sequences=per_step, bidirectional=True), HEAD]
    options = {"per_step": lengths if per_step else None, "dtype": "float32", "epochs": 2, "batch_size": 29}
    assert_same_bits(*(untrained(layers, tokens(lengths, 700), threads=count, **options)[0] for count in (1, 2)))
