"""Text is read as what it means, or refused."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import backjit as bj
from backjit.sklearn import NetClassifier
from tests.helpers import assert_same_bits, peak_bytes

RNG = np.random.default_rng(0)
Y = np.arange(300) % 3


def column(values):
    return pd.DataFrame({"a": values})


def quick(X, y=Y, **options):
    return bj.train_mlp(X, y, **{"ensemble": 1, "hidden": 16} | options)


def test_spaces_make_no_category_but_letter_case_may():
    genotypes = np.array(["AA", "Aa", "aa"])[Y]
    model = quick(column(genotypes))
    assert model.score(column(genotypes), Y) == 1
    assert_same_bits(quick(column([" " * (row % 2) + text for row, text in enumerate(genotypes)])), model)


@pytest.mark.parametrize(
    ("trained_on", "later"),
    [
        (["Red", "Dark green", "Blue"], ["RED", " dark  green", "blue "]),
        ([0.1, 0.2, 1.8], np.float32([0.1, 0.2, 1.8])),
        ([7, 8, 9], [Decimal("7.00"), Decimal("8.00"), Decimal("9.00")]),
        (2**60 + np.arange(3), pd.array([*(2**60 + np.arange(3)), None], "Int64")),
    ],
)
def test_another_spelling_takes_its_only_match(trained_on, later):
    assert quick(column(pd.Categorical(np.array(trained_on)[Y]))).predict(column(later))[:3].tolist() == [0, 1, 2]


def test_labels_that_differ_only_in_case_or_spaces_must_be_named():
    for labels in (["yes", "Yes", "no"], ["yes", "yes ", "no"]):
        with pytest.raises(ValueError, match="differ only in case or spaces"):
            quick(column(Y), np.array(labels)[Y])
        assert len(quick(column(Y), np.array(labels)[Y], classes=labels).classes) == 3


@pytest.mark.parametrize("form", [" %Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%Y-%m-%d %I:%M %p", "%F %T UTC"])
def test_dates_with_one_meaning_are_read(form):
    days = pd.Series(pd.date_range("2021-01-01", periods=300))
    assert_same_bits(quick(column(days.dt.strftime(form.replace("%F %T", "%Y-%m-%d %H:%M:%S")))), quick(column(days)))


@pytest.mark.parametrize("form", ["{:.2f}kg", "{:.1f}°C", "USD {:.2f}", "{:.0f} m2"])
def test_amounts_with_units_are_refused(form):
    with pytest.raises(ValueError, match="column 'a'"):
        quick(column([form.format(amount) for amount in RNG.uniform(1, 900, 300)]))


@pytest.mark.parametrize("mark", ["?", "NA", "-"])
def test_a_mark_among_numbers_that_repeat_is_named(mark):
    with pytest.raises(ValueError, match="row 2, column 'a'"):
        quick(column(["1", "2", mark, *map(str, np.arange(297) % 60)]))


def test_free_text_is_learned_through_its_words():
    filler = RNG.choice([f"word{number}" for number in range(50)], (900, 4))
    y = np.arange(900) % 3
    X = column(
        [f"{' '.join(words)}, {['Great', 'poor', 'fine!'][label]}" for words, label in zip(filler, y, strict=True)]
    )
    model = quick(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.97
    assert "read as words: ['a']" in model.summary()


def test_thousands_of_rare_categories_are_learned_without_leaking_the_target():
    codes, signs = RNG.integers(3000, size=24_000), RNG.integers(2, size=3000)
    X = column(pd.Categorical(codes)).assign(noise=pd.Categorical(RNG.integers(9000, size=24_000)))
    assert quick(X[:20_000], signs[codes[:20_000]]).score(X[20_000:], signs[codes[20_000:]]) > 0.95


FRAME = pd.DataFrame({"x": Y + RNG.standard_normal(300), "z": RNG.standard_normal(300)})
FITS = [quick, bj.train_perceptron, lambda X, y: NetClassifier(ensemble=1, random_state=0).fit(X, y)]


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("form", [pa.Table.from_pandas, lambda frame: frame.to_dict("records")])
def test_arrow_tables_and_records_are_frames(fit, form):
    expected = fit(FRAME, Y).predict(FRAME)
    np.testing.assert_array_equal(fit(form(FRAME), Y).predict(form(FRAME)), expected)


def test_a_few_rows_are_read_as_many_are():
    frame = FRAME.assign(colour=np.array(["red", None, "blue"])[Y], x=FRAME.x.mask(FRAME.z > 0))
    model = quick(frame)
    expected = model.predict_proba(frame)[:6]
    for few in (frame[:6], pl.from_pandas(frame[:6]), frame[:6].iloc[:, ::-1].to_dict("records")):
        np.testing.assert_allclose(model.predict_proba(few), expected, atol=1e-6)


@pytest.mark.parametrize("fit", FITS)
def test_a_lazy_frame_is_told_to_collect(fit):
    with pytest.raises(TypeError, match="collect"):
        fit(pl.from_pandas(FRAME).lazy(), Y)


@pytest.mark.unguarded
def test_a_sparse_frame_stays_sparse_and_keeps_its_names():
    from scipy.sparse import random_array

    matrix = random_array((20_000, 200), density=0.001, rng=0)
    frame = pd.DataFrame(
        {f"c{j}": pd.arrays.SparseArray(own, fill_value=0) for j, own in enumerate(matrix.toarray().T)}
    )
    model = quick(frame, y := np.arange(20_000) % 2, epochs=1)
    assert peak_bytes(lambda: quick(frame, y, epochs=1)) < 20_000 * 200 * 2
    np.testing.assert_array_equal(model.predict_proba(frame.iloc[:9, ::-1]), model.predict_proba(matrix.tocsr()[:9]))


@pytest.mark.parametrize("names", [pd.date_range("2020", periods=2), [1.0, np.nan], [("v", 4), ("v", 5)]], ids=str)
def test_odd_column_names_are_saved(names, tmp_path):
    frame = FRAME.set_axis(names, axis=1)
    (model := quick(frame)).save(tmp_path / "model")
    np.testing.assert_array_equal(bj.load(tmp_path / "model").predict(frame.iloc[:, ::-1]), model.predict(frame))
