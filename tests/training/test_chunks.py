"""`X` as a function that yields chunks."""

import threading

import numpy as np
import pytest
from scipy import sparse

import backjit as bj
from backjit.learning.chunks import held_rows
from tests.helpers import LAYERS, assert_close, assert_same_bits, blobs, fit, learner_of, peak_bytes
from tests.sequences import ragged

X, Y = blobs(200)
WEIGHTS = np.arange(200) % 4


def chunks_of(*arrays, size=48):
    return lambda: (tuple(array[start : start + size] for array in arrays) for start in range(0, len(arrays[1]), size))


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (X, {}),
        (X, {"optimizer": bj.SGD(bj.schedules.cosine(0.1), 0.9), "validation": (X[:30], Y[:30])}),
        (X, {"epochs": None, "batch_size": 48}),
        (
            X,
            {
                "layers": [bj.Dense(5), bj.BatchNorm(), bj.Dropout(0.2), bj.Dense(3)],
                "restarts": 2,
                "validation": (X, Y),
            },
        ),
        (sparse.csr_array(X * (X > 1)), {}),
        (ragged(np.arange(200) % 7, 2), {"layers": [bj.GRU(3), bj.Dense(3)]}),
    ],
    ids=["plain", "schedule", "default epochs", "restarts", "sparse", "sequences"],
)
def test_whole_batches_unshuffled_give_the_bits_of_the_whole_array(rows, options):
    options = options | {"shuffle": False}
    assert_same_bits(fit(chunks_of(rows, Y), None, **options), fit(rows, Y, **options))


@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_classes_weights_and_scaling_are_those_of_all_the_chunks(scaling):
    order = Y.argsort(kind="stable")
    rows, labels = X[order] * 100 + 1e4, np.array(["a", "bb", "ccc"])[Y[order]]
    options = {"shuffle": False, "scaling": scaling, "class_weight": "balanced", "dtype": "float64"}
    chunked = fit(chunks_of(rows, labels.tolist(), WEIGHTS + 1), None, **options)
    whole = fit(rows, labels, sample_weight=WEIGHTS + 1, **options)
    assert chunked.classes.tolist() == ["a", "bb", "ccc"]
    assert_close(chunked.decision_function(rows), whole.decision_function(rows), 1e-6)


def test_the_function_is_called_once_an_epoch_in_the_callers_thread_and_may_refill_its_arrays():
    threads = []

    def refilling():
        threads.append(threading.current_thread())
        rows, labels = np.empty((40, 5), np.float32), np.empty(40, int)
        for rows[...], labels[...] in chunks_of(X, Y, size=40)():
            yield rows, labels
            yield rows[:0], labels[:0]

    model = fit(refilling, None)
    assert threads == [threading.current_thread()] * 3
    assert_same_bits(model, fit(chunks_of(X, Y, size=40), None))
    assert model.history != fit(chunks_of(X, Y, size=40), None, shuffle=False).history


def test_the_next_chunk_is_fetched_while_this_one_trains(monkeypatch):
    learner = type(learner_of(fit(X, Y, epochs=0)))
    learn, fetched, waits = learner.learn, threading.Event(), []
    monkeypatch.setattr(learner, "learn", lambda *given: waits.append(fetched.wait(30)) or learn(*given))

    def chunks():
        yield X, Y
        fetched.set()
        yield X, Y

    fit(chunks, None, epochs=1)
    assert waits == [True, True]


@pytest.mark.parametrize("most_numbers", [10**6, 100])
def test_held_out_rows_are_never_learned_from_however_the_function_shuffles(most_numbers, monkeypatch):
    monkeypatch.setattr(held_rows, "MOST_NUMBERS", most_numbers)
    rng, identity, held = np.random.default_rng(0), np.eye(200), []

    def chunks():
        order = rng.permutation(200)
        return chunks_of(identity[order], Y[order])()

    def metric(model, rows, y):
        held[:] = rows.argmax(axis=1)
        return len(model.history["loss"])

    start = [(np.zeros((200, 3)), np.zeros(3))]
    model = fit(chunks, None, [bj.Dense(3)], validation=0.2, metric=metric, initial_weights=start)
    untouched = np.flatnonzero(~model.weights[0][0].any(axis=1))
    assert 25 < len(untouched) < 55
    assert set(held) == set(untouched) if most_numbers > 100 else set(held) < set(untouched)


