"""`update` and `resume` learn from what the first rows lacked."""

import pickle

import numpy as np
import pandas as pd
import pytest

import backjit as bj
from tests.helpers import assert_close, assert_same_bits, blobs

ROWS = 600
NOISE, LATER = np.random.default_rng(0).standard_normal((2, ROWS))
FIRST = pd.DataFrame(
    {
        "noise": NOISE,
        "wide": NOISE[::-1],
        "constant": 1.0,
        "empty": None,
        "colour": ["red", "blue"] * (ROWS // 2),
        "shop": [f"shop {row % 50}" for row in range(ROWS)],
        "note": [f"a {['cat', 'dog', 'owl'][row % 3]} on day {row}" for row in range(ROWS)],
    }
)
Y = LATER > 0
CHANGES = {
    "a far range": {"wide": 100 + LATER},
    "a constant that varies": {"constant": 1 + LATER},
    "an empty column of numbers": {"empty": 1000 + LATER},
    "an empty column of categories": {"empty": np.where(Y, "up", "down")},
    "gaps": {"wide": np.where(Y, np.nan, 0)},
    "few categories": {"colour": np.where(Y, "teal", "mauve")},
    "many categories": {"shop": np.where(Y, "kiosk", "stall")},
    "words": {"note": [f"a {'fox' if yes else 'hen'} on day {row}" for row, yes in enumerate(Y)]},
}


def first_model(y=NOISE > 0):
    return bj.train_mlp(FIRST, y, ensemble=2, hidden=32, epochs=3, optimizer=bj.Adam(0.01), validation=None)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("method", ["update", "resume"])
def test_what_the_first_rows_lacked_is_learned(change, method, tmp_path):
    model, later = first_model(), FIRST.assign(**CHANGES[change])
    if method == "resume":
        model.resume(later[:500], Y[:500], 10)
    else:
        for start in [*range(0, 500, 50)] * 10:
            model.update(later[start : start + 50], Y[start : start + 50])
    assert model.score(later[500:], Y[500:]) > 0.88
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(bj.load(tmp_path / "model").predict_proba(later), model.predict_proba(later))


@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
@pytest.mark.parametrize("change", CHANGES)
def test_growing_changes_no_prediction(change):
    model = first_model(3 * NOISE)
    before = model.predict(FIRST)
    assert_close(model.resume(FIRST.assign(**CHANGES[change]), 3 * NOISE, 0).predict(FIRST), before, 1e-5)


def test_a_category_is_learned_one_row_at_a_time():
    model, later = first_model(), FIRST.assign(**CHANGES["many categories"])
    for row in range(400):
        model.update(later[row : row + 1], Y[row : row + 1])
    assert model.score(later[400:], Y[400:]) > 0.9


@pytest.mark.parametrize("regresses", [False, True])
def test_a_stream_learns_from_one_row(regresses):
    X, y = blobs(2500)
    X = X * 50 + 1000
    y = 30 * X[:, 0] - 20 * X[:, 1] - 10_000 if regresses else y
    task = {"task": "regression"} if regresses else {"classes": range(3)}
    model = bj.train_mlp(X[:1], y[:1], epochs=0, ensemble=1, **task)
    for start in range(0, 2000, 5):
        model.update(X[start : start + 5], y[start : start + 5])
    assert model.score(X[2000:], y[2000:]) > 0.9


def test_later_targets_may_be_far_larger_and_negative():
    model = first_model(np.abs(NOISE))
    assert model.resume(FIRST, 1e4 * NOISE, 20).score(FIRST, 1e4 * NOISE) > 0.9


@pytest.mark.parametrize(("value", "target"), [(1e9, 0.0), (0.0, 1e6)])
def test_one_stray_row_does_not_wreck_a_regression(value, target):
    model = bj.train_mlp(FIRST, y := NOISE + np.sin(3 * NOISE), ensemble=2)
    assert model.update(FIRST[:1].assign(noise=value), [target]).score(FIRST, y) > 0.9


def test_resume_on_the_same_rows_is_as_if_training_had_never_stopped():
    options = {"ensemble": 2, "hidden": 8, "optimizer": bj.Adam(0.01)}
    resumed = bj.train_mlp(FIRST, NOISE > 0, epochs=2, **options).resume(FIRST, NOISE > 0, 2)
    whole = bj.train_mlp(FIRST, NOISE > 0, epochs=4, **options)
    assert_same_bits(resumed, whole)
    np.testing.assert_array_equal(resumed.predict_proba(FIRST), whole.predict_proba(FIRST))


def test_an_update_that_fails_grows_nothing():
    model = first_model()
    before = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="y has 3"):
        model.update(FIRST.assign(colour="teal", wide=1e3), Y[:3])
    assert_same_bits(model.update(FIRST, Y), before.update(FIRST, Y))
