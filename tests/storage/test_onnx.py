"""onnxruntime gives the model's own answers."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy import sparse

import backjit as bj
from backjit.activations import ACTIVATIONS
from tests.helpers import assert_close, fit, onnx_session
from tests.images import image_networks, untrained
from tests.storage.models import CASES, FRAME, X, Y, table, trained


def check(model, rows, folder, tolerance=1e-5, **options):
    model.to_onnx(folder / "model.onnx", **options)
    session = onnx_session(folder / "model.onnx")
    feeds = {}
    for wanted in session.get_inputs():
        if wanted.name == "note words":
            words = [[*re.findall(r"\w+", text.casefold()), *[""] * 9][:9] for text in rows.note]
            feeds[wanted.name] = np.array(words, object)
            continue
        values = (
            (rows.toarray() if sparse.issparse(rows) else rows) if wanted.name == "X" else rows[wanted.name.lstrip("_")]
        )
        if wanted.name == "day":
            values = (values.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}[wanted.type]
        feeds[wanted.name] = np.asarray(values.fillna("") if dtype is object else values, dtype)
    prediction, scores, *probabilities = session.run(None, feeds)
    assert scores.shape == model.decision_function(rows).shape
    assert_close(scores, model.decision_function(rows), tolerance)
    if model.classes is None:
        assert_close(prediction, model.predict(rows), 1e-5)
    else:
        assert prediction.tolist() == model.predict(rows).tolist()
    for found in probabilities:
        assert_close(found, model.predict_proba(rows), 1e-5)
    return session


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_model(name, tmp_path):
    model, rows, _ = trained(name)
    session = check(model, rows, tmp_path)
    assert len(session.get_outputs()) == (2 if name in ("quantile", "sparse", "pocket", "trend") else 3)


@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_a_trend_past_the_data(tmp_path):
    check(table(X, X[:, 0] + np.sin(np.arange(60)), epochs=3), 10 * X, tmp_path)


@pytest.mark.parametrize("categories", [[1.0, -2.0, np.nan], ["007", "7.0", "011"], [True, False, None]])
@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_categories_in_other_spellings(categories, tmp_path):
    model = table(pd.DataFrame({"a": pd.Categorical(categories * 20)}), Y, epochs=3)
    check(model, pd.DataFrame({"a": ["1", "1.0", "-2.0", "0", "7", "7.0", "007", "11", "True", "", "new"]}), tmp_path)


def test_each_activation(tmp_path):
    bent = bj.CustomActivation(lambda z: math.atan(z) if z > 0 else 0.5, lambda z: 1 / (1 + z * z) if z > 0 else 0)
    for activation in [*ACTIVATIONS, bent]:
        check(fit(X, Y, [bj.Dense(5, activation), bj.Dense(3)], epochs=0), 3 * X, tmp_path)
        check(
            fit(X, Y, [bj.Dense(5, activation), bj.Dense(3)], epochs=0, dtype="float64"),
            3 * X,
            tmp_path,
            tolerance=1e-12,
        )


@given(network=image_networks())
def test_random_image_networks(network, tmp_path):
    model, rows, _ = untrained(network[1], network[0], 5, dtype="float64")
    check(model, rows, tmp_path, tolerance=1e-12)


@pytest.mark.parametrize(
    ("y", "options"),
    [(X[:, :3] > 1, {"loss": "binary_cross_entropy"}), (np.abs(X[:, :3]), {"loss": "poisson"}), (Y, {"loss": "hinge"})],
)
def test_each_link(y, options, tmp_path):
    check(fit(X, y, **options), X, tmp_path)


def test_a_far_column_is_taken_in_float64(tmp_path):
    far = X * 100 + 1.7e9
    for model in (fit(far, Y, scaling="standard"), bj.train_perceptron(far, Y > 0, epochs=2), table(far, Y, epochs=2)):
        assert check(model, far, tmp_path).get_inputs()[0].type == "tensor(double)"
    stamps = np.c_[X, np.where(Y > 0, far[:, 0], 0) * (np.arange(60) % 4 > 0), np.full(60, np.nan)]
    assert check(table(stamps, Y, epochs=2), stamps, tmp_path).get_inputs()[0].type == "tensor(double)"
    assert check(fit(X, Y), X, tmp_path, input_dtype="float64").get_inputs()[0].type == "tensor(double)"


@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_tables_with_strangers_and_without_numbers(tmp_path):
    check(trained("trend")[0], FRAME.assign(scores="new", size=FRAME["size"] * 50), tmp_path)
    check(table(FRAME[["scores"]], X[:, :2], epochs=2), FRAME[["scores"]], tmp_path)
    check(table(rows := sparse.csr_array(X), X[:, 0], epochs=2), rows, tmp_path)
