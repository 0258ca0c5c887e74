"""`X` as users hold it."""

import numpy as np
import pandas as pd
import pytest

import backjit as bj
from backjit.cpu import jit
from tests.helpers import assert_same_bits, blobs, fit

X, Y = blobs()
COUNTS = np.abs(X * 3).astype(np.uint8)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def in_records(array):
    """A view with strides that are no multiple of the item's size."""
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": in_records,
    "big-endian": lambda a: a.astype(">f4"),
    "masked": np.ma.masked_invalid,
    "frame": pd.DataFrame,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same_model_and_compiles_nothing(layout, monkeypatch):
    expected = fit(X, Y)
    answers = expected.predict_proba(X)
    monkeypatch.setattr(jit, "CFunc", None)
    held = layout(X)
    model = fit(held, Y)
    assert_same_bits(model, expected)
    np.testing.assert_array_equal(model.predict_proba(held), answers)
    np.testing.assert_array_equal(held, X)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", "bool", "float16", "float64", "longdouble", "object"])
def test_any_dtype_gives_the_model_of_its_float32_copy(dtype):
    held = COUNTS.astype(dtype)
    assert_same_bits(fit(held, Y), fit(held.astype(np.float32), Y))


def test_lists_and_memory_maps(tmp_path):
    np.save(tmp_path / "X.npy", X)
    for held in (X.tolist(), np.load(tmp_path / "X.npy", mmap_mode="r")):
        assert_same_bits(fit(held, Y.tolist()), fit(X, Y))


@pytest.mark.parametrize(
    ("value", "words"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e39, "1e.39, which is too large for float32")]
)
def test_a_bad_value_is_named_with_its_place(value, words):
    spoilt = X.astype(float)
    spoilt[61, 3] = value
    model = fit(X, Y)
    attempts = [
        lambda: fit(spoilt, Y),
        lambda: fit(spoilt, Y, epochs=0),
        lambda: model.predict(spoilt),
        lambda: model.predict_proba(spoilt),
        lambda: model.transform(spoilt),
        lambda: model.score(spoilt, Y),
        lambda: model.gradients(spoilt, Y),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match=f"X at row 61, column 3 is {words}"):
            attempt()
    assert len(model.predict(X)) == len(X)


@pytest.mark.parametrize(
    ("held", "error", "words"),
    [
        (X[:0], ValueError, "0 rows and 5 columns"),
        (X[:, :0], ValueError, "90 rows and 0 columns"),
        (X[:, 0], ValueError, r"2 dimensions.*\(90,\)"),
        (X[:, :, None], ValueError, r"ends in steps, 5 for row 0.*Flatten"),
        (X[:80], ValueError, "X has 80 rows, but y has 90"),
        ([[1, 2], [3]], ValueError, "X must have rows of one length"),
        ([[1, 2], [3, "4"]], ValueError, "X at row 1, column 1 is '4'"),
        ([[1, None]], ValueError, "X at row 0, column 1 is None"),
        (
            pd.DataFrame({"a": [1.0, 2], "b": pd.array([1, None], "Int64")}),
            ValueError,
            "X at row 1, column 'b' is <NA>",
        ),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), ValueError, "X at row 1, column 0 is masked"),
        (X.astype(complex), TypeError, "X must hold real numbers, not complex128"),
        (None, TypeError, "X must be an array"),
    ],
)
def test_what_is_not_a_table_of_numbers(held, error, words):
    with pytest.raises(error, match=words):
        fit(held, Y)


def test_the_wrong_width_at_predict():
    with pytest.raises(ValueError, match="X has 4 columns, but the model was trained on 5"):
        fit(X, Y).predict(X[:, :4])


def test_a_frames_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = fit(frame, Y)
    for held in (frame[list("ebcad")], frame.assign(note="extra")):
        np.testing.assert_array_equal(model.predict_proba(held), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"lacks \['c'\]"):
        model.predict(frame.rename(columns={"c": "z"}))


def test_scores_that_overflow_are_an_error():
    model = fit(X, Y, [bj.Dense(3)], epochs=0, initial_weights=[(np.full((5, 3), 9), np.zeros(3))])
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.raises(ValueError, match="overflow float32"):
            method(np.full((1, 5), 3e38, np.float32))
