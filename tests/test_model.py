import copy
import pickle

import numpy as np
import pytest
from sklearn.metrics import r2_score

import backjit as bj
from tests.helpers import assert_same_bits, blobs, fit

X, Y = blobs()


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_clone_is_whole_and_outlives_its_original(clone):
    labels = np.array(["a", "b", "c"])[Y]
    model = fit(X, labels)
    answers, twin = model.predict_proba(X), clone(model)
    assert_same_bits(twin, model)
    assert twin.summary() == model.summary()
    del model
    np.testing.assert_array_equal(twin.predict_proba(X), answers)
    assert set(twin.predict(X)) <= set(labels)


def test_what_a_model_hands_out_is_a_copy():
    model = fit(X, Y)
    answers = model.predict(X)
    model.weights[0][0][:] = 0
    model.classes[:] = 9
    np.testing.assert_array_equal(model.predict(X), answers)


def test_gradients_leave_the_model_as_it_was():
    model = fit(X, Y)
    model.gradients(X, Y)
    assert_same_bits(model, fit(X, Y))


def test_transform_gives_the_last_hidden_layer():
    model = fit(X, Y, [bj.Dense(4, "relu"), bj.Dense(6, "relu"), bj.Dense(3)])
    assert [model.transform(X, *layer).shape[1] for layer in [(), (0,), (-3,), (-1,)]] == [6, 4, 4, 3]
    with pytest.raises(ValueError, match=r"layer must be from -3 to 2.*not 3"):
        model.transform(X, 3)


def test_a_regressions_score_is_r_squared():
    y, weights = np.column_stack([X[:, 0], X[:, 1] * 5, np.ones(90)]), 1 + Y
    model = fit(X, y, loss="squared")
    assert model.classes is None
    assert model.score(X, y, weights) == pytest.approx(r2_score(y, model.predict(X), sample_weight=weights))


def test_summary():
    lines = fit(X, Y).summary().splitlines()
    assert [line.split()[-1] for line in lines[2:5]] == ["54", "30", "84"]
    assert lines[2].startswith("Dense(9, 'relu')")
    assert lines[-1].endswith("in epoch 3")
