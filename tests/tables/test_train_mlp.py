"""`train_mlp`: tasks, overrides and the ensemble."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_wine, make_multilabel_classification
from sklearn.metrics import r2_score

import backjit as bj
from backjit.data.dataset import Dataset
from backjit.data.folds import Fold
from tests.helpers import assert_close, assert_same_bits, blobs

X, Y = blobs(120)
RNG = np.random.default_rng(0)


def quick(X, y, **options):
    return bj.train_mlp(X, y, **{"ensemble": 2, "hidden": 16, "epochs": 10} | options)


def test_raw_wine_is_learned_with_no_settings():
    rows, y = load_wine(return_X_y=True)
    model = bj.train_mlp(rows[::2], y[::2])
    assert model.score(rows[1::2], y[1::2]) > 0.94
    assert model.predict_proba(rows).max(axis=1).mean() > 0.9
    for words in ("13 number", "the mean of", "Dense(96", "AdamW", "epochs in batches", "best epoch"):
        assert words in model.summary()


def test_units_do_not_matter():
    y, far = X[:, 0] * X[:, 1], np.c_[X.astype(float) * 100 + 1.7e9, np.full(120, 0.1)]
    near = np.c_[X, np.zeros(120)]
    scores = [bj.train_mlp(near, y).score(near, y), bj.train_mlp(far, y * 1e3 + 1e8).score(far, y * 1e3 + 1e8)]
    assert min(scores) > 0.97


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (Y, "classification"),
        (Y.astype(float), "classification"),
        (2 * (Y > 0) - 1, "classification"),
        (Y > 0, "classification"),
        (np.array([3, 7, 1000], np.int32)[Y], "classification"),
        (np.array(["a", "b", "c"])[Y], "classification"),
        (X[:, :3] > 0, "multilabel"),
        (X[:, 0], "regression"),
        (X[:, :2], "regression"),
        (np.round(X[:, 0] * 100).astype(int), "regression"),
    ],
)
def test_a_clear_task_is_found(y, task):
    answers = (model := quick(X, y)).predict(X)
    assert f"{task} by" in model.summary()
    assert answers.shape == y.shape
    assert task == "regression" or answers.dtype == y.dtype
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize("y", [Y + 1, RNG.poisson(2, 120), 10 * Y, np.eye(3)[Y]])
def test_an_unclear_task_is_asked_for(y):
    with pytest.raises(ValueError, match="task='classification'"):
        quick(X, y)
    assert quick(X, y, task="classification").classes is not None
    assert quick(X, y, task="regression").classes is None


def test_amounts_in_text_are_not_taken_for_classes():
    for y in (X[:, 0].astype(str), np.tile(X[:60, 0], 2).astype(str), np.arange(120).astype(str)):
        with pytest.raises(ValueError, match="convert it to numbers to regress"):
            quick(X, y)
    assert len(quick(X, (np.arange(120) // 2).astype(str)).classes) == 60


def test_a_stream_starts_with_no_epochs_and_errors_name_no_run():
    model = bj.train_mlp(X, Y, epochs=0)
    for _ in range(20):
        model.update(X, Y)
    assert model.score(X, Y) > 0.9
    with pytest.raises(ValueError, match=r"^batch_size"):
        quick(X, Y, batch_size=0)


def test_a_column_of_targets_is_a_list_of_them():
    assert_same_bits(quick(X, X[:, :1] ** 2), quick(X, X[:, 0] ** 2))


@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_a_linear_trend_goes_on_past_the_data():
    rows = RNG.uniform(0, 10, (500, 2))
    model = bj.train_mlp(rows, 3 * rows[:, 0] + np.sin(rows[:, 1]) + RNG.normal(0, 0.1, 500))
    np.testing.assert_allclose(model.predict([[-20, 3.14], [15, 3.14], [100, 3.14]]), [-60, 45, 300], rtol=0.02)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_an_id_has_no_trend_but_columns_that_repeat_each_other_do(seed):
    rng = np.random.default_rng(seed)
    x, blur, noise = rng.standard_normal((3, 600))
    rows = np.column_stack([np.arange(600), x, x + blur / 1000])
    model = bj.train_mlp(rows, y := x + 0.3 * noise, ensemble=1)
    assert model.score(np.add(rows, [10**6, 0, 0]), y) > 0.85
    np.testing.assert_allclose(model.predict([[10**6, 100, 100]]), 100, rtol=0.1)


def test_a_long_tail_keeps_only_the_slope_that_holds_far_out():
    rng = np.random.default_rng(1)
    x, noise = rng.lognormal(0, 2, (2000, 1)), rng.normal(0, 0.1, 2000)
    for y in (np.log(x[:, 0]) + noise, 3 * x[:, 0] + noise):
        assert bj.train_mlp(x[:500], y[:500], ensemble=1).score(x[500:], y[500:]) > 0.97


def test_a_stray_target_does_not_sway_a_robust_loss():
    y = 3 * X[:, 0] + np.sin(X[:, 1])
    assert quick(X, np.r_[1e6, y[1:]], loss="huber", epochs=60).score(X, y) > 0.95


def test_a_small_table_of_repeated_rows_is_learned():
    codes, values = RNG.integers(0, 60, 1000), RNG.standard_normal(60)
    assert (
        bj.train_mlp(rows := np.char.add("k", codes.astype(str))[:, None], values[codes]).score(rows, values[codes])
        > 0.98
    )


def test_more_columns_than_rows_and_constant_targets():
    rows = RNG.standard_normal((60, 200))
    rows[:, :100] += 3 * (hidden := RNG.standard_normal((60, 1)))
    assert quick(rows[:40], hidden[:40]).score(rows[40:], hidden[40:]) > 0.9
    np.testing.assert_allclose(quick(X, np.full(120, 2.5)).predict(X), 2.5, 1e-2)


def test_tiny_tables_and_repeated_rows():
    corners, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    assert bj.train_mlp(corners, y).predict(corners).tolist() == y.tolist()
    weights = RNG.integers(0, 3, 120)
    assert_same_bits(quick(X, Y, sample_weight=weights), quick(X.repeat(weights, 0), Y.repeat(weights)))


def test_rows_of_weight_zero_have_no_effect():
    rows, y = blobs(1500)
    extra = quick(np.r_[rows, 1e9 * X], np.r_[y, Y + 5], sample_weight=np.arange(1620) < 1500, epochs=2)
    assert_same_bits(extra, quick(rows, y, epochs=2))


def test_multilabel_and_sparse_rows():
    rows, y = make_multilabel_classification(1500, 40, n_classes=3, length=200, sparse=True, random_state=0)
    model = bj.train_mlp(rows[:1200], sparse.csr_array(y[:1200]))
    assert (model.predict(rows[1200:]) == y[1200:]).mean() > 0.85
    assert_close(model.predict_proba(rows.toarray()), model.predict_proba(rows), 1e-6)


def test_the_ensemble_is_the_mean_of_its_members_and_threads_change_no_bit():
    model = quick(X, Y, ensemble=3, threads=2)
    assert_same_bits(model, quick(X, Y, ensemble=3, threads=1))
    scores = np.mean([member.decision_function(X) for member in model.members], axis=0)
    assert_close(model.decision_function(X), scores, 1e-6)
    assert_close(model.predict_proba(X), softmax(scores, axis=1), 1e-6)
    assert model.transform(X).shape == (120, 48)
    assert [arrays[0].shape for arrays in model.gradients(X, Y)[1]] == [arrays[0].shape for arrays in model.weights]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_folds_do_not_overlap():
    data = Dataset(None, X, Y.astype(np.int32))
    assert sorted(np.concatenate([Fold(0.25, 7, number).split(data)[1].kept for number in range(4)])) == [*range(120)]


def test_update_grows_a_class_or_changes_nothing():
    model = quick(X, Y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match="y at row 1"):
        model.update(X[:2], [0, np.nan])
    np.testing.assert_array_equal(model.decision_function(X), before)
    assert model.update(X[:4], [0, 1, 2, 7]).classes.tolist() == [0, 1, 2, 7]
    assert model.predict_proba(X).shape == (120, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"scaling": None, "bins": 0},
        {"scaling": "standard", "validation": None, "dtype": "float64"},
        {"validation": (X, X[:, 0] ** 2), "patience": 3},
        {"optimizer": bj.LBFGS()},
        {"loss": "poisson"},
        {"loss": bj.Quantile(0.5), "activation": "tanh", "dropout": 0},
    ],
    ids=str,
)
def test_overrides(options):
    y, weights = X[:, 0] ** 2, 1 + Y
    model = quick(X, y, epochs=150, **options)
    assert model.score(X, y, weights) == pytest.approx(r2_score(y, model.predict(X), sample_weight=weights))
    assert model.score(X, y) > 0.8


def test_a_callback_sees_models_that_take_raw_rows():
    seen = []
    quick(X, Y, callback=lambda model: seen.append(model.score(X, Y)) or len(model.history["loss"]) == 3)
    assert len(seen) == 6


@pytest.mark.parametrize(
    ("y", "options", "words"),
    [
        (np.zeros(120, int), {}, "one class"),
        (X[:, 0], {"task": "classification"}, "continuous"),
        (Y, {"task": "multilabel"}, "a column of 0 and 1"),
        (Y, {"task": "regression", "loss": "hinge"}, "does not go with"),
        (Y[:7], {}, "120 rows, but y has 7"),
        (np.r_[np.nan, X[1:, 0]], {}, "y at row 0 is NaN"),
        (Y, {"restarts": 2}, "no restarts"),
        (Y, {"hidden": [8, 0]}, "hidden must be at least 1"),
        (Y, {"epoch": 2}, "epoch"),
    ],
)
def test_errors(y, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        quick(X, y, **options)


def test_a_huge_rate_diverges():
    with pytest.raises(bj.DivergenceError):
        quick(X, Y, optimizer=bj.Adam(1e6))


def test_every_call_takes_the_targets_that_training_takes():
    rows, y = make_multilabel_classification(80, 6, random_state=0)
    by_dense, by_sparse = (bj.train_mlp(rows, y, epochs=1).update(rows, held) for held in (y, sparse.csr_array(y)))
    assert_same_bits(by_dense, by_sparse)
    assert by_sparse.score(rows, sparse.csr_array(y)) == by_dense.score(rows, y)
    assert by_sparse.gradients(rows, sparse.csr_array(y))[0] == by_dense.gradients(rows, y)[0]


def test_resume_keeps_a_members_number_and_explains_a_share_for_validation():
    model = bj.train_mlp(X, Y, epochs=1, ensemble=2)
    assert model.members[1].resume(X, Y, 1).member == 1
    with pytest.raises(ValueError, match="resume takes validation if, and only if"):
        model.resume(X, Y, 1, validation=0.2)
