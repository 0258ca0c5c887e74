"""What a user can learn of a model and its training: importances, the AUC, and which net a callback sees."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.metrics import roc_auc_score

import backjit as bj
from tests.helpers import blobs

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RNG.standard_normal(800),
        "noise": RNG.standard_normal(800),
        "$colour$": RNG.choice(["red", "blue"], 800),
        "note": [f"a {word} on day {row}" for row, word in enumerate(RNG.choice(["cat", "dog"], 800))],
        "id": [f"r{row}" for row in range(800)],
    }
)
TARGET = 3 * FRAME["size"] + 4 * (FRAME["$colour$"] == "red") + 2 * FRAME.note.str.contains("cat")


def test_importances_are_twice_each_columns_share_of_the_variance():
    found = bj.train_mlp(FRAME, TARGET, ensemble=1).importances(FRAME, TARGET)
    expected = {"size": 18 / 14, "noise": 0, "$colour$": 8 / 14, "note": 2 / 14, "id": 0}
    assert found == pytest.approx(expected, rel=0.15, abs=0.02)
    ax = bj.plot.importances(found, most=2, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$colour$", "size"]
    assert [bar.get_width() for bar in ax.patches] == [found["$colour$"], found["size"]]


def test_any_model_has_importances_on_dense_or_sparse_rows():
    X = RNG.standard_normal((400, 3)) * [1, 1, 0]
    y, weights = X[:, 1] > 0, np.arange(400) % 2
    model = bj.train_perceptron(X, y)
    found = model.importances(X, y, weights)
    assert found == pytest.approx({0: 0, 1: 0.5, 2: 0}, abs=0.07)
    assert model.importances(sparse.csr_array(X), y, weights) == pytest.approx(found)
    assert model.importances(X[1::2], y[1::2]) == pytest.approx(found)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_auc_is_scikit_learns(classes):
    X, y = blobs(300)
    X, y = np.round(X[:, :1]), y % classes  # so that scores tie
    model = bj.train_mlp(X, y, ensemble=1, epochs=3, validation=(X, y), metric="auc")
    scores = model.decision_function(X) if classes == 2 else model.predict_proba(X)
    expected = roc_auc_score(y, scores, multi_class="ovr")
    assert max(model.history["validation_auc"]) == pytest.approx(expected, abs=1e-6 if classes == 2 else 0.02)


def test_a_callback_can_tell_the_nets_apart():
    model = bj.train_mlp(*blobs(90), ensemble=3, epochs=4, callback=lambda net: net.member == 1)
    assert [len(net.history["loss"]) for net in model.members] == [4, 1, 4]
    assert [net.member for net in [model, *model.members]] == [None, 0, 1, 2]


def test_learning_rate_sets_the_default_optimisers_peak():
    assert "rate=0.002" in bj.train_mlp(*blobs(90), ensemble=1, learning_rate=0.002).summary()
    with pytest.raises(TypeError, match="your own optimizer"):
        bj.train_mlp(*blobs(90), learning_rate=0.002, optimizer=bj.Adam())


def test_the_bar_shows_whole_epochs_and_the_loss(capsys):
    bj.train_mlp(*blobs(90), ensemble=3, epochs=5, progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "epoch 5/5" in last
    assert "loss=" in last
