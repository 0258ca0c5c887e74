"""What goes wrong with sequences elsewhere."""

import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import backjit as bj
from backjit.graph import slices
from tests.helpers import ROOT, assert_close, assert_same_bits, flat, learner_of, onnx_session, peak_bytes
from tests.sequences import HEAD, LENGTHS, NETS, ragged, tokens, untrained

X = ragged(LENGTHS, 2)
Y = np.arange(len(X)) % 3
TAGS = tokens(LENGTHS, 3, seed=5)
LAST = [bj.LSTM(5), HEAD]
EACH = [bj.GRU(5, sequences=True), HEAD]
train = partial(bj.train, loss="cross_entropy", epochs=2, batch_size=4)


@pytest.mark.parametrize("name", NETS)
def test_each_answer_is_that_of_the_sequence_alone_in_any_order(name):
    layers, rows, options = NETS[name]
    model = untrained(layers, rows, **options)[0]
    together, backwards = model.decision_function(rows), model.decision_function(rows[::-1])[::-1]
    for row in range(len(rows)):
        np.testing.assert_array_equal(model.decision_function(rows[row : row + 1])[0], together[row])
        np.testing.assert_array_equal(backwards[row], together[row])


def test_scores_weights_and_statistics_count_real_steps():
    weights = 1 + np.arange(len(X))
    options = {"scaling": "standard", "sample_weight": weights, "batch_size": "full", "dtype": "float64"}
    before, after = (train(EACH, X, TAGS, **options | {"epochs": epochs}) for epochs in (0, 1))
    by_step = weights.repeat(LENGTHS)
    right = np.concatenate(before.predict(X)) == np.concatenate(TAGS)
    assert before.score(X, TAGS, weights) == pytest.approx(np.average(right, weights=by_step))
    assert after.history["accuracy"] == pytest.approx([np.average(right, weights=by_step)])
    chances = np.concatenate(before.predict_proba(X))[np.arange(sum(LENGTHS)), np.concatenate(TAGS)]
    assert after.history["loss"] == pytest.approx([np.average(-np.log(chances), weights=by_step)])
    assert_close(learner_of(after).metadata.scaler.centres, np.average(np.concatenate(X), 0, by_step), 1e-12)
    robust = train(EACH, X, TAGS, scaling="robust", epochs=0)
    assert_close(learner_of(robust).metadata.scaler.centres, np.median(np.concatenate(X), axis=0), 1e-12)


def test_whole_weights_repeat_rows_and_a_class_of_no_weight_is_not_learned():
    counts, options = np.arange(len(X)) % 3, {"batch_size": "full", "dtype": "float64"}
    rows = np.arange(len(X)).repeat(counts)
    repeated = train(EACH, [X[row] for row in rows], [TAGS[row] for row in rows], **options)
    assert_close(train(EACH, X, TAGS, sample_weight=counts, **options).weights, repeated.weights, 1e-10)
    model = train(EACH, X, TAGS, class_weight={2: 0}, epochs=60, optimizer=bj.Adam(0.05))
    assert set(np.concatenate(model.predict(X))) == {0, 1}


@pytest.mark.unguarded
def test_one_long_sequence_costs_only_its_own_steps():
    rows = ragged([20_000, *[3] * 127], 2)
    layers = [bj.GRU(16, bidirectional=True), HEAD]
    alone = peak_bytes(lambda: train(layers, rows[:1], [0], classes=range(3), epochs=1))
    assert peak_bytes(lambda: train(layers, rows, np.arange(128) % 3, epochs=1, batch_size=128)) < 2 * alone


@pytest.mark.unguarded
def test_memory_does_not_grow_with_the_length_under_truncate_or_in_prediction():
    short, long = (np.zeros((8, length, 4), np.float32) for length in (4_000, 40_000))
    layers = [bj.LSTM(32, sequences=True), bj.GRU(32), HEAD]
    learn = partial(train, layers, y=Y[:8], epochs=1, truncate=100)
    model = learn(short)
    for call in (learn, model.predict):
        assert peak_bytes(partial(call, long)) < peak_bytes(partial(call, short)) + long.nbytes / 10


def test_an_empty_sequence_has_the_initial_state():
    model = train([bj.LSTM(4, bidirectional=True), HEAD], X, Y, batch_size=1)
    assert not model.transform([[], X[0]])[0].any()
    np.testing.assert_array_equal(model.decision_function([[]])[0], model.weights[-1][1])
    steps = train(EACH, X, TAGS, batch_size=1)
    assert steps.predict_proba([np.empty((0, 2))])[0].shape == (0, 3)
    assert np.isfinite(flat(steps.weights)).all()


