"""`y` as users hold it."""

import numpy as np
import pandas as pd
import pytest

import backjit as bj
from tests.helpers import assert_same_bits, blobs, fit, flat

X, Y = blobs()
GOOD = {"optimizer": bj.Adam(0.05), "epochs": 10}
ONE = [bj.Dense(1)]


@pytest.mark.parametrize(
    "classes",
    [
        np.int32([0, 1, 2]),
        np.uint8([3, 7, 255]),
        np.int8([-128, 0, 127]),
        np.int64([3, 7, 1000]),
        np.uint64([1, 2**63, 2**64 - 1]),
        np.float32([-1, 0, 5]),
        np.array(["ant", "bee", "cat"]),
        np.array(["ant", "bee", "cat"], object),
    ],
    ids=repr,
)
def test_labels_come_back_as_they_went_in(classes):
    model = fit(X, classes[Y], **GOOD)
    assert_same_bits(model, fit(X, Y, **GOOD))
    assert model.predict(X).dtype == model.classes.dtype == classes.dtype
    np.testing.assert_array_equal(model.predict(X), classes[Y])
    assert model.score(X, classes[Y]) == 1


@pytest.mark.parametrize("hold", [list, pd.Series, pd.Categorical, pd.DataFrame, lambda y: y[:, None]])
def test_containers_of_labels(hold):
    names = np.array(["ant", "bee", "cat"])[Y]
    assert fit(X, hold(names), **GOOD).predict(X).tolist() == names.tolist()


@pytest.mark.parametrize("classes", [[False, True], [-1, 1], ["no", "yes"]])
@pytest.mark.parametrize("loss", ["binary_cross_entropy", "squared"])
def test_one_output_stands_for_the_larger_label(loss, classes):
    y = np.array(classes)[1 * (Y == 2)]
    model = fit(X, y, ONE, loss=loss, classes=classes[::-1], optimizer=bj.Adam(0.02), epochs=40)
    np.testing.assert_array_equal(model.predict(X), y, strict=True)
    np.testing.assert_array_equal(model.decision_function(X) >= (0.5 if loss == "squared" else 0), Y == 2)


def test_squared_loss_classifies_one_hot_when_given_classes():
    model = fit(X, Y, loss="squared", classes=[0, 1, 2], **GOOD)
    regressor = fit(X, np.eye(3)[Y], loss="squared", **GOOD)
    np.testing.assert_array_equal(flat(model.weights), flat(regressor.weights))
    assert model.history["loss"] == regressor.history["loss"]
    assert model.score(X, Y) > 0.9
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(X)


def test_one_hot_targets_are_the_same_as_labels():
    model = fit(X, np.eye(3)[Y], classes=["z", "y", "x"], **GOOD)
    assert_same_bits(model, fit(X, Y, **GOOD))
    assert model.predict(X[:3]).tolist() == ["z", "y", "x"]
    assert model.score(X, np.eye(3)[Y]) == 1


def test_multilabel():
    y = np.column_stack([Y == 0, Y != 1, Y == 2])
    model = fit(X, y, loss="binary_cross_entropy", **GOOD)
    np.testing.assert_array_equal(model.predict(X), y, strict=True)
    y[0, 0] = False
    assert model.score(X, y) == pytest.approx(89 / 90)


def test_a_column_of_targets_is_the_same_as_a_list():
    listed, column = (fit(X, y, ONE, loss="squared") for y in (X[:, 0], X[:, :1]))
    assert_same_bits(listed, column)
    assert listed.predict(X).shape == column.predict(X).shape == (90,)
    assert listed.score(X, X[:, :1]) == column.score(X, X[:, 0])


def test_classes_may_name_more_than_y_has():
    assert fit(X, np.full(90, 4), classes=[4, 2, 9]).classes.tolist() == [2, 4, 9]


def spoil(y, value):
    y = list(y)
    y[7] = value
    return y


@pytest.mark.parametrize(
    ("y", "options", "words"),
    [
        (np.zeros(90), {}, "only one class"),
        (X[:, 0], {}, "needs labels, not continuous"),
        (spoil(Y, np.nan), {}, "y at row 7 is NaN"),
        (spoil(Y, None), {}, "y at row 7 is None"),
        (spoil(Y.astype(str), np.nan), {}, "y at row 7 is nan"),
        (spoil(Y, 3), {}, "3 units, but y has 4 classes"),
        (spoil(Y, 3), {"classes": [0, 1, 2]}, r"y at row 7 is 3, which is not among the classes \[0, 1, 2\]"),
        (Y % 2, {}, "3 units, but y has 2 classes"),
        (Y, {"loss": "binary_cross_entropy"}, "use loss='cross_entropy'"),
        (Y, {"loss": "squared"}, "y has 1 columns, but the last layer has 3 units"),
        (spoil(X[:, :3], [0, np.inf, 0]), {"loss": "squared"}, "y at row 7, column 1 is infinite"),
        (spoil(X[:, :3], [0, 0, 1e39]), {"loss": "squared"}, "y at row 7, column 2 is 1e.39, which is too large"),
        (spoil(np.eye(3)[Y], [1, 1, 0]), {}, "y at row 7 sums to 2"),
        (spoil(np.eye(3)[Y], [0, 2, 0]), {"loss": "binary_cross_entropy"}, "y at row 7, column 1 is 2"),
        (np.zeros((90, 2, 2)), {}, "y must have 1 or 2 dimensions"),
    ],
)
def test_bad_targets(y, options, words):
    with pytest.raises(ValueError, match=words):
        fit(X, y, **options)
