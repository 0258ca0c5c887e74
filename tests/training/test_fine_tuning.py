"""`Model.fine_tune`, and weights that were trained on scaled rows."""

import pickle

import numpy as np
import pytest

import backjit as bj
from backjit.graph.step import training_step
from tests.helpers import LAYERS, assert_close, assert_same_bits, blobs, fit, flat, learner_of
from tests.sequences import ragged

X, Y = blobs(120, 36)
RAW = X * 50 + 300
IMAGES = RAW.reshape(-1, 3, 4, 3)
BODY = [
    bj.Conv2D(4, 2),
    bj.BatchNorm(),
    bj.Residual([bj.Conv2D(4, 1, "relu")]),
    bj.Flatten(),
    bj.Dense(7, "tanh"),
    bj.BatchNorm(),
]


@pytest.fixture(scope="module")
def model():
    return fit(IMAGES, Y, [*BODY, bj.Dense(3)], scaling="standard", epochs=10, optimizer=bj.Adam(0.01))


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": bj.AdamW(0.01, weight_decay=0.5), "l2": 0.1, "clip_norm": 1}, {"batch_size": 1}]
)
def test_frozen_layers_keep_their_bits_and_their_statistics(model, options, tmp_path):
    before = model.weights
    tuned = model.fine_tune(IMAGES + 9, Y == 1, layers=[*model.layers[:-1], bj.Dense(2)], frozen=6, epochs=3, **options)
    tuned.save(tmp_path / "model")
    tuned = bj.load(tmp_path / "model").update(IMAGES, Y == 1).resume(IMAGES, Y == 1, 1)
    assert flat(tuned.weights[:-1]).tobytes() == flat(before[:-1]).tobytes()
    assert flat(model.weights).tobytes() == flat(before).tobytes()
    np.testing.assert_array_equal(tuned.transform(IMAGES), model.transform(IMAGES))
    assert tuned.history["loss"][-1] < tuned.history["loss"][0]


def test_a_frozen_body_is_a_fixed_set_of_features_and_has_no_backward_pass(model):
    tuned = model.fine_tune(IMAGES, Y, frozen=6, epochs=2, batch_size=16)
    head = fit(model.transform(IMAGES), Y, [bj.Dense(3)], epochs=2, initial_weights=model.weights[-1:])
    assert_close(tuned.weights[-1:], head.weights, 1e-5)
    learner = learner_of(tuned)
    step = training_step(learner.network.graph, learner.engine.descent)
    assert (step.backward, len(step.gradients)) == ((), 1)


def test_the_layers_after_the_frozen_ones_get_their_whole_gradient(model):
    whole, partly = (model.fine_tune(IMAGES, Y, frozen=frozen, epochs=0).gradients(IMAGES, Y)[1] for frozen in (0, 1))
    assert not flat(partly[:1]).any()
    assert_close(partly[1:], whole[1:], 1e-6)


def test_what_is_unchanged_is_kept(model):
    varied = [bj.RandomFlip(), *model.layers[:-1], bj.Dropout(0.1), model.layers[-1]]
    for layers in (None, varied):
        tuned = model.fine_tune(IMAGES[Y == 2] * 2, Y[Y == 2], layers=layers, epochs=0)
        assert tuned.classes.tolist() == [0, 1, 2]
        np.testing.assert_array_equal(tuned.predict_proba(IMAGES), model.predict_proba(IMAGES))
    renamed = model.fine_tune(IMAGES, np.array(["a", "b", "c"])[Y], epochs=0)
    assert flat(renamed.weights[:-1]).tobytes() == flat(model.weights[:-1]).tobytes()
    assert not renamed.weights[-1][1].any()


def test_a_classifier_becomes_a_regressor_from_chunks(model):
    layers = [*model.layers[:-1], bj.Dense(1)]
    options = {"loss": "squared", "optimizer": bj.Adam(0.02), "epochs": 100, "validation": 0.2, "restarts": 2}
    assert model.fine_tune(lambda: [(IMAGES, 1.0 * Y)], None, layers=layers, **options).score(IMAGES, Y) > 0.9


def test_a_recurrent_net_gets_a_head_for_each_step():
    rows = ragged([3, 5, 2, 4], 2)
    body = [bj.LSTM(4, sequences=True)]
    old = fit(rows, [0, 1, 0, 1], [*body, bj.GlobalAvgPool(), bj.Dense(2)])
    tags = [np.arange(len(steps)) % 3 for steps in rows]
    tuned = old.fine_tune(rows, tags, layers=[*body, bj.Dense(3)], frozen=1, epochs=2)
    assert flat(tuned.weights[:1]).tobytes() == flat(old.weights[:1]).tobytes()
    assert [len(own) for own in tuned.predict(rows)] == [3, 5, 2, 4]


def test_mistakes_are_named(model):
    for options, words in [
        ({"layers": [*BODY[:2], bj.Flatten(), bj.Dense(3)], "frozen": 4}, "only the first 2 layers"),
        ({"layers": [bj.Flatten(), bj.Dense(3)]}, "nothing is kept"),
        ({"frozen": 7}, "leaves none"),
        ({"scaling": "robust"}, "keeps the model's weights and its scaling"),
        ({"lr": 1}, "optimizer="),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            model.fine_tune(IMAGES, Y, **options)
    for other in (bj.train_perceptron(X, Y), bj.train_mlp(X, Y, epochs=1)):
        with pytest.raises(TypeError, match="only a network from train"):
            other.fine_tune(X, Y)


def test_initial_weights_bring_their_scaling():
    old = fit(RAW, Y, scaling="standard")
    new = fit(RAW[Y == 0], Y[Y == 0], classes=[0, 1, 2], scaling="standard", initial_weights=old.weights, epochs=0)
    np.testing.assert_array_equal(new.decision_function(RAW), old.decision_function(RAW))
    assert_same_bits(
        fit(RAW, Y, scaling="standard", initial_weights=old.weights), old.fine_tune(RAW, Y, epochs=3, batch_size=16)
    )
    with pytest.raises(ValueError, match="fine_tune"):
        fit(RAW, Y, LAYERS, initial_weights=old.weights)
    assert type(pickle.loads(pickle.dumps(old.weights))[0]) is tuple


def test_a_head_that_ends_in_a_norm_starts_afresh_for_other_classes():
    old = fit(X, Y, [*LAYERS, bj.BatchNorm()])
    new = old.fine_tune(X, Y + 10, epochs=0)
    np.testing.assert_array_equal(new.weights[0][0], old.weights[0][0])
    assert not new.weights[1][1].any()
