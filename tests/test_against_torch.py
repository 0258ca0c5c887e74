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


def follow(activation, loss, optimizer, batch_size, tolerance=1e-9):
    X, y = blobs(50)
    X, targets = X.astype(float) / 3, np.eye(3)[y]
    layers = [bj.Dense(11, activation), bj.Dense(6, activation), bj.Dense(3)]
    start = random_weights(np.random.default_rng(0), 5, layers)
    options = {"loss": loss, "optimizer": optimizer, "batch_size": batch_size, "shuffle": False, "dtype": "float64"}
    model = fit(X, y if loss == "cross_entropy" else targets, layers, epochs=4, initial_weights=start, **options)

    weights = [[torch.tensor(array, requires_grad=True) for array in arrays] for arrays in start]
    stepper = (OPTIMIZERS | RULES)[optimizer]([array for arrays in weights for array in arrays])
    size = len(X) if batch_size == "full" else batch_size
    for values, wanted in 4 * list(zip(torch.tensor(X).split(size), torch.tensor(targets).split(size), strict=True)):
        for W, b in weights[:-1]:
            values = (torch.clone if activation == "identity" else getattr(F, activation))(values @ W + b)
        stepper.zero_grad()
        LOSSES[loss](values @ weights[-1][0] + weights[-1][1], wanted).backward()
        stepper.step()
    expected = flat([[array.detach().numpy() for array in arrays] for arrays in weights])
    assert np.abs(expected - flat(start)).max() > 1e-3
    np.testing.assert_allclose(flat(model.weights), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("batch_size", [1, 7, "full"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_optimizers_and_batches(loss, optimizer, batch_size):
    follow("relu", loss, optimizer, batch_size)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    follow(activation, "cross_entropy", bj.Adam(0.01), 7)


RULES = {
    bj.Adagrad(): torch.optim.Adagrad,
    bj.Adadelta(): torch.optim.Adadelta,
    bj.RMSprop(): torch.optim.RMSprop,
    bj.RMSprop(0.001, momentum=0.9): lambda weights: torch.optim.RMSprop(weights, 0.001, momentum=0.9),
    bj.Adam(): torch.optim.Adam,
    bj.Adam(0.01, True, betas=(0.9, 0.5)): lambda weights: torch.optim.Adam(weights, 0.01, (0.9, 0.5), amsgrad=True),
    bj.AdamW(): torch.optim.AdamW,
    bj.AdaMax(): torch.optim.Adamax,
    bj.Nadam(): torch.optim.NAdam,
}


@pytest.fixture
def float64_by_default():
    """Else NAdam keeps its product of momenta in float32."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("optimizer", RULES, ids=repr)
def test_every_rule(optimizer, batch_size, float64_by_default):
    follow("tanh", "cross_entropy", optimizer, batch_size, tolerance=1e-7)


@pytest.mark.parametrize("options", [{}, {"l1": 0.01, "l2": 0.1}, {"clip_norm": 0.3}, {"l2": 0.1, "clip_norm": 0.3}])
def test_norms_penalties_clipping_and_a_schedule(options, float64_by_default):
    X, y = blobs(50)
    layers = [
        bj.BatchNorm(),
        bj.Dense(11),
        bj.BatchNorm(),
        bj.Activation("tanh"),
        bj.Dense(6, "relu"),
        bj.LayerNorm(),
        bj.Dense(3),
    ]
    optimizer = bj.SGD(bj.schedules.cosine(0.1), momentum=0.9)
    settings = {"optimizer": optimizer, "batch_size": 16, "shuffle": False, "dtype": "float64"} | options
    start, model = fit(X, y, layers, epochs=0, dtype="float64").weights, fit(X, y, layers, epochs=3, **settings)

    nn = torch.nn
    net = nn.Sequential(
        nn.BatchNorm1d(5),
        nn.Linear(5, 11),
        nn.BatchNorm1d(11),
        nn.Tanh(),
        nn.Linear(11, 6),
        nn.ReLU(),
        nn.LayerNorm(6),
        nn.Linear(6, 3),
    )
    blocks = [part for part in net if hasattr(part, "weight")]
    dense = [part for part in net if isinstance(part, nn.Linear)]
    for part, arrays in zip(blocks, start, strict=True):
        part.weight.data = torch.tensor(arrays[0].T.copy())
        part.bias.data = torch.tensor(arrays[1])
    stepper = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    schedule, losses = torch.optim.lr_scheduler.CosineAnnealingLR(stepper, 12), []
    for rows, labels in 3 * list(zip(torch.tensor(X).double().split(16), torch.tensor(y).split(16), strict=True)):
        stepper.zero_grad()
        penalty = sum(
            options.get("l1", 0) * p.weight.abs().sum() + options.get("l2", 0) / 2 * p.weight.square().sum()
            for p in dense
        )
        (loss := F.cross_entropy(net(rows), labels) + penalty).backward()
        nn.utils.clip_grad_norm_(net.parameters(), options.get("clip_norm", np.inf))
        stepper.step(), schedule.step(), losses.append(loss.item() * len(rows) / 50)
    expected = [
        [array.numpy().T for name, array in part.state_dict().items() if "tracked" not in name] for part in blocks
    ]
    np.testing.assert_allclose(flat(model.weights), flat(expected), rtol=0, atol=1e-9)
    np.testing.assert_allclose(model.history["loss"], np.reshape(losses, (3, 4)).sum(axis=1))
    np.testing.assert_allclose(model.decision_function(X), net.eval()(torch.tensor(X).double()).detach(), atol=1e-9)
