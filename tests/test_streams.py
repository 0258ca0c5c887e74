"""`update`, for perceptrons and networks alike."""

import copy
import pickle
import threading
from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse

import backjit as bj
from backjit.learning import online
from tests.helpers import LAYERS, assert_close, blobs, fit, flat, peak_bytes

X, Y = blobs(600, 6, 3)
NOISY = np.where(np.arange(600) % 5 == 0, (Y + 1) % 3, Y)

TRAINERS = {
    "auto": bj.train_perceptron,
    "joint": lambda X, y, **options: bj.train_perceptron(X, y, rule="averaged", multiclass="joint", **options),
    "delta": lambda X, y, **options: bj.train_perceptron(X, y, **{"rule": "delta", "learning_rate": 1e-3} | options),
    "sparse": lambda X, y, **options: bj.train_perceptron(sparse.csr_array(X), y, l1=1e-3, l2=1e-3, **options),
    "one row a step": lambda X, y, **options: fit(X, y, **{"batch_size": 1, "optimizer": bj.Adam(0.01)} | options),
    "batches": lambda X, y, **options: fit(X, y, **{"batch_size": 5, "optimizer": bj.Adam(0.01)} | options),
}
each_trainer = pytest.mark.parametrize("train", TRAINERS.values(), ids=TRAINERS)


def feed(model, X, y, size):
    for start in range(0, len(X), size):
        assert model.update(X[start : start + size], y[start : start + size]) is model
    return model


@each_trainer
@pytest.mark.parametrize("size", [5, 60, 200])
def test_chunks_of_whole_batches_are_one_epoch(train, size):
    options = {"scaling": None, "shuffle": False, "class_weight": {0: 1, 1: 3, 2: 0.5}}
    streamed = feed(train(X, NOISY, epochs=0, **options), X, NOISY, size)
    assert flat(streamed.weights).tobytes() == flat(train(X, NOISY, epochs=1, **options).weights).tobytes()


def test_a_long_stream_of_single_rows_regresses_as_one_epoch_does():
    rows, y = np.tile(X, (3, 1)), np.tile(X[:, 0] - X[:, 1], 3)
    options = {"layers": [bj.Dense(4, "tanh"), bj.Dense(1)], "loss": "squared", "batch_size": 1, "shuffle": False}
    streamed = feed(fit(rows, y, epochs=0, **options), rows, y, 1)
    assert flat(streamed.weights).tobytes() == flat(fit(rows, y, epochs=1, **options).weights).tobytes()


@each_trainer
def test_the_fast_path_and_the_checked_one_agree(train, monkeypatch):
    def run():
        return flat(feed(train(X[:1], Y[:1], epochs=0, classes=[0, 1, 2], scaling="standard"), X, NOISY, 3).weights)

    short = run()
    monkeypatch.setattr(online.FastUpdate, "learn", lambda *_: False)
    assert short.tobytes() == run().tobytes()


@each_trainer
@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_a_stream_may_start_with_one_row(train, scaling):
    rows, y = blobs(3000, 6, 3)
    rows = rows * [1, 1000, 0.001, 1, 1, 50] + (0 if train is TRAINERS["sparse"] else 1e4)
    small, large = (train(rows[:n], y[:n], epochs=0, classes=[0, 1, 2], scaling=scaling) for n in (1, 1000))
    assert feed(small, rows, y, 1).score(rows, y) > feed(large, rows, y, 1).score(rows, y) - 0.01 > 0.95


@each_trainer
def test_predictions_follow_each_update(train):
    model = train(X, Y, epochs=0, scaling=None)
    for start in range(0, 30, 5):
        model.update(X[start : start + 5], Y[start : start + 5])
        np.testing.assert_array_equal(model.decision_function(X[:2]), copy.deepcopy(model).decision_function(X[:2]))


