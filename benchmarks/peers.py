"""The same workloads in scikit-learn, PyTorch and JAX, each written the fastest way that its own docs teach."""

import warnings
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from .workloads import Predictor, Workload


def with_sklearn(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(work.widths[1:-1], alpha=0, batch_size=work.batch_size, max_iter=work.epochs, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # it has not converged
        return model.set_params(n_iter_no_change=work.epochs).fit(X, y).predict


def with_torch(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    import torch

    torch.set_flush_denormal(True)
    net = torch.nn.Sequential()
    for inputs, units in pairwise(work.widths):
        net.extend([torch.nn.Linear(inputs, units), torch.nn.ReLU()])
    del net[-1]
    adam, inputs, labels = torch.optim.Adam(net.parameters(), fused=True), torch.from_numpy(X), torch.from_numpy(y)
    for _ in range(work.epochs):
        for batch in torch.randperm(work.rows).split(work.batch_size):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(net(inputs[batch]), labels[batch]).backward()
            adam.step()
    return lambda rows: net(torch.from_numpy(rows)).argmax(1).numpy()


@cache
def _jax_functions() -> tuple[Callable, Callable, Callable]:
    import jax
    import optax

    adam = optax.adam(1e-3)

    def scores(layers, rows):
        for W, b in layers[:-1]:
            rows = jax.nn.relu(rows @ W + b)
        return rows @ layers[-1][0] + layers[-1][1]

    def loss(layers, rows, labels):
        return optax.softmax_cross_entropy_with_integer_labels(scores(layers, rows), labels).mean()

    def run(carry, batches, X, y):
        def step(carry, batch):
            layers, state = carry
            updates, state = adam.update(jax.grad(loss)(layers, X[batch], y[batch]), state)
            return (optax.apply_updates(layers, updates), state), None

        return jax.lax.scan(step, carry, batches)[0][0]

    return jax.jit(adam.init), jax.jit(run), jax.jit(scores)


def with_jax(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    """All the epochs are one `scan` under `jit`."""
    import jax

    (start, run, scores), rng = _jax_functions(), np.random.default_rng(0)
    layers = [
        ((rng.random((inputs, units), np.float32) - 0.5) * (24 / (inputs + units)) ** 0.5, np.zeros(units, np.float32))
        for inputs, units in pairwise(work.widths)
    ]
    batches = np.concatenate([rng.permutation(work.rows) for _ in range(work.epochs)]).reshape(-1, work.batch_size)
    layers = jax.block_until_ready(run((layers, start(layers)), batches, X, y))
    return lambda rows: np.asarray(scores(layers, rows)).argmax(1)
