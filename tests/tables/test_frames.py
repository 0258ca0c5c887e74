"""Tables as users hold them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import backjit as bj
from backjit.tables import encoding
from tests.helpers import assert_close, assert_same_bits, peak_bytes

RNG, ROWS = np.random.default_rng(0), 1200
START = datetime.datetime(2020, 1, 1)
COLUMNS = {
    "size": [
        None if gap else size for size, gap in zip(RNG.normal(size=ROWS).tolist(), RNG.random(ROWS) < 0.1, strict=True)
    ],
    "count": RNG.choice([1, 2, 30, None], ROWS).tolist(),
    "flag": RNG.choice([True, False, None], ROWS).tolist(),
    "colour": RNG.choice(["red", "green", "blue", None], ROWS).tolist(),
    "day": [
        START + datetime.timedelta(hours=hours) if hours % 50 else None
        for hours in RNG.integers(0, 9000, ROWS).tolist()
    ],
    "name": [f"row {row}" for row in range(ROWS)],
}
FRAME = pd.DataFrame(COLUMNS)
Y = ((FRAME.colour == "red") ^ FRAME["size"].isna()).to_numpy()


def quick(X, y=Y, **options):
    return bj.train_mlp(X, y, **{"ensemble": 1, "hidden": 16, "epochs": 2} | options)


FORMS = {
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categories": lambda: pl.DataFrame(COLUMNS).cast({"colour": pl.Categorical, "day": pl.Datetime("ns")}),
    "nullable": lambda: FRAME.convert_dtypes(),
    "objects": lambda: FRAME.astype(object),
    "categories": lambda: FRAME.astype({"colour": "category"}),
    "zoned": lambda: FRAME.assign(day=FRAME.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "text": lambda: FRAME.assign(day=FRAME.day.dt.strftime("%Y-%m-%d %H:%M"), size=FRAME["size"].map(repr, "ignore")),
    "array": lambda: FRAME.to_numpy(),
    "lists": lambda: [list(row) for row in zip(*COLUMNS.values(), strict=True)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model_and_answers(form):
    model, other = quick(FRAME), FORMS[form]()
    assert_same_bits(quick(other), model)
    np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(FRAME))


@pytest.mark.parametrize("y", [Y, (FRAME.day.dt.day_of_week > 4).to_numpy(), (FRAME.day.dt.hour < 7).to_numpy()])
def test_categories_gaps_and_the_calendar_are_learned(y):
    assert bj.train_mlp(FRAME[:900], y[:900], ensemble=1).score(FRAME[900:], y[900:]) > 0.95


def test_later_rows_may_differ_in_order_and_hold_unknowns():
    model = quick(FRAME)
    assert model.columns == tuple(COLUMNS)
    assert "read as categories: ['colour']\nignored" in model.summary()
    assert "no value in them comes twice: ['name']" in model.summary()
    np.testing.assert_array_equal(model.predict_proba(FRAME.drop(columns="name")), model.predict_proba(FRAME))
    np.testing.assert_array_equal(model.predict_proba(FRAME.iloc[:, ::-1].assign(extra=1)), model.predict_proba(FRAME))
    strangers = [model.predict_proba(FRAME[:9].assign(colour=colour)) for colour in ("mauve", "teal", 7)]
    assert_close(strangers[0], strangers[1], 0)
    assert_close(strangers[0], strangers[2], 0)
    blanks = [
        kind({name: [blank] for name in COLUMNS}) for kind in (pd.DataFrame, pl.DataFrame) for blank in (None, np.nan)
    ]
    assert len({model.predict_proba(blank).tobytes() for blank in blanks}) == 1


def test_codes_have_one_name_whatever_their_type():
    codes = RNG.integers(0, 5, ROWS)
    model = quick(
        pd.DataFrame({"code": pd.Categorical(codes)}), pd.DataFrame({"y": codes % 3 + 1}, dtype="category"), epochs=20
    )
    for column in (codes, codes.astype(float), codes.astype(str)):
        np.testing.assert_array_equal(model.predict(pd.DataFrame({"code": column})), codes % 3 + 1)


@pytest.mark.parametrize(
    ("trained_on", "later"),
    [
        (["007", "011", "100"], [7, 11, 100]),
        (pd.Categorical([-1, 0, 10]), ["-1.0", "0.0", "10.0"]),
        ([True, False, None], ["True", "False", None]),
        (pd.Categorical([True, False, None]), [1, 0, np.nan]),
        (pd.Categorical(days := pd.date_range("2020-01-01", periods=3)), days),
        (pd.period_range("2020-01-01", periods=3, freq="D"), ["2020/01/01", "2020/01/02", "2020/01/03"]),
    ],
)
def test_a_column_may_come_back_in_another_type(trained_on, later):
    model = quick(pd.DataFrame({"a": trained_on}).iloc[np.arange(60) % 3], np.arange(60) % 3, epochs=100)
    assert model.predict(pd.DataFrame({"a": later})).tolist() == [0, 1, 2]


def test_amounts_in_text_are_numbers_and_local_dates_are_refused():
    amounts = RNG.integers(0, 10**6, ROWS)
    assert_same_bits(*(quick(pd.DataFrame({"a": column}), amounts > 5e5) for column in (amounts, amounts.astype(str))))
    with pytest.raises(ValueError, match="column 'day', whose day and month"):
        quick(FRAME.assign(day=FRAME.day.dt.strftime("%m/%d/%Y")))


@pytest.mark.parametrize(
    "spell",
    [
        "{:,.2f}".format,
        "{:,.0f}".format,
        "${:.2f}".format,
        "{:.1f}%".format,
        "{:.0f} kg".format,
        lambda amount: f"{amount:,.2f} €".translate(str.maketrans(".,", ",.")),
        *(
            lambda days, form=form: f"{START + datetime.timedelta(days):{form}}"
            for form in ("%d/%m/%Y", "%d.%m.%y", "%a, %d-%b-%y %H:%M")
        ),
    ],
)
def test_amounts_and_dates_in_local_forms_are_refused_unless_categorical(spell):
    frame = FRAME.assign(a=[*map(spell, np.linspace(1, 3000, ROWS).tolist())])
    with pytest.raises(ValueError, match=r"such as '.*' in column 'a'.*convert them"):
        quick(frame)
    assert quick(frame.astype({"a": "category"})).columns[-1] == "a"


@pytest.mark.parametrize("form", ["10.0.{}.1", "1.{}.2", "{0} Road{0}", "C{}", "{}A", "May {} Ltd", "{},1,2"])
def test_codes_with_digits_stay_categories(form):
    assert (
        "read as categories: ['a']"
        in quick(pd.DataFrame({"a": [*map(form.format, range(10))] * 60 + [*map(form.format, range(600))]})).summary()
    )


def test_a_mark_among_whole_amounts_is_named_but_a_lettered_code_is_not():
    rest = [str(row) for row in range(1, ROWS)]
    with pytest.raises(ValueError, match=r"row 0, column 'a' is '\?'"):
        quick(FRAME.assign(a=["?", *rest]))
    assert "['name', 'a']" in quick(FRAME.assign(a=["C536", *rest])).summary()


def test_many_categories_go_as_sparse_rows_to_the_same_model(monkeypatch):
    frame = pd.DataFrame({"name": [f"shop {row % 400}" for row in range(ROWS)]})
    model = quick(frame, dtype="float64")
    monkeypatch.setattr(encoding, "MOST_DENSE_FLAGS", 1000)
    dense = quick(frame, dtype="float64")
    assert_close(model.weights, dense.weights, 1e-9)


@pytest.mark.unguarded
def test_unique_strings_take_little_memory():
    rows = 40_000
    frame = pd.DataFrame({"id": [f"id{row}" for row in range(rows)], "pair": [f"p{row // 2}" for row in range(rows)]})
    assert peak_bytes(lambda: quick(frame, np.arange(rows) % 2, epochs=1)) < 1000 * rows


def test_masked_values_are_missing_and_the_callers_array_is_left_alone():
    values = RNG.standard_normal((ROWS, 3))
    gaps = np.where(mask := values > 1, np.nan, values)
    gaps.flags.writeable = False
    assert_same_bits(quick(np.ma.array(values, mask=mask)), quick(gaps))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": np.r_[0, np.inf, np.zeros(ROWS - 2)]}, "row 1, column 'size' is infinite"),
        ({"size": ["?", *(f"{row}.5" for row in range(1, ROWS))]}, r"row 0, column 'size' is '\?'.*numbers"),
        ({"size": [[1]] * ROWS}, "column 'size'"),
    ],
)
def test_a_bad_cell_is_named_in_training_and_later(change, words):
    for use in (quick, quick(FRAME).predict):
        with pytest.raises((ValueError, TypeError), match=words):
            use(FRAME.assign(**change))


def test_other_errors():
    with pytest.raises(ValueError, match="nothing to learn"):
        quick(FRAME[["name"]])
    with pytest.raises(ValueError, match=r"lacks \['size'\]"):
        quick(FRAME).predict(FRAME.drop(columns="size"))
    with pytest.raises(ValueError, match="number in column 'day', but training had a date"):
        quick(FRAME).predict(FRAME.assign(day=3.0))