@pytest.mark.parametrize("validation", [None, 0.2])
def test_a_checkpoint_and_resume_go_on_to_the_same_bits(validation, tmp_path):
    chunks, options = chunks_of(X, Y), {"validation": validation, "scaling": "standard"}
    whole = fit(chunks, None, epochs=4, **options)
    fit(
        chunks, None, epochs=4, checkpoint=tmp_path / "model", callback=lambda m: len(m.history["loss"]) == 2, **options
    )
    assert_same_bits(fit(chunks, None, epochs=4, checkpoint=tmp_path / "model", **options), whole)
    assert_same_bits(fit(chunks, None, epochs=1, **options).resume(chunks, None, 3), whole)
    with pytest.raises(ValueError, match="other data"):
        fit(chunks_of(X + 1, Y), None, epochs=4, checkpoint=tmp_path / "model", **options)


def test_sparse_rows_and_steps_can_be_held_out():
    lengths = np.arange(200) % 7
    tags = [np.arange(length) % 3 for length in lengths]
    for chunks, layers in [
        (chunks_of(sparse.csr_array(X), Y, WEIGHTS), LAYERS),
        (chunks_of(ragged(lengths, 2), tags), [bj.GRU(3, sequences=True), bj.Dense(3)]),
    ]:
        losses = fit(chunks, None, layers, validation=0.3, scaling="robust").history["validation_loss"]
        assert losses[-1] < losses[0]


@pytest.mark.unguarded
def test_memory_stays_flat(monkeypatch):
    monkeypatch.setattr(held_rows, "MOST_NUMBERS", 20_000)

    def train(count):
        options = {"epochs": 1, "batch_size": 500, "scaling": "standard", "validation": 0.1}
        return lambda: fit(lambda: (blobs(2000, 50, seed=seed) for seed in range(count)), None, **options)

    assert peak_bytes(train(100)) < 1.2 * peak_bytes(train(10))


def test_mistakes_are_named():
    spoilt, once = X.copy(), chunks_of(X, Y)()
    spoilt[100, 2] = np.nan
    for chunks, options, words in [
        (chunks_of(spoilt, Y), {}, "in chunk 2, X at row 4, column 2 is NaN"),
        (chunks_of(spoilt, Y), {"scaling": "standard"}, "in chunk 2, X at row 4, column 2 is NaN"),
        (lambda: [(X, Y), (X[:, :4], Y)], {}, "in chunk 1, X has 4 columns"),
        (lambda: [(X, Y), (X, Y + 1)], {}, "in chunk 1, y at row 2 is 3"),
        (lambda: once, {}, "must start again each time"),
        (chunks_of(X, Y)(), {}, "uncalled"),
        (lambda: [X], {}, r"must yield \(X, y\)"),
        (chunks_of(X, Y), {"batch_size": "full"}, "all the rows at once"),
        (chunks_of(X, Y), {"sample_weight": WEIGHTS}, "their weights come with them"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            fit(chunks, None, **options)
    with pytest.raises(TypeError, match="only the networks of train"):
        bj.train_perceptron(chunks_of(X, Y), None)
    with pytest.raises(bj.DivergenceError):
        fit(chunks_of(X, Y[::-1]), None, optimizer=bj.Adam(1e6))


def test_an_error_in_the_function_reaches_the_caller_and_leaves_the_model():
    def failing():
        yield X, Y
        raise KeyError("gone")

    model = fit(X, Y)
    with pytest.raises(KeyError, match="gone"):
        model.resume(failing, None, 1)
    assert_same_bits(model, fit(X, Y))


def test_a_model_of_sparse_rows_resumes_on_dense_chunks_while_its_scaling_settles():
    rows, y = blobs(2000)
    model = fit(sparse.csr_array(rows[:20]), y[:20], epochs=0, scaling="standard")
    assert model.resume(lambda: [(rows, y)], None, 4).score(rows, y) > 0.9
