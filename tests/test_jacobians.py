"""`Model.jacobian`, against PyTorch and finite differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy import sparse

import backjit as bj
from backjit.learning import jacobians
from tests import sequences
from tests.helpers import assert_close, blobs, fit, slopes_by_differences
from tests.images import EVERY_KIND, RESIDUAL, image_networks, torch_forward, untrained

X, Y = blobs()
RAW = X.astype(float) * [1, 100, 0.01, 1, 1] + 50


@given(image_networks())
def test_random_nets_follow_pytorch(network):
    torch, (shape, layers) = pytest.importorskip("torch"), network
    model, rows, _ = untrained(layers, shape, 3, dtype="float64")
    weights = [[torch.tensor(array) for array in arrays] for arrays in model.weights]
    found = model.jacobian(rows)
    assert found.shape == (3, 3, *shape)
    expected = torch.autograd.functional.jacobian(
        lambda values: torch_forward(torch, layers, weights, values, training=False).sum(0), torch.tensor(rows).double()
    )
    assert_close(found, expected.numpy().swapaxes(0, 1), 1e-10)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (
            [bj.Activation("tanh"), bj.BatchNorm(), bj.Dense(17, "gelu"), bj.LayerNorm(), bj.Dropout(0.5), bj.Dense(3)],
            (9,),
        ),
        ([bj.RandomFlip(), *EVERY_KIND], (7, 7, 2)),
        (RESIDUAL, (2, 3, 2)),
        ([bj.Reshape((3, 2)), bj.GRU(4), bj.Dense(3)], (6,)),
    ],
)
def test_prediction_is_what_is_differentiated(layers, shape, monkeypatch):
    monkeypatch.setattr(jacobians, "NUMBERS_AT_ONCE", 200)
    model, rows, y = untrained(layers, shape, 11, dtype="float64", scaling="standard", epochs=2)
    assert_close(model.jacobian(rows), slopes_by_differences(model, rows), 1e-6)
    frozen = model.fine_tune(rows, y, frozen=len(layers) - 1, epochs=0)
    assert_close(frozen.jacobian(rows), model.jacobian(rows), 1e-12)


@pytest.mark.parametrize("name", [name for name in sequences.NETS if name not in ("tokens", "truncated steps")])
def test_sequences_follow_pytorch(name):
    layers, rows, options = sequences.NETS[name]
    model, _, start = sequences.untrained(layers, rows, **options)
    twin = sequences.Twin(layers, start)
    for row, found in zip(rows, model.jacobian(rows), strict=True):
        if found.size:
            expected = twin.torch.autograd.functional.jacobian(lambda x: twin.scores([x])[0], twin.torch.tensor(row))
            assert found.shape == expected.shape
            assert_close(found, expected.numpy(), 1e-10)


@pytest.mark.parametrize(
    "train",
    [
        lambda: bj.train_perceptron(RAW, Y, dtype="float64"),
        lambda: fit(RAW, Y == 1, [bj.Dense(4, "tanh"), bj.Dense(1)], loss="hinge", scaling="robust", dtype="float64"),
        lambda: bj.train_mlp(RAW, Y, dtype="float64", epochs=3),
        lambda: bj.train_mlp(RAW, np.abs(X[:, :2]) + X[:, 2:4] + 4, dtype="float64", epochs=3),
    ],
    ids=["perceptron", "one output", "table", "table with a trend"],
)
@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_derivatives_are_in_raw_units(train):
    model = train()
    rows = RAW.mean(axis=0) + np.random.default_rng(0).normal(0, 2, (30, 5)) * RAW.std(axis=0)
    assert_close(model.jacobian(rows), slopes_by_differences(model, rows), 1e-5)


def test_sparse_rows_frames_and_what_has_no_derivative():
    model = fit(sparse.csr_array(X), Y, scaling="standard", dtype="float64")
    assert_close(model.jacobian(sparse.csr_array(X)), slopes_by_differences(model, X), 1e-6)
    frame = pd.DataFrame({"kind": np.array(["a", "b", "c"])[Y], "size": np.where(Y == 2, np.nan, X[:, 0])})
    found = bj.train_mlp(frame, X[:, 0] ** 2, epochs=2).jacobian(frame)
    assert np.isnan(found[..., 0]).all()
    assert not found[Y == 2, :, 1].any()
    assert found[Y < 2, :, 1].any()
    with pytest.raises(ValueError, match="row 1, column 0 is NaN"):
        model.jacobian([[0] * 5, [np.nan] * 5])
    layers, tokens, _ = sequences.NETS["tokens"]
    with pytest.raises(TypeError, match="tokens, which have no derivatives"):
        sequences.untrained(layers, tokens)[0].jacobian(tokens)
