"""Convolution, pooling and reshaping on the CPU."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backjit as bj
from backjit.cpu import engine
from backjit.cpu.machine import TILE_ROWS
from backjit.cpu.planning import Source
from tests.helpers import assert_close, assert_same_bits, fit, learner_of, peak_bytes, python
from tests.images import EVERY_KIND, check_against_the_oracle, image_networks, torch_forward, untrained

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 200, (70, 9, 8), np.uint8), np.arange(70) % 3
X[np.arange(70), 3 * Y] += 55
SMALL = [bj.Conv2D(5, 3, "relu"), bj.MaxPool2D(2), bj.Flatten(), bj.Dense(3)]


@settings(max_examples=150)
@given(image_networks(), st.sampled_from([3, 4, 7, 18, 37]), st.sampled_from([1, 2, 3]))
def test_random_networks_follow_the_oracle(network, rows, threads):
    check_against_the_oracle(network[1], network[0], rows, 1e-9, dtype="float64", threads=threads)


@pytest.mark.parametrize(("shape", "rows"), [((7, 7, 2), 5), ((41, 37, 9), 19)])
def test_float32_follows_the_oracle(shape, rows):
    check_against_the_oracle(EVERY_KIND, shape, rows, 2e-4)


@settings(max_examples=100)
@given(image_networks())
def test_gradients_equal_pytorchs(network):
    torch, (shape, layers) = pytest.importorskip("torch"), network
    model, rows, y = untrained(layers, shape, 6, dtype="float64")
    weights = [[torch.tensor(array, requires_grad=True) for array in arrays[:2]] for arrays in model.weights]
    ((torch_forward(torch, layers, weights, torch.tensor(rows).double()) - torch.tensor(y)) ** 2).sum().div(
        12
    ).backward()
    expected = [[array.grad.numpy() for array in arrays] for arrays in weights]
    assert_close([arrays[:2] for arrays in model.gradients(rows, y)[1]], expected, 1e-10)


@pytest.mark.parametrize("options", [{}, {"l2": 0.1, "clip_norm": 100}])
def test_a_step_follows_the_gradient_and_moves_the_running_statistics(options):
    model, rows, y = untrained(EVERY_KIND, (7, 7, 2), 9, dtype="float64", optimizer=bj.SGD(0.5), **options)
    before, gradients, seen = model.weights, model.gradients(rows, y)[1], model.transform(rows, 0).reshape(-1, 3)
    expected = [[a - 0.5 * g for a, g in zip(*pair, strict=True)] for pair in zip(before, gradients, strict=True)]
    expected[1][2:] = 0.9 * before[1][2] + 0.1 * seen.mean(axis=0), 0.9 * before[1][3] + 0.1 * seen.var(axis=0, ddof=1)
    assert_close(model.update(rows, y).weights, expected, 1e-12)


@pytest.mark.parametrize("between", [bj.Dropout(0.3), bj.BatchNorm()])
def test_neither_threads_nor_slices_change_a_bit(between, monkeypatch):
    images = RNG.standard_normal((70, 23, 21, 3)).astype(np.float32)
    layers = [bj.Conv2D(9, 3, "relu"), between, bj.MaxPool2D(2), bj.Conv2D(33, 3, "relu", 2, "same"), *SMALL[2:]]
    alone = fit(images, Y, layers, batch_size=45, threads=1)
    for threads in (2, 5, None):
        assert_same_bits(fit(images, Y, layers, batch_size=45, threads=threads), alone)
    monkeypatch.setattr(engine, "SLICE_BYTES", 1 << 20)
    for threads in (1, 2):
        assert_same_bits(fit(images, Y, layers, batch_size=45, threads=threads), alone)


def test_a_slice_of_large_images_still_has_a_tile_for_each_thread(monkeypatch):
    monkeypatch.setattr(engine, "SLICE_BYTES", 1)
    monkeypatch.setattr(engine, "MOST_THREADS", 4)
    for threads in (1, 4):
        learner = learner_of(fit(X, Y, SMALL, epochs=0, threads=threads))
        assert learner.engine._most_rows(512, Source(X.dtype, None)) == threads * TILE_ROWS


def test_batch_norm_on_a_lone_value_goes_by_its_running_statistics():
    plain, boxed = ([*front, bj.BatchNorm(), bj.Flatten(), bj.Dense(3)] for front in ([], [bj.Reshape((1, 1, 3))]))
    found = [
        model.gradients(rows[:1], y[:1])[1]
        for model, rows, y in (untrained([bj.Dense(3), *x], (4,), 2) for x in (plain, boxed))
    ]
    assert_close(*found, 1e-5)


def test_padding_stays_zero_so_a_copy_learns_the_same():
    layers = [bj.Flatten(), bj.Dense(27, "sigmoid"), bj.Reshape((3, 3, 3)), bj.Conv2D(3, 2, "sigmoid"), *SMALL[1:]]
    model = fit(X / 255, Y, layers, l2=0.01, clip_norm=0.1)
    twin = copy.copy(model)
    assert_same_bits(model.update(X / 255, Y), twin.update(X / 255, Y))


def test_every_form_of_an_image_gives_the_same_model():
    model = fit(X, Y, SMALL, scaling="standard", epochs=30, validation=(X[:9], Y[:9]), optimizer=bj.Adam(0.01))
    assert model.score(X, Y) > 0.8
    reference = fit(X, Y, SMALL)
    for images in (X[..., None], X.astype(np.float32), np.asfortranarray(X), X.tolist()):
        assert_same_bits(fit(images, Y, SMALL), reference)
        assert_close(reference.predict_proba(images), reference.predict_proba(X.reshape(70, -1)), 0)
    reshaped = fit(X.reshape(70, -1), Y, [bj.Reshape((9, -1, 1)), *SMALL])
    assert_close(reshaped.predict_proba(X), reference.predict_proba(X), 0)
    assert_same_bits(bj.train_many(SMALL, X, Y, [{}], loss="cross_entropy", epochs=3, batch_size=16)[0], reference)


@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_scaling_goes_by_channel(scaling):
    images = RNG.normal([0, 100], [1, 5], (70, 9, 8, 2)) + np.arange(8)[:, None]
    scaled = fit(images, Y, [bj.Reshape((9, 8, 2)), *SMALL], scaling=scaling, epochs=0).transform(images, 0)
    low, middle, high = np.quantile(images, [0.25, 0.5, 0.75], axis=(0, 1, 2))
    pair = (
        (middle, (high - low) / 1.3489795) if scaling == "robust" else (images.mean((0, 1, 2)), images.std((0, 1, 2)))
    )
    assert_close(scaled, (images - pair[0]) / pair[1], 1e-6)


def test_a_net_may_end_in_a_global_average_and_take_sequences():
    layers = [bj.Conv1D(8, 3, "relu", padding="same"), bj.Conv1D(3, 1), bj.AvgPool1D(9), bj.Flatten()]
    model = fit(X / 255, Y, layers, batch_size=1)
    assert [array.shape for array in model.weights[0]] == [(3, 8, 8), (8,)]
    assert model.history["loss"][-1] < model.history["loss"][0]


def test_summary_and_transform_give_shapes():
    model = fit(X, Y, SMALL, epochs=0)
    assert [line.split()[-2:] for line in model.summary().splitlines()[2:5]] == [
        ["7×6×5", "50"],
        ["3×3×5", "0"],
        ["45", "0"],
    ]
    assert model.transform(X, 1).shape == (70, 3, 3, 5)
    assert repr(bj.Conv2D(4, (3, 2), "relu", 2, "same")) == "Conv2D(4, (3, 2), 'relu', stride=2, padding='same')"


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (
            [bj.Conv2D(2, 9), *SMALL],
            r"layers\[0\], Conv2D\(2, 9\), is given shape \(9, 8\), but needs at least \(9, 9, 1\)",
        ),
        ([SMALL[0], bj.Dense(3)], r"layers\[1\], Dense\(3\), is given shape \(7, 6, 5\).*\(210,\).*Flatten"),
        ([bj.Flatten(), *SMALL], r"layers\[1\].*\(72,\).*\(rows, columns, channels\)"),
        ([bj.Reshape((5, -1)), *SMALL], r"Reshape\(\(5, -1\)\), is given shape \(9, 8\)"),
        ([SMALL[0], bj.MaxPool2D(7), *SMALL[2:]], r"MaxPool2D\(7\).*\(7, 6, 5\).*\(7, 7, 5\)"),
        (SMALL[:2], r"ends in shape \(3, 3, 5\)"),
        ([bj.Conv2D(3, (9, 8), "relu"), bj.Flatten()], "raw scores"),
        ([bj.Conv2D(10**6, 1000, padding="same"), *SMALL[2:]], "bytes"),
    ],
)
def test_shapes_that_do_not_fit_are_named(layers, words):
    with pytest.raises(ValueError, match=words):
        fit(X, Y, layers)


def test_later_images_must_fit():
    with pytest.raises(ValueError, match=r"shape \(8, 9\), but the model takes \(9, 8\)"):
        fit(X, Y, SMALL, epochs=0).predict(X.transpose(0, 2, 1))
    for make in (lambda: bj.Conv2D(1, (1, 2, 3)), lambda: bj.Conv1D(1, 2, stride=0), lambda: bj.Reshape((-1, -1))):
        with pytest.raises(ValueError, match="must"):
            make()


@pytest.mark.unguarded
def test_bytes_stay_bytes():
    images, y = np.zeros((20_000, 16, 16), np.uint8), np.arange(20_000) % 3
    assert peak_bytes(lambda: fit(images, y, SMALL, epochs=1)) < images.nbytes / 3


def test_a_dense_net_compiles_no_image_code():
    code = """
        from backjit.cpu import calls
        compile_kernel, seen = calls.compile_kernel, set()
        calls.compile_kernel = lambda kernel, *rest: seen.add(kernel.__module__) or compile_kernel(kernel, *rest)
        from tests.helpers import *
        fit(*blobs())
        print(seen)
    """
    modules = python(code).stdout
    assert "dense" in modules
    assert not any(name in modules for name in ("convolution", "pooling", "channel_norm"))
