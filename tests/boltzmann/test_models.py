"""Machines and stacks as models like the others: files, resuming, ONNX, fine-tuning and mistakes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_wine

import backjit as bj
from backjit.storage import models
from tests.helpers import assert_same_bits, flat, onnx_session
from tests.machines import binary_rows

X = binary_rows(90, 12, 0.4)
KINDS = {
    "machine": lambda rows=X, **options: bj.train_rbm(rows, 5, **options),
    "gaussian": lambda rows=X, **options: bj.train_rbm(rows, 5, visible="gaussian", method="contrastive", **options),
    "stack": lambda rows=X, **options: bj.train_dbn(rows, [5, 3], visible="gaussian", **options),
}


@pytest.mark.parametrize("kind", KINDS)
def test_files_and_pickles_hold_the_whole_model(kind, tmp_path):
    model = KINDS[kind](epochs=3, validation=0.2)
    model.save(tmp_path / "model")
    copies = bj.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.to("cpu")
    model.resume(X, 2).update(X)
    for copy in copies:
        assert type(copy) is type(model)
        assert_same_bits(copy.resume(X, 2).update(X), model)
        assert np.array_equal(copy.sample(3, steps=5), model.sample(3, steps=5))
        assert copy.summary() == model.summary()


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_gives_the_features(kind, tmp_path):
    model = KINDS[kind](epochs=30)
    model.to_onnx(tmp_path / "model.onnx")
    [found] = onnx_session(tmp_path / "model.onnx").run(["features"], {"X": np.float32(X)})
    np.testing.assert_allclose(found, model.transform(X), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_goes_on_after_a_crash(kind, tmp_path):
    seen = []

    def crash_twice(machine):
        seen.append(type(machine))
        if len(seen) in (2, 7):
            raise KeyboardInterrupt

    for _ in range(2 if kind == "stack" else 1):
        with pytest.raises(KeyboardInterrupt):
            KINDS[kind](epochs=5, checkpoint=tmp_path / "run", callback=crash_twice)
    assert_same_bits(KINDS[kind](epochs=5, checkpoint=tmp_path / "run"), KINDS[kind](epochs=5))
    assert set(seen) == {bj.BoltzmannMachine}


def test_resuming_is_training_for_longer():
    assert_same_bits(bj.train_rbm(X, 5, epochs=2).resume(X, 3), bj.train_rbm(X, 5, epochs=5))


def test_a_stack_is_machines_trained_one_on_another():
    stack = bj.train_dbn(X, [5, 3], epochs=9, validation=X[:20])
    lower = bj.train_rbm(X, 5, epochs=9, validation=X[:20])
    upper = bj.train_rbm(lower.transform(X), 3, epochs=9, validation=lower.transform(X[:20]))
    for found, expected in zip(stack.machines, (lower, upper), strict=True):
        assert_same_bits(found, expected)
    assert np.array_equal(stack.transform(X, layer=0), lower.transform(X))
    assert np.array_equal(stack.transform(X), upper.transform(lower.transform(X)))
    assert stack.reconstruct(X).shape == X.shape


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_no_weight_may_hold_anything(kind):
    spoiled, weights = np.vstack([X, np.full(12, np.nan), np.full(12, 7)]), np.append(np.ones(90), [0, 0])
    found = KINDS[kind](spoiled, epochs=2, sample_weight=weights).update(spoiled, sample_weight=weights)
    np.testing.assert_allclose(flat(found.weights), flat(KINDS[kind](epochs=2).update(X).weights), atol=1e-5)


def test_fine_tuning_keeps_the_layers_the_scaling_and_the_columns():
    frame, y = load_wine(return_X_y=True, as_frame=True)
    stack = bj.train_dbn(frame, [16, 8], visible="gaussian", epochs=200)
    before = flat(stack.weights)
    start = stack.fine_tune(frame[frame.columns[::-1]][::9], y[::9], epochs=0)
    np.testing.assert_allclose(start.transform(frame), stack.transform(frame), atol=1e-6)
    names = pd.Series(["barolo", "grignolino", "barbera"])[y].to_numpy()
    classifier = stack.fine_tune(frame[::2], names[::2])
    assert type(classifier) is bj.Model
    assert classifier.score(frame[1::2], names[1::2]) > 0.93
    amounts = 1000.5 * frame["proline"]
    assert stack.fine_tune(frame[::2], amounts[::2], task="regression").score(frame[1::2], amounts[1::2]) > 0.8
    assert np.array_equal(flat(stack.weights), before)


@pytest.mark.parametrize("as_given", [np.array, sparse.csr_array])
def test_bytes_are_refused_wherever_binary_units_meet_them(as_given):
    model, raw = bj.train_rbm(as_given(X), 3, epochs=1), X.copy()
    raw[70, 4] = 255
    raw, before = as_given(raw), flat(model.weights)
    calls = [model.transform, model.reconstruct, model.log_likelihood, model.update, lambda raw: model.resume(raw, 1)]
    calls += [lambda raw: bj.train_rbm(raw, 3), lambda raw: model.fine_tune(raw, np.arange(90) % 2)]
    for call in calls:
        with pytest.raises(ValueError, match=r"row 70, column 4 is 255.*X / 255.*visible='gaussian'"):
            call(raw)
    assert np.array_equal(flat(model.weights), before)


@pytest.mark.parametrize("kind", KINDS)
def test_nan_is_named(kind):
    model, spoiled = KINDS[kind](epochs=1), X.copy()
    spoiled[70, 4] = np.nan
    for call in (KINDS[kind], model.transform, model.update, getattr(model, "free_energy", model.reconstruct)):
        with pytest.raises(ValueError, match="row 70, column 4 is NaN"):
            call(spoiled)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bj.train_rbm(X, 0), "units"),
        (lambda: bj.train_rbm(X, [4, 3]), "units"),
        (lambda: bj.train_dbn(X, 4), "units must be a list"),
        (lambda: bj.train_rbm(X, 3, visible="real"), "visible"),
        (lambda: bj.train_rbm(X, 3, method="cd"), "method"),
        (lambda: bj.train_rbm(X, 3, gibbs_steps=0), "gibbs_steps"),
        (lambda: bj.train_rbm(X, 3, optimizer=bj.LBFGS()), "optimizer"),
        (lambda: bj.train_rbm(X, 3, lr=0.1), "optimizer="),
        (lambda: bj.train_rbm(X, 3, validation=X[:, :5]), "in validation"),
        (lambda: bj.train_rbm(X, 3, validation=2 * X), "in validation, .* from 0 to 1"),
        (lambda: bj.train_rbm(X, 3, initial_weights=[(np.zeros((12, 3)), np.zeros(3))]), "initial_weights"),
        (lambda: bj.train_dbn(X, [3], loss="squared"), "no keyword 'loss'"),
        (lambda: bj.train_rbm(X, 3, epochs=1).predict(X), "fine_tune"),
        (lambda: bj.train_rbm(X, 3, epochs=1).sample(0), "n must"),
        (lambda: bj.train_rbm(X, 3, epochs=1).fine_tune(X, X[:, 0], scaling="robust"), "no keyword 'scaling'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda saved: saved["machines"][0]["memory"]["course"].update(batch_size=1000),
        lambda saved: saved["machines"][0]["machine"].update(units=6),
        lambda saved: saved["machines"][1]["machine"]["gibbs"].update(chains=1000),
        lambda saved: saved["machines"].reverse(),
    ],
)
def test_a_file_whose_sizes_disagree_is_refused(spoil, tmp_path):
    saved = KINDS["stack"](epochs=1).__getstate__()
    spoil(saved)
    models.write(saved, tmp_path / "model")
    with pytest.raises(ValueError, match="sound model"):
        bj.load(tmp_path / "model")


def test_fine_tuning_takes_names_from_its_own_frame_and_survives_tiny_amounts():
    frame, amounts = pd.DataFrame(X).add_prefix("pixel"), X @ np.arange(12) * 1e-6
    stack = bj.train_dbn(X, [8], epochs=200)
    model = stack.fine_tune(frame, amounts)
    assert (
        model.score(frame[frame.columns[::-1]], amounts)
        >= stack.fine_tune(X, amounts, epochs=0).score(X, amounts)
        > 0.5
    )


def test_validation_rows_may_come_in_a_pair_and_are_checked_by_name():
    assert_same_bits(*(bj.train_rbm(X, 3, epochs=3, validation=held) for held in (X[:9], (X[:9], np.arange(9)))))
    labels = np.arange(90) % 2
    with pytest.raises(ValueError, match=r"in validation, X at .* from 0 to 1"):
        bj.train_rbm(X, 3, epochs=1).fine_tune(X, labels, validation=(2 * X, labels))


def test_a_column_of_labels_fine_tunes_as_flat_ones_do():
    machine, y = bj.train_rbm(X, 4, epochs=1), np.arange(len(X)) % 3
    assert_same_bits(machine.fine_tune(X, y[:, None], epochs=1), machine.fine_tune(X, y, epochs=1))
