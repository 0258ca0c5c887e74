"""A model that is left alone in a service is never torn, and never silently wrong."""

import pickle
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import backjit as bj
from backjit.utils import limits
from tests.helpers import assert_same_bits, blobs, fit, flat, onnx_session

X, Y = blobs(240)


def test_threads_that_update_resume_predict_and_save_see_only_whole_versions(tmp_path):
    def change(model, step):
        return model.resume(X, Y, 1) if step % 10 == 9 else model.update(X[step : step + 2], [Y[step], 3 + step // 25])

    model, alone = fit(X, Y), fit(X, Y)
    versions = {alone.decision_function(X).tobytes()}
    versions |= {change(alone, step).decision_function(X).tobytes() for step in range(100)}
    done = threading.Event()

    def read(seed):
        choices, seen = random.Random(seed), set()
        while not done.is_set() or not seen:
            reader = model
            if choices.random() < 0.1:
                model.save(tmp_path / str(seed))
                reader = bj.load(tmp_path / str(seed))
            seen.add(reader.decision_function(X).tobytes())
        return seen

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read, seed) for seed in range(2)]
        try:
            for step in range(100):
                change(model, step)
        finally:
            done.set()
    assert all(reader.result() <= versions for reader in readers)
    assert_same_bits(model, alone)


def test_resume_loses_no_update_from_another_thread():
    model, begun = fit(X, Y), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        resuming = pool.submit(model.resume, X, Y, 50, callback=lambda _: begun.set())
        begun.wait()
        model.update(X[:1], [7])
    assert resuming.result().classes.tolist() == [0, 1, 2, 7]
    assert len(model.history["loss"]) == 53


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer's signal")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_thousand_interrupts_tear_nothing():
    saved = pickle.dumps(fit(X[:50], Y[:50], scaling="standard", epochs=1))

    def fresh():
        return pickle.loads(saved).update(X[:1], Y[:1]).update(X[:1], Y[:1]).update(X[:1], Y[:1])

    def state(model):
        return model.update(X[1:2], Y[1:2]).decision_function(X).tobytes()

    whole = {state(fresh()), state(fresh().update(X[55:56], Y[55:56]))}
    delays, interrupts = random.Random(0), 0
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        while interrupts < 1000:
            model = fresh()
            try:
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-6, 4e-5))
                model.update(X[55:56], Y[55:56])
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
                assert state(model) in whole
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_callback_may_save_the_model_and_drain_its_history_and_only_true_stops_it(tmp_path):
    model = fit(X, Y)
    model.resume(X, Y, 3, callback=lambda seen: model.save(tmp_path / "model") or seen.history["loss"].pop())
    assert len(model.history["loss"]) == 6
    assert len(bj.load(tmp_path / "model").history["loss"]) == 3
    assert len(fit(X, Y, callback=lambda _: np.True_).history["loss"]) == 1


def test_resume_on_other_targets_learns_them():
    y = X @ [1, 2, 0, -1, 0.5]
    model = fit(X, y, [bj.Dense(1)], loss="squared", validation=0.2, epochs=100, optimizer=bj.Adam(0.05))
    assert model.resume(X, -y, 30).score(X, -y) > 0.9


def test_update_leaves_a_trained_models_scaling_alone():
    model = fit(X, Y, scaling="standard", epochs=50)
    assert model.update(X[:1] * 1e4, Y[:1]).score(X, Y) > 0.95


def test_lbfgs_goes_on_with_small_targets():
    y = 1e-5 * (X @ [1, 2, 0, -1, 0.5])
    model = fit(X, y, [bj.Dense(1)], loss="squared", dtype="float64", optimizer=bj.LBFGS(tolerance=0), epochs=200)
    assert model.score(X, y) > 1 - 1e-9


def test_a_last_batch_of_two_does_not_spoil_batch_norm():
    model = fit(X[:130], Y[:130], [bj.BatchNorm(momentum=1.0), bj.Dense(3)], batch_size=64, shuffle=False)
    np.testing.assert_allclose(model.weights[0][3], np.r_[X[128:130], X[:62]].var(axis=0, ddof=1), rtol=1e-4)


def test_a_last_batch_of_two_in_an_update_is_filled():
    rows, labels = blobs(130)
    layers = [bj.Dense(4), bj.BatchNorm(), bj.Dense(3)]
    short, filled = (fit(rows, labels, layers, batch_size=128, epochs=0) for _ in range(2))
    places = np.arange(256) % 130
    assert_same_bits(short.update(rows, labels), filled.update(rows[places], labels[places]))