def spoilt(rows, row, step, value):
    rows = [np.array(own, float) for own in rows]
    rows[row][step] = value
    return rows


WORDS = [bj.Embedding(3, 2), bj.RNN(2), HEAD]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: train(EACH, X, [*TAGS[:3], TAGS[4], *TAGS[4:]]), "row 3 has 3 targets, but the net gives 9 steps"),
        (lambda: train(EACH, X, Y), "one target for each row, but the net ends in steps"),
        (lambda: train(LAST, X, TAGS), "pass sequences=True"),
        (lambda: train(EACH, X, spoilt(TAGS, 3, 2, 0.5)), "y at row 3, step 2 is 0.5"),
        (lambda: train(WORDS, spoilt(TAGS, 3, 2, -1), Y), "X at row 3, step 2 is -1.0, but tokens"),
        (lambda: train(WORDS, spoilt(TAGS, 4, 0, 3), Y), "X at row 4, step 0 is 3.0.* from 0 to 2"),
        (lambda: train(WORDS, TAGS, Y).predict(np.array([[0, 1], [1.5, 0]])), "X at row 1, step 0 is 1.5"),
        (lambda: train(WORDS, X, Y), "2 channels, but needs tokens"),
        (lambda: train(WORDS, TAGS, Y, scaling="standard"), "tokens, which cannot be scaled"),
        (lambda: train([bj.Dropout(0.1), *WORDS], TAGS, Y), "put it first"),
        (lambda: train(LAST, spoilt(X, 6, 5, np.nan), Y), "X at row 6, step 5, channel 0 is NaN"),
        (lambda: train(LAST, X, Y).predict(spoilt(X, 3, 1, np.inf)), "X at row 3, step 1, channel 0 is infinite"),
        (
            lambda: train(LAST, X, Y).predict(np.zeros((4, 2, 30))),
            "2 steps of 30 channels, but the model takes 2 channels. Time is",
        ),
        (lambda: train(LAST, X, Y).predict(X[0]), r"one sequence, pass \[X\]"),
        (lambda: train(LAST, [np.zeros((2, 5)), np.zeros((2, 7))], [0, 1]), "Time is the first axis"),
        (lambda: train([bj.LSTM(2), *LAST], X, Y), r"layers\[1\].*pass sequences=True"),
        (lambda: train([bj.Conv1D(2, 2), bj.Flatten(), HEAD], X, Y), "Flatten.*sequences of one length"),
        (
            lambda: train([bj.Conv1D(2, 9), *LAST], np.zeros((3, 4, 2)), Y[:3]),
            r"\(4, 2\), but needs at least",
        ),
        (
            lambda: train([bj.GRU(2, bidirectional=True), HEAD], X, Y, truncate=3),
            "bidirectional=True. needs them whole",
        ),
        (lambda: train([HEAD], X[0], Y[:5], truncate=3), "truncate is for recurrent layers"),
        (lambda: train([bj.GRU(2, bidirectional=True), HEAD], X, Y).stream(), "needs whole sequences"),
        (lambda: untrained(*NETS["flattened"][:2])[0].predict(np.zeros((1, 5, 3))), "has 5 steps.*takes 4"),
    ],
)
def test_the_error_names_the_cause(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


@pytest.mark.unguarded
def test_tokens_past_what_a_float32_holds_stay_exact():
    form = learner_of(train(WORDS, TAGS, Y)).traits.sequences._replace(tokens=2**24 + 2)
    assert form.read([np.array([2**24 + 1]), [2**24]]).steps.ravel().tolist() == [2**24 + 1, 2**24]


def test_the_summary_says_which_axis_is_time():
    summary = train(LAST, np.zeros((3, 2, 30)), Y[:3], epochs=0).summary()
    assert "2 steps of 30 channels" in summary.splitlines()[1]


def test_sequences_as_users_hold_them_give_the_same_model():
    array = np.random.default_rng(0).integers(0, 9, (6, 5, 2))
    expected = train(LAST, array.astype(np.float32), Y[:6])
    turned = np.ascontiguousarray(array.transpose(0, 2, 1)).transpose(0, 2, 1)
    frames = [pd.DataFrame(own) for own in array]
    for form in (
        array.astype(np.uint8),
        array.astype(np.float16),
        turned,
        list(array),
        array.tolist(),
        frames,
        pd.Series(list(array)),
    ):
        assert_same_bits(train(LAST, form, Y[:6]), expected)
        np.testing.assert_array_equal(expected.predict_proba(form), expected.predict_proba(array))
    names = [[["noun", "verb", "other"][tag] for tag in own] for own in TAGS]
    tagger = train(EACH, X, names)
    assert [len(own) for own in tagger.predict(X)] == LENGTHS
    assert tagger.predict(array).shape == (6, 5)
    assert tagger.classes.tolist() == ["noun", "other", "verb"]
    assert tagger.transform(array).shape == (6, 5, 5)


@pytest.mark.parametrize("rows", [1, 3, 300])
@pytest.mark.parametrize("per_step", [False, True])
def test_a_stream_gives_the_answers_of_one_long_call(rows, per_step, monkeypatch):
    monkeypatch.setattr(slices, "PREDICTED_STEPS", 900)
    layers = [bj.LSTM(5, sequences=True), bj.BatchNorm(), bj.GRU(3, sequences=per_step), HEAD]
    model = train(layers, X, TAGS if per_step else Y, scaling="standard")
    signal, stream = np.random.default_rng(0).standard_normal((rows, 12, 2)), model.stream()
    for _ in range(2):
        for start, stop in [(0, 1), (1, 2), (2, 3), (3, 10), (10, 11), (11, 12)]:
            with pytest.raises(ValueError, match="is NaN"):
                stream.predict(signal[:, start:stop] * np.nan)
            expected = model.predict_proba(signal[:, :stop])
            np.testing.assert_array_equal(
                stream.predict_proba(signal[:, start:stop]), expected[:, start:] if per_step else expected
            )
        with pytest.raises(ValueError, match=f"X has 2 rows, but this stream carries {rows}"):
            stream.predict(np.zeros((2, 1, 2)))
        stream.reset()
    assert_close(np.vstack(stream.decision_function(X)), np.vstack(model.decision_function(X)), 0)


def test_a_stream_of_tokens_refuses_a_stranger():
    model = train(WORDS, TAGS, Y)
    stream = model.stream()
    for token in (0, 2, 1):
        last = stream.decision_function(np.array([[token]]))
        with pytest.raises(ValueError, match="row 0, step 0 is 3"):
            stream.predict(np.array([[3]]))
    np.testing.assert_array_equal(last, model.decision_function([[0, 2, 1]]))


@pytest.mark.parametrize("kind", [bj.GRU, bj.LSTM])
def test_forget_gates_start_open_and_recurrent_weights_orthogonal(kind):
    layers = [kind(6, sequences=True, bidirectional=True), kind(6, bidirectional=True), HEAD]
    for arrays in train(layers, X, Y, epochs=0).weights[:2]:
        for _, U, b, *_ in (arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]):
            assert b.reshape(-1, 6).mean(axis=1).tolist()[:3] == [0, 1, 0]
            for gate in np.hsplit(U, U.shape[1] // 6):
                assert_close(gate.T @ gate, np.eye(6), 1e-6)


def test_the_manuals_mapping_gives_the_equations_of_keras():
    names = {"np": np}
    exec(
        re.search(r"def from_keras_gru.*?(?=```)", (ROOT / "docs/keras-and-pytorch.md").read_text("utf-8"), re.DOTALL)[
            0
        ],
        names,
    )
    rng = np.random.default_rng(0)
    kernel, recurrent_kernel, biases = (rng.standard_normal((rows, 9)) for rows in (2, 3, 2))
    state = np.zeros(3)
    for step in X[0]:
        (z, r, n), (onward_z, onward_r, onward_n) = (
            np.split(sums, 3) for sums in (step @ kernel + biases[0], state @ recurrent_kernel + biases[1])
        )
        state = expit(z + onward_z) * state + expit(-z - onward_z) * np.tanh(n + expit(r + onward_r) * onward_n)
    weights = [names["from_keras_gru"](kernel, recurrent_kernel, biases)]
    model = train([bj.GRU(3)], X, np.zeros((len(X), 3)), loss="squared", epochs=0, initial_weights=weights)
    assert_close(model.predict(X)[0], state, 1e-5)


def test_dropout_acts_in_training_alone():
    dropped = train([bj.Dropout(0.5), bj.LSTM(5), bj.Dropout(0.5), HEAD], X, Y)
    assert dropped.history["loss"] != train(LAST, X, Y).history["loss"]
    plain = train(LAST, X, Y, epochs=0, initial_weights=dropped.weights)
    np.testing.assert_array_equal(dropped.predict_proba(X), plain.predict_proba(X))


def test_relu_cells_that_blow_up_are_named():
    rows = np.random.default_rng(0).standard_normal((64, 80, 2))
    with pytest.raises(bj.DivergenceError, match=r"clip_norm.*tanh"):
        train([bj.RNN(16, "relu"), bj.Dense(1)], rows, rows.sum(axis=(1, 2)), loss="squared", optimizer=bj.SGD(0.1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NETS)
def test_onnx_takes_other_batches_and_lengths(name, dtype, tmp_path):
    layers, rows, options = NETS[name]
    model = untrained(layers, rows, dtype=dtype, scaling=None if rows[0].dtype.kind == "i" else "standard", **options)[
        0
    ]
    model.to_onnx(tmp_path / "model.onnx")
    session = onnx_session(tmp_path / "model.onnx")
    for count, length in [(1, 13), (5, 6)]:
        if isinstance(rows, np.ndarray):
            batch = rows[:count].astype(dtype)
        elif rows[0].ndim == 1:
            batch = np.array(tokens([length] * count, 5))
        else:
            batch = np.array(ragged([length] * count, rows[0].shape[1]), dtype)
        prediction, scores, probabilities = session.run(None, {"X": batch})
        np.testing.assert_array_equal(prediction, model.predict(batch))
        assert_close(scores, model.decision_function(batch), 1e-5 if dtype == "float32" else 1e-7)
        assert_close(probabilities, model.predict_proba(batch), 1e-5)


def test_windows_lie_before_their_targets_and_are_views():
    series = np.arange(24.0).reshape(12, 2)
    windows, targets = bj.sliding_windows(series, 4, horizon=2)
    assert (windows.shape, targets.shape) == ((7, 4, 2), (7, 4))
    assert np.shares_memory(windows, series)
    assert np.shares_memory(targets, series)
    np.testing.assert_array_equal(np.hstack([windows[6].ravel(), targets[6]]), series[6:].ravel())
    assert [part.shape for part in bj.sliding_windows(series[:, 0], 4)] == [(8, 4, 1), (8,)]
    with pytest.raises(ValueError, match="at least length"):
        bj.sliding_windows(series, 12)


@pytest.mark.parametrize("form", [lambda view: view, np.array, list], ids=["view", "copy", "list"])
@pytest.mark.parametrize("first", [[bj.GRU(3)], [bj.Conv1D(2, 2), bj.Flatten()]], ids=["recurrent", "convolution"])
def test_validation_of_windows_comes_later_and_scaling_does_not_see_it(form, first):
    windows, targets = bj.sliding_windows(np.arange(105.0) ** 2, 5)
    options = {"loss": "squared", "scaling": "standard"}
    held = train([*first, bj.Dense(1)], form(windows), targets / 1e4, validation=0.2, **options)
    own = train(
        [*first, bj.Dense(1)],
        windows[:80],
        targets[:80] / 1e4,
        validation=(windows[80:], targets[80:] / 1e4),
        **options,
    )
    assert_same_bits(held, own)


@pytest.mark.parametrize("name", ["gru", "tokens", "truncated steps", "flattened", "reshaped"])
def test_files_pickles_resume_and_update_keep_every_bit(name, tmp_path):
    layers, rows, options = NETS[name]
    options = options | {"batch_size": 2, "shuffle": False, "dtype": "float32"}
    (once, y, _), twice = untrained(layers, rows, epochs=1, **options), untrained(layers, rows, epochs=2, **options)[0]
    once.save(tmp_path / "model")
    assert_same_bits(bj.load(tmp_path / "model").resume(rows, y, 1), twice)
    updated = pickle.loads(pickle.dumps(once)).update(rows[:2], y[:2]).update(rows[2:], y[2:])
    np.testing.assert_array_equal(flat(updated.weights), flat(twice.weights))


def test_checkpoints_know_the_order_of_steps(tmp_path):
    train(EACH, X, TAGS, epochs=1, checkpoint=tmp_path / "model")
    with pytest.raises(ValueError, match="other data"):
        train(EACH, [own[::-1] for own in X], TAGS, checkpoint=tmp_path / "model")
    assert_same_bits(train(EACH, X, TAGS, checkpoint=tmp_path / "model"), train(EACH, X, TAGS))


def test_many_nets_validation_metrics_new_classes_and_importances():
    runs = [{"seed": 1}, {"optimizer": bj.LBFGS()}, {"validation": 0.3, "metric": "auc"}, {"rows": [0, 3, 3, 8]}]
    for model, run in zip(
        bj.train_many(EACH, X, TAGS, runs, loss="cross_entropy", epochs=2, batch_size=4), runs, strict=True
    ):
        assert_same_bits(model, train(EACH, X, TAGS, **run))
    judged = train(EACH, X, TAGS, validation=(X[:4], TAGS[:4]), metric=lambda model, X, y: model.score(X, y))
    assert max(judged.history["validation_score"]) == judged.score(X[:4], TAGS[:4])
    assert judged.update([X[1]], [[7]]).classes.tolist() == [0, 1, 2, 7]
    rows = ragged(np.arange(200) % 5 + 1, 2)
    signs = [own[-1, 1] > 0 for own in rows]
    falls = train([bj.GRU(4), bj.Dense(2)], rows, signs, optimizer=bj.Adam(0.05)).importances(rows, signs)
    assert falls[1] > 0.3 > 0.05 > falls[0]


@pytest.mark.parametrize("optimizer", [bj.SGD(0.1), bj.Adagrad(0.1), bj.Adam(0.1)], ids=repr)
def test_an_embedding_steps_as_a_dense_layer_on_one_hot_steps_would(optimizer):
    words = tokens(LENGTHS, 1100)
    model, y, start = untrained([bj.Embedding(1100, 3), *LAST], words, optimizer=optimizer, epochs=1, batch_size="full")
    start[0] = (start[0][0], np.zeros(3))
    options = {"optimizer": optimizer, "epochs": 1, "batch_size": "full", "dtype": "float64", "classes": range(3)}
    dense = train([bj.Dense(3), *LAST], [np.eye(1100)[own] for own in words], y, initial_weights=start, **options)
    assert_close(model.weights[0][0], dense.weights[0][0], 1e-12)


@pytest.mark.parametrize("loss", ["squared", "poisson", bj.Quantile(0.7), "binary_cross_entropy"], ids=str)
def test_other_losses_on_steps(loss):
    rows = np.random.default_rng(0).standard_normal((200, 6, 1))
    wanted = (np.pad(rows[:, :-1, 0], [(0, 0), (1, 0)]) > 0) * 1.0
    model = train([bj.GRU(8, sequences=True), bj.Dense(1)], rows, wanted, loss=loss, epochs=15, optimizer=bj.Adam(0.02))
    assert model.predict(rows).shape == (200, 6)
    assert model.score(rows, wanted) > 0.7


@pytest.mark.parametrize("lengths", [(3, 5, 2, 4), (3, 3, 3, 3)])
def test_the_channels_of_frames_go_by_name(lengths, tmp_path):
    import pandas as pd

    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.random((length, 2)), columns=["heat", "speed"]) for length in lengths]
    mixed = [frame[["speed", "heat"]] if number % 2 else frame for number, frame in enumerate(frames)]
    layers, y = [bj.GRU(3), bj.Dense(1)], np.arange(4.0)
    clean, found = (bj.train(layers, X, y, loss="squared", epochs=2, validation=(X, y)) for X in (frames, mixed))
    found.save(tmp_path / "model")
    assert (found.columns, found.history) == (("heat", "speed"), clean.history)
    assert np.array_equal(bj.load(tmp_path / "model").predict(mixed[::-1]), clean.predict(frames[::-1]))
    with pytest.raises(ValueError, match="lacks"):
        found.predict([frames[0].rename(columns={"heat": "cold"})])


