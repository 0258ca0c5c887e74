"""A dense layer's other two ways to multiply: strips that skip zeros, and pairs of bfloat16."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backjit as bj
from backjit.cpu import machine
from tests.helpers import assert_close, assert_same_bits, fit, flat, learner_of, random_weights
from tests.reference import network as reference

WIDTHS = st.sampled_from([33, 63, 64, 65, 97, 104, 129, 200, 257, 409, 530])
ROWS = st.sampled_from([41, 64, 65, 127, 257, 700])


def problem(rows, widths, bias):
    rng = np.random.default_rng(rows)
    layers = [*(bj.Dense(units, "relu") for units in widths[1:]), bj.Dense(3)]
    start = [(W.astype(np.float32), (b + bias).astype(np.float32)) for W, b in random_weights(rng, widths[0], layers)]
    return layers, start, rng.standard_normal((rows, widths[0])).astype(np.float32), np.arange(rows) % 3


@pytest.mark.skipif(not machine.STRIP_VECTORS, reason="this vector unit has no strips")
@settings(max_examples=25)
@given(
    ROWS,
    st.tuples(WIDTHS, WIDTHS, WIDTHS),
    st.sampled_from([-0.7, -0.2, 0.5]),
    st.sampled_from([1, 2, 3]),
    st.sampled_from([0, 0.01]),
)
def test_strips_give_the_bits_that_tiles_do(rows, widths, bias, threads, l2):
    layers, start, X, y = problem(rows, widths, bias)
    options = {"initial_weights": start, "batch_size": "full", "epochs": 2, "l2": l2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "STRIP_WEIGHTS", 0)
        skipping = fit(X, y, layers, threads=threads, **options)
        answers = skipping.decision_function(X)
        patch.setattr(machine, "STRIP_WEIGHTS", 2**62)
        assert_same_bits(skipping, tiled := fit(X, y, layers, threads=1, **options))
        np.testing.assert_array_equal(answers, tiled.decision_function(X))


@pytest.mark.skipif(not machine.STRIP_VECTORS, reason="this vector unit has no strips")
def test_strips_are_taken_where_there_are_zeros_and_only_there():
    """A strip never meets the weights of an input that is zero, where a tile makes 0·∞ of them."""
    for bias, is_skipped in ((-1, True), (3, False)):
        layers, start, X, y = problem(200, (8, 200, 200), bias)
        start[0][0][:, 0], start[0][1][0] = 0, -1
        model = fit(X, y, layers, initial_weights=start, epochs=0, threads=1)
        start[1][0][0] = np.inf
        learner_of(model).engine.load(start)
        try:
            assert np.isfinite(model.decision_function(X)).all() == is_skipped
        except ValueError:
            assert not is_skipped


def rounded(array):
    bits = np.asarray(array, np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32).astype(float)


@settings(max_examples=12)
@given(ROWS, st.tuples(WIDTHS, WIDTHS, WIDTHS))
def test_bfloat16_rounds_each_operand_and_nothing_else(rows, widths):
    layers, start, X, y = problem(rows, widths, 0)
    options = {
        "initial_weights": start,
        "batch_size": "full",
        "epochs": 1,
        "optimizer": bj.SGD(0.1),
        "precision": "bfloat16",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "USES_BFLOAT16", True)
        model = fit(X, y, layers, threads=1, **options)
        assert_same_bits(model, fit(X, y, layers, threads=3, **options))
    # The last layer is too narrow to be rounded.
    values, rounds = [X], [rounded, rounded, np.asarray]
    for (W, b), narrow in zip(start, rounds, strict=True):
        values.append(narrow(np.maximum(values[-1], 0) if len(values) > 1 else X) @ narrow(W) + b)
    delta, changes = reference.LOSSES["cross_entropy"][1](values[-1], np.eye(3)[y]) / rows, []
    for place in (2, 1, 0):
        narrow, inputs = rounds[place], np.maximum(values[place], 0) if place else X
        changes.insert(0, (narrow(inputs).T @ narrow(delta), narrow(delta).sum(axis=0)))
        delta = narrow(delta) @ narrow(start[place][0]).T * (values[place] > 0)
    found, exact = (
        10 * (flat(start) - flat(model.weights)),
        flat(reference.gradients(layers, start, X, np.eye(3)[y], "cross_entropy")[1]),
    )
    # A sum that falls on the other side of a rounding, or of ReLU's corner, changes a few numbers.
    assert np.median(np.abs(found - flat(changes))) < 0.1 * np.median(np.abs(found - exact))
    assert_close(found, flat(changes), 0.05)


def test_without_the_instruction_bfloat16_is_float32(monkeypatch):
    monkeypatch.setattr(machine, "USES_BFLOAT16", False)
    layers, _, X, y = problem(64, (64, 64), 0)
    assert_same_bits(fit(X, y, layers, precision="bfloat16"), fit(X, y, layers))