@pytest.mark.parametrize(
    ("loss", "units", "form"),
    [
        ("cross_entropy", 3, lambda y: y),
        ("cross_entropy", 3, lambda y: 0.1 + 0.7 * np.eye(3)[y]),
        ("hinge", 3, lambda y: y),
        ("binary_cross_entropy", 1, lambda y: y > 0),
        ("binary_cross_entropy", 2, lambda y: np.c_[y > 0, y > 1]),
    ],
)
def test_the_history_has_the_accuracy_before_each_step(loss, units, form):
    rows, labels = blobs(101)
    options = {"loss": loss, "batch_size": "full", "sample_weight": 1 + labels, "optimizer": bj.Adam(0.05)}
    models = [fit(rows, form(labels), [bj.Dense(4), bj.Dense(units)], epochs=count, **options) for count in range(8)]
    expected = [model.score(rows, form(labels), 1 + labels) for model in models[:-1]]
    assert len(set(expected)) > 1
    assert models[-1].history["accuracy"] == pytest.approx(expected)


def test_lbfgs_has_accuracy_and_regression_has_none():
    rows, labels = blobs(101)
    model = fit(rows, labels, optimizer=bj.LBFGS(), epochs=2)
    assert model.history["accuracy"][-1] == pytest.approx(model.score(rows, labels))
    assert list(fit(rows, rows[:, :3], loss="squared").history) == ["loss"]


def test_a_huge_rate_under_a_bounded_output_diverges():
    layers = [bj.Dense(8, "relu"), bj.Dense(3, "sigmoid")]
    with pytest.raises(bj.DivergenceError, match="no longer respond"):
        fit(X, np.arange(240) // 80, layers, loss="squared", classes=range(3), optimizer=bj.Adam(1e6))


def test_a_float64_model_and_big_endian_labels_export(tmp_path):
    rows = 1.7e9 + X.astype(float)
    model = fit(rows, Y.astype(">i4"), [bj.BatchNorm(momentum=1.0), bj.Dense(4, "gelu"), bj.Dense(3)], dtype="float64")
    with warnings.catch_warnings(action="error"):
        model.to_onnx(tmp_path / "model.onnx")
    labels, scores = onnx_session(tmp_path / "model.onnx").run(["prediction", "scores"], {"X": rows})
    np.testing.assert_allclose(scores, model.decision_function(rows), atol=1e-5)
    assert labels.tolist() == model.predict(rows).tolist()


def test_the_default_length_is_enough_for_iris():
    rows, y = load_iris(return_X_y=True)
    assert bj.train([bj.Dense(16, "relu"), bj.Dense(3)], rows, y, loss="cross_entropy").score(rows, y) > 0.95


def test_class_weight_may_name_a_class_that_the_rows_lack():
    weights = {0: 1, 1: 2, 2: 3}
    assert (
        flat(fit(X, Y, class_weight=weights | {9: 5}).weights) == flat(fit(X, Y, class_weight=weights).weights)
    ).all()


@pytest.mark.parametrize("train", [fit, bj.train_perceptron, bj.train_mlp])
@pytest.mark.parametrize(("keyword", "ours"), [("lr", "rate"), ("validation_split", "validation=")])
def test_other_libraries_keywords_are_answered_with_ours(train, keyword, ours):
    with pytest.raises(TypeError, match=f"{keyword}.*use.*{ours}"):
        train(X, Y, **{keyword: 0.1})


def test_memory_is_checked_for_all_the_nets_together(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 1 << 30)
    rows = sparse.eye_array(240, 1 << 16, format="csr")
    with pytest.raises(ValueError, match="100 networks would take"):
        bj.train_mlp(rows, Y, ensemble=100)
    with pytest.raises(ValueError, match="1000 restarts would take"):
        fit(rows, Y, restarts=1000)


def test_the_lowest_limit_of_a_containers_groups_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/a/b\n",
        "sys/fs/cgroup/a/memory.max": "4096",
        "sys/fs/cgroup/a/b/memory.max": "max",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.memory_limit(tmp_path) == 4096


def test_sparse_rows_one_at_a_time_give_the_bits_of_one_epoch():
    rows = sparse.random_array((40, 5000), density=0.001, rng=0, format="csr")
    options = {
        "layers": [bj.Dense(70, "tanh"), bj.Dense(3)],
        "optimizer": bj.SGD(0.1),
        "batch_size": 1,
        "shuffle": False,
    }
    model = fit(rows, Y[:40], epochs=0, **options)
    for row in range(40):
        model.update(rows[row : row + 1], Y[row : row + 1])
    np.testing.assert_array_equal(flat(model.weights), flat(fit(rows, Y[:40], epochs=1, **options).weights))