def test_one_window_of_one_channel_is_not_taken_for_many_steps():
    windows, y = bj.sliding_windows(np.sin(np.arange(60)), 8)
    model = bj.train([bj.GRU(3), bj.Dense(1)], windows, y, loss="squared", epochs=1)
    for predictor in (model, model.stream()):
        with pytest.raises(ValueError, match=r"shape \(8, 1\), which could be one sequence"):
            predictor.predict(windows[0])
    assert model.predict([windows[0]]) == model.predict(windows[:1])
    assert model.predict(np.array(windows[0])[:, None]).shape == (8,)


def test_a_frames_windows_keep_its_names():
    frame = pd.DataFrame({"a": np.sin(np.arange(60)), "b": np.cos(np.arange(60))})
    windows, y = bj.sliding_windows(frame, 8)
    model = bj.train([bj.GRU(3), bj.Dense(2)], windows[:40], y[:40], loss="squared", epochs=1)
    assert model.columns == ("a", "b")
    expected = model.predict(np.array(windows))
    swapped = frame[["b", "a"]]
    np.testing.assert_array_equal(model.predict(bj.sliding_windows(swapped, 8)[0]), expected)
    np.testing.assert_array_equal(model.predict([swapped[:8]]), expected[:1])
    assert type(2 * windows) is type(windows[..., ::-1]) is np.ndarray


def test_a_stream_says_why_it_does_not_pickle():
    with pytest.raises(TypeError, match="do that to its model"):
        pickle.dumps(bj.train(LAST, X, Y, loss="cross_entropy", epochs=0).stream())
