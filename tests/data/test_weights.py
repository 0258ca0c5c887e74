"""Sample and class weights."""

import numpy as np
import pytest

import backjit as bj
from tests.helpers import LAYERS, assert_close, assert_same_bits, blobs, fit
from tests.reference import network as reference

X, Y = blobs()
COUNTS = np.random.default_rng(0).integers(0, 4, len(Y))
EXACT = {"dtype": "float64", "optimizer": bj.SGD(0.01)}


def test_whole_weights_on_the_full_batch_repeat_rows():
    weighted = fit(X, Y, sample_weight=COUNTS, class_weight="balanced", batch_size="full", **EXACT)
    repeated = fit(X.repeat(COUNTS, 0), Y.repeat(COUNTS), class_weight="balanced", batch_size="full", **EXACT)
    assert_close(weighted.weights, repeated.weights, 1e-12)
    assert_close(weighted.history["loss"], repeated.history["loss"], 1e-12)
    assert weighted.score(X, Y, COUNTS) == pytest.approx(repeated.score(X.repeat(COUNTS, 0), Y.repeat(COUNTS)))


def test_weights_count_at_batch_size_one():
    weights, start = (COUNTS + 1) * 1e300, fit(X, Y, epochs=0).weights
    model = fit(X, Y, sample_weight=weights, batch_size=1, shuffle=False, epochs=1, **EXACT)
    scaled = (COUNTS + 1) / (COUNTS + 1).mean()
    expected, _ = reference.train(
        LAYERS, start, X, np.eye(3)[Y], "cross_entropy", bj.SGD(0.01), [np.arange(90)], 1, scaled
    )
    assert_close(model.weights, expected, 1e-12)


def test_rows_of_weight_zero_have_no_effect():
    keep, spoilt, y = COUNTS > 0, X.copy(), Y.astype(float)
    spoilt[~keep], y[~keep] = np.nan, 7.5
    assert_same_bits(fit(spoilt, y, sample_weight=keep), fit(X[keep], Y[keep]))
    spoilt[np.flatnonzero(keep)[-1], 2] = np.inf
    with pytest.raises(ValueError, match=f"row {np.flatnonzero(keep)[-1]}, column 2"):
        fit(spoilt, y, sample_weight=keep)


def test_class_weights_are_sample_weights():
    y = np.array(["a", "b", "c"])[np.minimum(np.arange(90) // 10, 2)]
    by_row = {"a": 7, "b": 7, "c": 1}
    expected = fit(X, y, sample_weight=[by_row[label] for label in y], **EXACT)
    for class_weight in ({"a": 7, "b": 7}, "balanced"):
        assert_close(fit(X, y, class_weight=class_weight, **EXACT).weights, expected.weights, 1e-12)


def test_the_callers_weights_are_not_written():
    weights = COUNTS.astype(float)
    fit(X, Y, sample_weight=weights)
    np.testing.assert_array_equal(weights, COUNTS)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sample_weight": np.where(np.arange(90) == 4, -1, 1)}, "sample_weight at row 4 is -1.*negative"),
        ({"sample_weight": np.where(np.arange(90) == 4, np.nan, 1)}, "sample_weight at row 4 is NaN"),
        ({"sample_weight": np.zeros(90)}, "zero for all rows"),
        ({"sample_weight": np.ones(89)}, r"90 rows.*\(89,\)"),
        ({"class_weight": {5: 1}}, r"class_weight names \[5\]"),
        ({"class_weight": {1: -2}}, r"class_weight\[1\] must be at least 0"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "every row with a weight of zero"),
        ({"class_weight": "auto"}, "'balanced', not 'auto'"),
        ({"class_weight": "balanced", "loss": "squared", "layers": [bj.Dense(1)]}, "needs one label for each row"),
    ],
)
def test_bad_weights(options, words):
    with pytest.raises(ValueError, match=words):
        fit(X, Y, **options)
