"""A newcomer's mistakes get errors that say what to do."""

import numpy as np
import pandas as pd
import pytest

import backjit as bj
from backjit.utils.notices import say_once
from tests.helpers import blobs, fit, python

X, Y = blobs()
CONVOLUTION = [bj.Conv2D(2, 3, padding="same"), bj.Flatten(), bj.Dense(3)]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: bj.Dense(3, "softmax"), "loss='cross_entropy' applies it"),
        (lambda: fit(pd.DataFrame(X).assign(town="Ayr"), Y), "column 'town' is 'Ayr'.*train_mlp"),
        (lambda: bj.train_perceptron(X[:1], Y[:1], epochs=0), "`classes`"),
        (lambda: fit(np.ones((len(Y), 8, 8)), Y, CONVOLUTION, epochs=0).predict(np.ones((8, 8))), r"X\[None\]"),
    ],
)
def test_the_error_names_the_way_out(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


def test_channels_first_are_refused_unless_spelled_out():
    images = np.ones((len(Y), 3, 8, 8))
    with pytest.raises(ValueError, match=r"X.transpose\(0, 2, 3, 1\)"):
        fit(images, Y, CONVOLUTION, epochs=0)
    assert fit(images, Y, [bj.Reshape((3, 8, 8)), *CONVOLUTION], epochs=0).weights[0][0].shape == (3, 3, 8, 2)


def test_a_missing_folder_is_reported_by_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere.{1,2}model'"):
        fit(X, Y, epochs=0).save(tmp_path / "nowhere" / "model")


def test_a_missing_extra_is_named():
    code = """
        import sys, pytest
        from tests.helpers import *
        sys.modules.update(matplotlib=None, onnx=None, sklearn=None)
        uses = {
            "plot": lambda: bj.plot,
            "onnx": lambda: fit(*blobs(), epochs=0).to_onnx("unwritten"),
            "sklearn": lambda: __import__("backjit.sklearn"),
        }
        for extra, use in uses.items():
            with pytest.raises(ImportError, match=f"extra `{extra}`"):
                use()
    """
    python(code)


def test_targets_far_from_one_are_mentioned(caplog):
    rows = np.linspace(-1, 1, 50)[:, None]
    say_once.cache_clear()
    for size, is_mentioned in ((1, False), (600, True)):
        bj.train([bj.Dense(1)], rows, size + rows, loss="squared", epochs=1)
        assert ("Standardise y" in caplog.text) == is_mentioned
