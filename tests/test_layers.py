"""Dropout, the norms and lone activations. `test_machines.py` runs this file again for other vector units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import backjit as bj
from tests.helpers import assert_close, assert_same_bits, blobs, fit, flat, random_weights
from tests.reference import network as reference

sizes = st.sampled_from([2, 3, 7, 8, 9, 17, 33])
others = st.sampled_from([bj.BatchNorm(), bj.LayerNorm(), bj.Activation("sigmoid"), bj.Dropout(0.5)])
stacks = st.lists(others | sizes.map(lambda units: bj.Dense(units, "sigmoid")), max_size=5)
EVERY = [
    bj.Dropout(0.1),
    bj.Dense(21),
    bj.BatchNorm(),
    bj.Activation("relu"),
    bj.Dropout(0.3),
    bj.Dense(9),
    bj.LayerNorm(),
    bj.Dense(3),
]


@given(stacks, st.lists(others, max_size=1), sizes.map(lambda n: n + 2), sizes, st.sampled_from([(0, 0), (0.01, 0.1)]))
def test_any_stack_matches_the_oracle_and_finite_differences(front, back, rows, width, penalties):
    layers = [*front, bj.Dense(3), *(layer for layer in back if not isinstance(layer, bj.Dropout))]
    rng = np.random.default_rng(0)
    X, y, start = rng.standard_normal((rows, width)), rng.standard_normal((rows, 3)), random_weights(rng, width, layers)
    l1, l2 = penalties

    def expected_loss(weights):
        penalty = sum(l1 * np.abs(W).sum() + l2 / 2 * (W**2).sum() for W, *_ in weights if W.ndim == 2)
        return ((reference.forward_any(layers, weights, X, batch_statistics=True) - y) ** 2).sum() / (
            2 * rows
        ) + penalty

    model = fit(X, y, layers, loss="squared", epochs=0, initial_weights=start, dtype="float64", l1=l1, l2=l2)
    assert_close(model.predict(X), reference.forward_any(layers, start, X, batch_statistics=False), 1e-10)
    loss, slopes = model.gradients(X, y)
    assert loss == pytest.approx(expected_loss(start), rel=1e-10)
    direction = [tuple(rng.standard_normal(array.shape) for array in arrays) for arrays in start]
    ahead, behind = (
        expected_loss(
            [tuple(a + h * d for a, d in zip(*pair, strict=True)) for pair in zip(start, direction, strict=True)]
        )
        for h in (1e-7, -1e-7)
    )
    assert (ahead - behind) / 2e-7 == pytest.approx(flat(slopes) @ flat(direction), rel=1e-4, abs=1e-6)
    assert_close(model.weights, start, 0)


@pytest.mark.parametrize("batch_size", [7, 300, "full"])
@pytest.mark.parametrize("options", [{}, {"l1": 1e-3, "l2": 1e-2, "clip_norm": 0.5}])
@pytest.mark.parametrize(
    "layers", [EVERY, [layer for layer in EVERY if layer != bj.BatchNorm()]], ids=["batch norm", "in slices"]
)
def test_threads_change_no_bit(layers, options, batch_size):
    X, y = blobs(1200, 130)
    one, *others = (fit(X, y, layers, batch_size=batch_size, threads=threads, **options) for threads in (1, 2, None))
    for other in others:
        assert_same_bits(one, other)


def step_through_dropout(seed, steps, rate=0.3, width=500):
    """Each step's gradient for a row of ones, which shows its mask."""
    options = {
        "loss": "absolute",
        "optimizer": bj.SGD(1),
        "initial_weights": [(np.zeros((width, 1)), [0])],
        "dtype": "float64",
    }
    model = fit(np.ones((1, width)), [1e6], [bj.Dropout(rate), bj.Dense(1)], epochs=0, seed=seed, **options)
    return np.diff(
        [np.zeros(width), *(model.update(np.ones((1, width)), [1e6]).weights[0][0][:, 0] for _ in range(steps))], axis=0
    )


def test_dropouts_masks_are_fair_and_independent():
    factors = step_through_dropout(0, 200)
    assert set(factors.round(6).ravel()) == {0, round(1 / 0.7, 6)}
    dropped = factors == 0
    assert dropped.mean() == pytest.approx(0.3, abs=0.006)
    for one, other in [
        (dropped[1:], dropped[:-1]),
        (dropped[:, 1:], dropped[:, :-1]),
        (dropped, step_through_dropout(1, 200) == 0),
    ]:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.015


def test_dropout_passes_back_through_the_units_that_it_kept():
    layers = [bj.Dense(40), bj.Dropout(0.5), bj.Dense(1)]
    start = [(np.ones((1, 40)), np.zeros(40)), (np.ones((40, 1)), [0])]
    model = fit([[1]], [1e3], layers, loss="absolute", optimizer=bj.SGD(0.25), epochs=1, initial_weights=start)
    (first, _), (second, _) = model.weights
    assert set(first.ravel()) == {1, 1.5}
    np.testing.assert_array_equal(first[0], second[:, 0])


def test_each_row_of_a_long_batch_has_its_own_mask():
    options = {
        "loss": "absolute",
        "optimizer": bj.SGD(1500),
        "initial_weights": [(np.zeros((1500, 1)), [0])],
        "batch_size": "full",
    }
    kept = (
        fit(
            np.tile(np.eye(3), (500, 500)), np.full(1500, 1e9), [bj.Dropout(0.5), bj.Dense(1)], epochs=1, **options
        ).weights[0][0]
        / 2
    )
    assert kept.std() == pytest.approx((500 / 4) ** 0.5, rel=0.1)


def test_a_stream_with_dropout_and_norms_is_one_epoch():
    X, y = blobs(64)
    model = fit(X, y, EVERY, epochs=0)
    for start in range(0, 64, 16):
        model.update(X[start : start + 16], y[start : start + 16])
    assert flat(model.weights).tobytes() == flat(fit(X, y, EVERY, epochs=1, shuffle=False).weights).tobytes()


def test_batch_norm_uses_its_running_statistics_on_a_lone_row():
    X, y = blobs(33)
    model = fit(X * 1e4, y, [bj.BatchNorm(), bj.Dense(3)], epochs=30, optimizer=bj.Adam(0.05))
    before = model.weights
    assert model.update(X[:1] * 1e4, (y[:1] + 1) % 3).score(X * 1e4, y) > 0.9
    np.testing.assert_array_equal(model.weights[0][2:], before[0][2:])
    assert (model.weights[0][0] != before[0][0]).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layers": [bj.BatchNorm(), bj.Dense(3)], "batch_size": 1}, "batch_size of at least 2"),
        ({"layers": [bj.Dense(3), bj.Dropout(0.1)]}, "ends in Dropout"),
        ({"layers": [bj.Dense(3), bj.Activation("sigmoid")]}, "takes raw scores"),
        ({"layers": EVERY, "optimizer": bj.LBFGS()}, "LBFGS needs the true gradient"),
        ({"clip_norm": 0}, "clip_norm must be above 0"),
        ({"l2": -1}, "l2 must be at least 0"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        fit(*blobs(), **options)
