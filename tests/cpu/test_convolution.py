"""Each way of computing a convolution: Winograd's transform, strips that skip zeros, and bfloat16."""

import numpy as np
import pytest

import backjit as bj
from backjit.cpu import engine, machine
from tests.helpers import assert_close, assert_same_bits, flat
from tests.images import check_against_the_oracle, untrained

HEAD = [bj.Flatten(), bj.Dense(3)]


@pytest.fixture(params=["winograd", "skipping"])
def way(request, monkeypatch):
    """It is taken wherever it can be, whatever it costs."""
    monkeypatch.setattr(machine, "TRANSFORM_COST", -(10**9) if request.param == "winograd" else 10**9)
    monkeypatch.setattr(machine, "NARROWEST_STRIP", 1)
    monkeypatch.setattr(machine, "FEWEST_FILTERS_TO_SKIP", 1)


def pooled_net(first, second, padding):
    convolutions = [bj.Conv2D(filters, 3, "sigmoid", padding=padding) for filters in (first, second, first)]
    return [*convolutions[:2], bj.MaxPool2D(2), convolutions[2], *HEAD]


@pytest.mark.parametrize(
    ("shape", "filters", "padding", "rows"),
    [((2, 3, 1), (1, 2), "same", 1), ((13, 10, 3), (9, 17), "valid", 5), ((9, 37, 8), (33, 7), "same", 19)],
)
def test_each_way_follows_the_oracle(way, shape, filters, padding, rows):
    check_against_the_oracle(pooled_net(*filters, padding), shape, rows, 1e-9, dtype="float64")


def test_float32_stays_within_its_bound_with_many_channels(way):
    layers = [bj.Conv2D(131, 3, "relu", padding="same"), bj.MaxPool2D(2), bj.Conv2D(67, 3, "tanh"), *HEAD]
    X, y = np.random.default_rng(0).random((7, 14, 13, 259), np.float32), np.arange(7) % 3
    single, double = (
        bj.train([bj.Conv2D(259, 1), *layers], X, y, loss="cross_entropy", epochs=0, dtype=dtype)
        for dtype in ("float32", "float64")
    )
    for layer in (1, 3):
        assert_close(single.transform(X, layer), double.transform(X, layer), 1e-4)
    for found, expected in zip(single.gradients(X, y)[1], double.gradients(X, y)[1], strict=True):
        assert_close([found], [expected], 1e-4)


def test_neither_threads_nor_slices_change_a_bit(way, monkeypatch):
    def train(threads):
        return untrained(pooled_net(9, 17, "same"), (18, 21, 3), 50, epochs=2, batch_size=37, threads=threads)[0]

    alone = train(1)
    for threads in (2, 5):
        assert_same_bits(train(threads), alone)
    monkeypatch.setattr(engine, "SLICE_BYTES", 1)
    assert_same_bits(train(2), alone)


def test_bfloat16_rounds_the_products_of_training_alone(monkeypatch):
    monkeypatch.setattr(machine, "USES_BFLOAT16", True)
    layers = [bj.Conv2D(33, 2, "tanh"), bj.Conv2D(35, (2, 3), "tanh", 2), bj.GlobalAvgPool(), bj.Dense(3)]

    def train(**options):
        return untrained(layers, (8, 9, 9), 11, optimizer=bj.SGD(0.01), **options)

    (start, X, _), (plain, *_), (rounded, *_) = train(), train(epochs=1), train(epochs=1, precision="bfloat16")
    for before, expected, found in zip(start.weights, plain.weights, rounded.weights, strict=True):
        assert_close(flat([found]) - flat([before]), flat([expected]) - flat([before]), 3e-2)
    assert np.abs(flat(rounded.weights[:1]) - flat(plain.weights[:1])).max() > 0
    assert_close(train(precision="bfloat16")[0].predict(X), start.predict(X), 0)
