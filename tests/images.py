"""Networks on images, for the tests of both devices."""

import numpy as np
from hypothesis import strategies as st

import backjit as bj
from tests.helpers import assert_close, flat
from tests.reference import network as reference

EVERY_KIND = [
    bj.Conv2D(3, (2, 3), "sigmoid", stride=(1, 2), padding="same"),
    bj.BatchNorm(),
    bj.MaxPool2D((2, 1)),
    bj.Conv2D(2, 2, "sigmoid"),
    bj.AvgPool2D((1, 2)),
    bj.Flatten(),
    bj.Dense(3),
]
"""For images of (7, 7, 2), or a little larger."""

RESIDUAL = [
    bj.Residual([bj.Conv2D(3, 2, padding="same"), bj.BatchNorm()], shortcut=[bj.Conv2D(3, 1)]),
    bj.Activation("tanh"),
    bj.Flatten(),
    bj.Dense(5),
    bj.Residual([bj.Dropout(0.1), bj.Residual([bj.Dense(5, "tanh")])]),
    bj.Dense(3),
]


@st.composite
def image_networks(draw):
    """A shape, and layers that fit it. Sigmoids show any padding that leaks, since sigmoid(0) is not 0."""
    axes, counts = draw(st.sampled_from([1, 2, 2])), st.sampled_from([1, 2, 3, 4, 5, 8, 9, 13, 17, 25, 33])
    shape = (*(draw(st.integers(1, 9)) for _ in range(axes)), draw(counts))
    extents, layers = shape[:-1], []
    if draw(st.integers(0, 4)) == 0:
        layers += [bj.Flatten(), bj.Dense(int(np.prod(extents)) * 3, "sigmoid"), bj.Reshape((*extents, 3))]
    for kind in draw(
        st.lists(st.sampled_from(["Conv", "Conv", "Conv", "MaxPool", "AvgPool", "norm"]), min_size=1, max_size=4)
    ):
        same = kind == "Conv" and draw(st.booleans())
        size = tuple(draw(st.integers(1, 5 if same else min(4, extent))) for extent in extents)
        if kind == "norm":
            layers += [bj.BatchNorm(), bj.Activation("sigmoid")]
            continue
        stride = tuple(draw(st.integers(1, 3)) for _ in extents) if kind == "Conv" else size
        arguments = (draw(counts), size, "sigmoid", stride, "same" if same else "valid") if kind == "Conv" else (size,)
        layers.append(getattr(bj, f"{kind}{axes}D")(*arguments))
        extents = [-(-n // s) if same else (n - k) // s + 1 for n, k, s in zip(extents, size, stride, strict=True)]
    return shape, [*layers, bj.Flatten(), bj.Dense(3)]


def untrained(layers, shape, rows, **options):
    """A model with random weights of every kind, and rows and targets for it."""
    rng = np.random.default_rng(rows)
    X, y = rng.standard_normal((rows, *shape)).astype(np.float32), rng.standard_normal((rows, 3))
    options = {"loss": "squared", "epochs": 0} | options
    start = [
        tuple(a + rng.uniform(0, 0.2, a.shape) * (-1) ** (a.ndim > 1 and rng.integers(0, 2, a.shape)) for a in arrays)
        for arrays in bj.train(layers, X, y, loss="squared", epochs=0).weights
    ]
    return bj.train(layers, X, y, initial_weights=start, **options), X, y


def check_against_the_oracle(layers, shape, rows, tolerance, **options):
    """Answers, the loss, and each array's gradient along a random direction by finite differences."""
    model, X, y = untrained(layers, shape, rows, **options)
    weights = [[array.astype(float) for array in arrays] for arrays in model.weights]
    assert_close(model.decision_function(X), reference.forward_any(layers, weights, X, False), tolerance)

    def loss():
        return ((reference.forward_any(layers, weights, X, True) - y) ** 2).sum() / (2 * rows)

    found, gradients = model.gradients(X, y)
    assert_close(found, loss(), tolerance)
    rng, scale = np.random.default_rng(0), np.linalg.norm(flat(gradients))
    for arrays, slopes in zip(weights, gradients, strict=True):
        for array, slope in zip(arrays[:2], slopes, strict=False):
            direction = rng.standard_normal(array.shape)
            array += 1e-6 * direction
            above = loss()
            array -= 2e-6 * direction
            below = loss()
            array += 1e-6 * direction
            assert abs((above - below) / 2e-6 - (slope * direction).sum()) < max(1e-6, tolerance) * (1 + scale)
