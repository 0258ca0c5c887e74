"""`RandomFlip` and `RandomShift`."""

from collections import Counter

import numpy as np
import pytest

import backjit as bj
from backjit.cpu import engine
from tests.helpers import assert_close, assert_same_bits, fit
from tests.images import images_seen

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((50, 6, 7, 2)).astype(np.float32), np.arange(50) % 3
NET = [bj.Conv2D(4, 3, "relu"), bj.GlobalAvgPool(), bj.Dense(3)]
AUGMENTED = [bj.RandomFlip(), bj.RandomShift(2), *NET]


@pytest.mark.parametrize("shape", [(5, 4), (4, 5, 3), (3, 1, 17)])
def test_half_of_the_images_are_mirrored(shape):
    images = RNG.standard_normal((200, *shape))
    seen = images_seen([bj.RandomFlip()], images)
    is_mirrored = [np.allclose(found, image[:, ::-1]) for found, image in zip(seen, images, strict=True)]
    is_kept = [np.allclose(found, image) for found, image in zip(seen, images, strict=True)]
    assert all(np.logical_or(is_mirrored, is_kept))
    if shape[1] > 1:
        assert 75 < sum(is_mirrored) < 125


@pytest.mark.parametrize(("shape", "pixels"), [((5, 4), 1), ((4, 5, 3), 2), ((2, 3, 9), 4)])
def test_every_shift_is_drawn_and_the_edge_fills_the_gap(shape, pixels):
    images = RNG.standard_normal((600, *shape))
    height, width = shape[:2]
    shifts = Counter()
    for found, image in zip(images_seen([bj.RandomShift(pixels)], images), images, strict=True):
        padded = np.pad(image, [(pixels, pixels), (pixels, pixels), (0, 0)][: image.ndim], "edge")
        places = np.ndindex(2 * pixels + 1, 2 * pixels + 1)
        matches = [(y, x) for y, x in places if np.allclose(found, padded[y : y + height, x : x + width])]
        assert matches
        shifts.update(matches)
    assert len(shifts) == (2 * pixels + 1) ** 2


def test_prediction_and_the_callers_images_are_left_alone():
    images = X.copy()
    model = fit(images, Y, AUGMENTED)
    np.testing.assert_array_equal(images, X)
    plain = fit(X, Y, NET, epochs=0, initial_weights=model.weights)
    assert_close(model.decision_function(X), plain.decision_function(X), 0)


def test_only_the_seed_decides_the_moves(monkeypatch, tmp_path):
    model = fit(X, Y, AUGMENTED, threads=1)
    assert model.history != fit(X, Y, NET).history
    assert_same_bits(fit(X, Y, AUGMENTED, threads=3), model)
    model.save(tmp_path / "model")
    assert_same_bits(bj.load(tmp_path / "model").update(X, Y), model.update(X, Y))
    whole = fit(X, Y, AUGMENTED, batch_size=50)
    monkeypatch.setattr(engine, "SLICE_BYTES", 1)
    assert_same_bits(fit(X, Y, AUGMENTED, batch_size=50), whole)


def test_augmentation_must_see_the_images():
    with pytest.raises(ValueError, match="before every layer with weights"):
        fit(X, Y, [NET[0], bj.RandomFlip(), *NET[1:]])
    with pytest.raises(ValueError, match="put a Reshape before it"):
        fit(X.reshape(50, -1), Y, [bj.RandomShift(1), bj.Dense(3)])
