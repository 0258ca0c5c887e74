"""From the same start, float64 weights follow PyTorch's. Skipped where PyTorch is not installed."""

import numpy as np
import pytest

import backjit as bj
from backjit.activations import ACTIVATIONS
from tests.helpers import blobs, fit, flat, random_weights

torch = pytest.importorskip("torch")
F = torch.nn.functional

LOSSES = {
    "cross_entropy": F.cross_entropy,
    "binary_cross_entropy": lambda z, t: F.binary_cross_entropy_with_logits(z, t, reduction="sum") / len(z),
    "squared": lambda z, t: F.mse_loss(z, t, reduction="sum") / (2 * len(z)),
}
OPTIMIZERS = {
    bj.Adam(0.01): lambda weights: torch.optim.Adam(weights, 0.01),
    bj.SGD(0.01): lambda weights: torch.optim.SGD(weights, 0.01),
    bj.SGD(0.002, 0.9): lambda weights: torch.optim.SGD(weights, 0.002, momentum=0.9),
    bj.SGD(0.002, 0.9, nesterov=True): lambda weights: torch.optim.SGD(weights, 0.002, momentum=0.9, nesterov=True),
}


def follow(activation, loss, optimizer, batch_size):
    X, y = blobs(50)
    X, targets = X.astype(float) / 3, np.eye(3)[y]
    layers = [bj.Dense(11, activation), bj.Dense(6, activation), bj.Dense(3)]
    start = random_weights(np.random.default_rng(0), 5, layers)
    options = {"loss": loss, "optimizer": optimizer, "batch_size": batch_size, "shuffle": False, "dtype": "float64"}
    model = fit(X, y if loss == "cross_entropy" else targets, layers, epochs=4, initial_weights=start, **options)

    weights = [[torch.tensor(array, requires_grad=True) for array in arrays] for arrays in start]
    stepper = OPTIMIZERS[optimizer]([array for arrays in weights for array in arrays])
    size = len(X) if batch_size == "full" else batch_size
    for values, wanted in 4 * list(zip(torch.tensor(X).split(size), torch.tensor(targets).split(size), strict=True)):
        for W, b in weights[:-1]:
            values = (torch.clone if activation == "identity" else getattr(F, activation))(values @ W + b)
        stepper.zero_grad()
        LOSSES[loss](values @ weights[-1][0] + weights[-1][1], wanted).backward()
        stepper.step()
    expected = flat([[array.detach().numpy() for array in arrays] for arrays in weights])
    assert np.abs(expected - flat(start)).max() > 1e-3
    np.testing.assert_allclose(flat(model.weights), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("batch_size", [1, 7, "full"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_optimizers_and_batches(loss, optimizer, batch_size):
    follow("relu", loss, optimizer, batch_size)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    follow(activation, "cross_entropy", bj.Adam(0.01), 7)
