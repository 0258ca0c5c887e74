"""Residual blocks, against the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backjit as bj
from tests.helpers import assert_close, assert_same_bits, blobs, fit, onnx_session
from tests.images import RESIDUAL, check_against_the_oracle

WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 9, 17, 33])


@st.composite
def blocks(draw, width, image, depth=0):
    """Layers that keep this many columns or channels. Sigmoids show any padding that leaks."""

    def product(units):
        return bj.Conv2D(units, 2, "sigmoid", padding="same") if image else bj.Dense(units, "sigmoid")

    layers = []
    for kind in draw(st.lists(st.sampled_from(["products", "norm", "activation", "block", "block"]), max_size=3)):
        if kind == "products":
            layers += [product(draw(WIDTHS)), product(width)]
        elif kind == "block" and depth < 2:
            layers.append(bj.Residual(*(draw(blocks(width, image, depth + 1)) for _ in range(2))))
        else:
            layers.append(bj.BatchNorm() if kind == "norm" else bj.Activation("sigmoid"))
    return layers


@settings(max_examples=25)
@given(st.data(), WIDTHS, st.booleans())
def test_random_nested_blocks_follow_the_oracle(data, width, image):
    block = bj.Residual(data.draw(blocks(width, image)), data.draw(blocks(width, image)))
    layers = [*data.draw(blocks(width, image)), block, bj.Flatten(), bj.Dense(3)]
    check_against_the_oracle(layers, (3, 2, width) if image else (width,), 11, 1e-10, dtype="float64")


@pytest.mark.parametrize("batch_size", [16, "full"])
def test_blocks_learn_to_the_same_bits_on_any_threads_and_survive_files(batch_size, tmp_path):
    X, y = blobs(700, 18)
    images = X.reshape(-1, 3, 3, 2)
    options = {"batch_size": batch_size, "optimizer": bj.Adam(0.02), "epochs": 20}
    model = fit(images, y, RESIDUAL, threads=1, **options)
    assert model.score(images, y) > 0.95
    assert_same_bits(fit(images, y, RESIDUAL, threads=3, **options), model)
    model.save(tmp_path / "model")
    assert_same_bits(bj.load(tmp_path / "model").update(images, y), model.update(images, y))
    model.to_onnx(tmp_path / "model.onnx")
    [scores] = onnx_session(tmp_path / "model.onnx").run(["scores"], {"X": images})
    assert_close(scores, model.decision_function(images), 1e-5)


def test_a_block_is_one_layer_in_transform_and_in_the_summary():
    X, y = blobs()
    model = fit(X, y, [bj.Residual([bj.Dense(7, "relu"), bj.Dense(5)]), bj.Dense(3)])
    (W, b), (V, c), _ = model.weights
    assert_close(model.transform(X), X + np.maximum(X @ W + b, 0) @ V + c, 1e-5)
    assert model.summary().splitlines()[2].split()[-2:] == ["5", "82"]