def test_a_wide_sparse_stream_answers_from_the_inputs_it_touches():
    rows = sparse.random_array((40, 5000), density=0.002, format="csr", rng=0)
    model = bj.train_perceptron(rows, Y[:40], epochs=0, l2=0.01)
    for row in range(40):
        scores = model.update(rows[[row]], Y[[row]]).decision_function(rows[[row // 2]])
        ((W, b),) = copy.deepcopy(model).weights
        np.testing.assert_allclose(scores, rows[[row // 2]] @ W + b, atol=1e-5)


@pytest.mark.parametrize("name", [*TRAINERS, "binary_cross_entropy", "squared"])
def test_a_new_class_grows_an_output(name):
    labels, old = np.array(["b", "c", "another"])[Y], Y < 2
    options = {"epochs": 5}
    if name not in TRAINERS:
        options |= {"layers": [LAYERS[0], bj.Dense(1)], "loss": name, "classes": ["b", "c"]}
    elif name in ("one row a step", "batches"):
        options |= {"layers": [LAYERS[0], bj.Dense(2)]}
    model = TRAINERS.get(name, TRAINERS["batches"])(X[old], labels[old].astype("U1"), **options)
    assert model.score(X, labels) == pytest.approx(2 / 3, abs=0.04)
    model.update(X[2:3], labels[2:3])
    assert model.classes.tolist() == ["another", "b", "c"]
    assert model.score(X[old], labels[old]) > 0.5
    for _ in range(3):
        feed(model, X, labels, 10)
    assert (model.predict(X) == labels).mean() > 0.95


@each_trainer
def test_it_goes_on_after_pickling_and_with_another_dtype(train):
    model = train(X[:300], NOISY[:300], epochs=2, validation=0.2)
    twin = pickle.loads(pickle.dumps(feed(model, X[:50], Y[:50], 10)))
    before = flat(model.weights)
    feed(model, X, NOISY, 10), feed(twin, X.astype(float).tolist(), NOISY.tolist(), 10)
    assert flat(model.weights).tobytes() == flat(twin.weights).tobytes() != before.tobytes()


@each_trainer
@pytest.mark.parametrize("rows", [2, 200])
def test_bad_input_leaves_the_model_as_it_was(train, rows):
    model = feed(train(X[:50], Y[:50], epochs=1, scaling="standard"), X[:9], Y[:9], 3)
    before, spoilt = pickle.dumps(model), X[:rows].copy()
    spoilt[-1, 2] = np.nan
    attempts = [
        (spoilt, Y[:rows], f"X at row {rows - 1}, column 2 is NaN"),
        (spoilt, Y[:rows] + 5, "is NaN"),
        (X[:rows, :3], Y[:rows], "3 columns"),
        (X[:rows], Y[: rows + 1], f"y has {rows + 1}"),
        (X[:rows], Y[:rows] + 0.5, "not continuous"),
        (X[:rows], np.eye(4)[Y[:rows]], "y has 4 columns"),
        (X[:rows], ["a"] * rows, "labels such as 'a'"),
    ]
    for chunk, labels, words in attempts:
        with pytest.raises(ValueError, match=words):
            model.update(chunk, labels)
        assert pickle.dumps(model) == before


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("delta", {"learning_rate": 1e6}),
        ("batches", {"optimizer": bj.Adam(1e6)}),
        ("one row a step", {"optimizer": bj.SGD(1e6)}),
    ],
)
def test_divergence_leaves_the_model_as_it_was(name, options, rows):
    model = TRAINERS[name](X, Y, epochs=0, **options)
    before = pickle.dumps(model)
    with pytest.raises(bj.DivergenceError, match=r"this update.*1e\+06"):
        model.update(X[:rows], NOISY[:rows])
    assert pickle.dumps(model) == before


def test_a_slow_blow_up_is_caught_before_it_overflows():
    model = TRAINERS["delta"](X, Y, epochs=0, learning_rate=0.6)
    with pytest.raises(bj.DivergenceError):
        feed(model, X, NOISY, 1)
    assert np.abs(flat(model.weights)).max() < 1e6


def test_a_stream_keeps_the_scale_of_its_weights():
    options = {"optimizer": bj.SGD(0.01), "shuffle": False, "batch_size": 10, "sample_weight": 1.0 + Y}
    model = fit(X, Y, epochs=0, **options)
    for label in range(0, 600, 10):
        model.update(X[label : label + 10], Y[label : label + 10], sample_weight=1.0 + Y[label : label + 10])
    model.update(X[:3], Y[:3], sample_weight=[0, 0, 0])
    assert_close(model.weights, fit(X, Y, epochs=1, **options).weights, 0)


@pytest.mark.unguarded
@each_trainer
def test_memory_and_size_stay_flat(train):
    model = feed(train(X, Y, epochs=0), X, NOISY, 1)
    size = len(pickle.dumps(model))
    assert peak_bytes(lambda: feed(model, X, NOISY, 1)) < 100_000
    assert len(pickle.dumps(model)) <= size + 8


@pytest.mark.parametrize("multiclass", ["ovr", "joint"])
def test_a_perceptron_refuses_a_table_of_targets_everywhere(multiclass):
    model, one_hot = bj.train_perceptron(X, Y, multiclass=multiclass, epochs=1), np.eye(3)[Y]
    for attempt in (model.update, model.score, lambda *held: bj.train_perceptron(X, Y, validation=held)):
        with pytest.raises(ValueError, match="one label for each row"):
            attempt(X, one_hot)


@pytest.mark.parametrize("rate", [0.5, 0.6])
def test_the_bounds_do_not_rise_with_a_creeping_blow_up(rate):
    rows = np.random.default_rng(0).standard_normal((600, 5))
    y = rows @ np.arange(5.0)
    model = fit(rows, y, [bj.Dense(1)], loss="squared", optimizer=bj.SGD(rate), batch_size=1, epochs=0)
    for row in range(600):
        with suppress(bj.DivergenceError):
            model.update(rows[row : row + 1], y[row : row + 1])
    assert np.abs(flat(model.weights)).max() < 1e6


def test_an_outlier_that_would_wreck_the_optimiser_is_refused():
    model = feed(fit(X, Y, epochs=1), X[:4], Y[:4], 1)
    before, outlier = pickle.dumps(model), X[:1] * 1e20
    with pytest.raises(ValueError, match="so large that the optimiser's sums overflow"):
        model.update(outlier, (model.predict(outlier) + 1) % 3)
    assert pickle.dumps(model) == before


def test_answers_are_fresh_after_an_update_that_another_thread_looked_into():
    rows, y = blobs(1200, 2000)
    model, done = bj.train_perceptron(rows, y, epochs=1), threading.Event()
    for _ in range(30):
        done.clear()
        (reader := threading.Thread(target=lambda: [model.predict(rows[:1]) for _ in iter(done.is_set, True)])).start()
        model.update(rows[:16], np.roll(y, 1)[:16])
        done.set(), reader.join()
        np.testing.assert_array_equal(model.decision_function(rows[:1]), copy.copy(model).decision_function(rows[:1]))


@pytest.mark.unguarded
def test_a_young_sparse_stream_touches_only_its_own_columns():
    rows = sparse.random_array((4, 2_000_000), density=2e-6, format="csr", rng=0)
    model = bj.train_perceptron(rows, [0, 1, 0, 1], epochs=0).update(rows, [0, 1, 0, 1])  # it makes the draft
    assert peak_bytes(lambda: model.update(rows, [0, 1, 0, 1])) < 100_000


def test_new_labels_keep_the_type_of_the_old_if_they_fit_it():
    model = bj.train_perceptron(X, Y.astype(np.uint8), epochs=1)
    assert model.update(X[:2], [0.0, 5.0]).classes.dtype == np.uint8
    assert model.update(X[:1], [-300]).classes.tolist() == [-300, 0, 1, 2, 5]
