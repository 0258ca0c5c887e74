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


SPREAD_OUT = [
    bj.Conv2D(3, 2, "sigmoid", padding="same", dilation=(2, 3)),
    bj.MaxPool2D(3, stride=2),
    bj.Residual([bj.Conv2D(3, 2, "sigmoid", dilation=2)], shortcut=[bj.AvgPool2D(3, stride=1)]),
    bj.Residual([bj.GlobalMaxPool()], shortcut=[bj.GlobalAvgPool()]),
    bj.Dense(3),
]
"""Dilation, windows that overlap, and global pools, for images of (7, 9, 2)."""

COUNTS = st.sampled_from([1, 2, 3, 4, 5, 8, 9, 13, 17, 25, 33])


@st.composite
def convolutions(draw, extents, filters, keeps_size=False):
    paddings = ["same"] + ["causal"] * (len(extents) == 1) + ["valid"] * (not keeps_size)
    padding = draw(st.sampled_from(paddings))
    gaps = tuple(draw(st.sampled_from([1, 1, 2, 3])) for _ in extents)
    most = [5 if padding != "valid" else min(4, (n - 1) // gap + 1) for n, gap in zip(extents, gaps, strict=True)]
    size = tuple(draw(st.integers(1, taps)) for taps in most)
    stride = 1 if keeps_size else tuple(draw(st.integers(1, 3)) for _ in extents)
    return getattr(bj, f"Conv{len(extents)}D")(filters, size, "sigmoid", stride, padding, gaps)


@st.composite
def blocks(draw, shape, depth=0):
    """A residual block that keeps this shape."""
    layers = [draw(convolutions(shape[:-1], filters, keeps_size=True)) for filters in (draw(COUNTS), shape[-1])]
    if depth < 2 and draw(st.booleans()):
        layers.append(draw(blocks(shape, depth + 1)))
    shortcut = [draw(convolutions(shape[:-1], shape[-1], keeps_size=True))] if draw(st.booleans()) else []
    return bj.Residual(layers, shortcut)


@st.composite
def image_networks(draw):
    """A shape, and layers that fit it. Sigmoids show any padding that leaks, since sigmoid(0) is not 0."""
    axes = draw(st.sampled_from([1, 2, 2]))
    first_shape = shape = (*(draw(st.integers(1, 9)) for _ in range(axes)), draw(COUNTS))
    layers = []
    if draw(st.integers(0, 4)) == 0:
        shape = (*shape[:-1], 3)
        layers += [bj.Flatten(), bj.Dense(int(np.prod(shape)), "sigmoid"), bj.Reshape(shape)]
    kinds = st.sampled_from(["Conv", "Conv", "Conv", "MaxPool", "AvgPool", "norm", "block"])
    for kind in draw(st.lists(kinds, min_size=1, max_size=4)):
        if kind == "norm":
            layers += [bj.BatchNorm(), bj.Activation("sigmoid")]
        elif kind == "block":
            layers.append(draw(blocks(shape)))
        elif kind == "Conv":
            layers.append(draw(convolutions(shape[:-1], draw(COUNTS))))
        else:
            size = tuple(draw(st.integers(1, min(4, extent))) for extent in shape[:-1])
            stride = draw(st.none() | st.tuples(*[st.integers(1, 4)] * axes))
            layers.append(getattr(bj, f"{kind}{axes}D")(size, stride))
        shape = layers[-1].output_shape(shape)
    ending = draw(st.sampled_from([bj.Flatten(), bj.Flatten(), bj.GlobalAvgPool(), bj.GlobalMaxPool()]))
    return first_shape, [*layers, ending, bj.Dense(3)]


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


def images_seen(augmentation, images, **options):
    """What training made of each image. One step from zero weights, towards a unit for each row, copies it."""
    rows = len(images)
    start = [(np.zeros((images[0].size, rows)), np.zeros(rows))]
    options |= {"optimizer": bj.SGD(1e-3), "batch_size": rows, "epochs": 1, "dtype": "float64"}
    layers = [*augmentation, bj.Flatten(), bj.Dense(rows)]
    model = bj.train(layers, images, np.eye(rows), loss="squared", initial_weights=start, **options)
    return model.weights[0][0].T.reshape(images.shape) * rows / 1e-3


def torch_forward(torch, layers, weights, values, training=True):
    functional, weights = torch.nn.functional, iter(weights)
    for layer in layers:
        kind = type(layer).__name__
        if kind in ("Flatten", "Reshape"):
            values = values.reshape(len(values), *layer.shape)
        elif kind == "Dense":
            W, b = next(weights)
            values = values @ W + b
        elif kind == "Residual":
            values = sum(
                torch_forward(torch, part, weights, values, training) for part in (layer.layers, layer.shortcut)
            )
        elif kind.startswith("Global"):
            values = (torch.mean if layer.averages else torch.amax)(values, tuple(range(1, values.ndim - 1)))
        elif kind != "Activation":
            values = values.movedim(-1, 1)
            if kind == "BatchNorm":
                scale, shift, *running = next(weights)
                values = functional.batch_norm(values, *(running or [None, None]), scale, shift, training)
            elif "Pool" in kind:
                values = getattr(functional, f"{kind[:3].lower()}_pool{kind[-2]}d")(values, layer.size, layer.stride)
            else:
                W, b = next(weights)
                filters = W.movedim((-1, -2), (0, 1)).clone(memory_format=torch.contiguous_format)
                values = values.clone(memory_format=torch.contiguous_format)
                pads = reference.padding_of(layer, values.shape[2:])
                values = functional.pad(values, [side for pair in pads[::-1] for side in pair])
                values = getattr(functional, kind.lower())(values, filters, b, layer.stride, dilation=layer.dilation)
            values = values.movedim(1, -1)
        values = values.sigmoid() if kind == "Activation" or getattr(layer, "activation", None) else values
    return values
