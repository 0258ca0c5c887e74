"""`model.kernel()` beside the plain `@njit` code that a user would write: python -m benchmarks.kernels"""

from collections.abc import Callable
from time import perf_counter

import numba
import numpy as np

ROWS = 20_000


@numba.njit
def plain_forward(weights, X, scores):
    W1, b1, W2, b2, W3, b3 = weights
    for row in range(len(X)):
        scores[row] = np.tanh(np.tanh(X[row] @ W1 + b1) @ W2 + b2) @ W3 + b3


@numba.njit
def classic_rule(weights, x, label):
    """The bias is the last weight."""
    score = weights[-1]
    for column in range(len(x)):
        score += weights[column] * x[column]
    if (score >= 0) != (label == 1):
        step = np.float32(2 * label - 1)
        weights[-1] += step
        for column in range(len(x)):
            weights[column] += step * x[column]


@numba.njit
def plain_update(weights, X, y):
    for row in range(len(X)):
        classic_rule(weights, X[row], y[row])


@numba.njit
def forward(net, X, scores):
    for row in range(len(X)):
        net.forward(X[row], scores[row])


@numba.njit(parallel=True)
def parallel_forward(net, X, scores):
    for row in numba.prange(len(X)):
        net.forward(X[row], scores[row])


@numba.njit
def jacobian(net, X, slopes):
    for row in range(len(X)):
        net.jacobian(X[row], slopes)


@numba.njit
def update(net, X, y):
    for row in range(len(X)):
        net.update(X[row], y[row])


def jobs() -> dict[str, Callable[[], object]]:
    """Each goes through all the rows."""
    import backjit as bj

    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, 19), np.float32)
    scores = np.empty((ROWS, 5), np.float32)
    targets = np.sin(X[:, :5])
    layers = [bj.Dense(32, "tanh"), bj.Dense(32, "tanh"), bj.Dense(5)]
    model = bj.train(layers, X, targets, loss="squared", epochs=1, progress=False)
    weights = tuple(array for arrays in model.weights for array in arrays)
    net = model.kernel()
    table = bj.train_mlp(X[:2000], targets[:2000], epochs=1, progress=False).kernel()
    rows = rng.standard_normal((ROWS, 20), np.float32)
    y = (rows.sum(axis=1) + rng.standard_normal(ROWS) > 0).astype(np.int64)
    perceptron = bj.train_perceptron(rows, y, rule="classic", scaling=None, epochs=0).kernel()
    plain_weights = np.zeros(21, np.float32)
    return {
        "forward, plain": lambda: plain_forward(weights, X, scores),
        "forward": lambda: forward(net, X, scores),
        "forward, in prange": lambda: parallel_forward(net, X, scores),
        "jacobian": lambda: jacobian(net, X, np.empty((5, 19))),
        "update": lambda: update(net, X, targets),
        "train_mlp's forward": lambda: forward(table, X, scores),
        "perceptron's update, plain": lambda: plain_update(plain_weights, rows, y),
        "perceptron's update": lambda: update(perceptron, rows, y),
    }


class InCompiledCode:
    param_names = ("job",)
    params = ("forward", "jacobian", "update", "perceptron's update")

    def setup(self, job):
        self.job = jobs()[job]
        self.job()

    def time_rows(self, _):
        self.job()


if __name__ == "__main__":
    best = {}
    every = jobs()
    for _ in range(30):
        for name, job in every.items():
            start = perf_counter()
            job()
            best[name] = min(best.get(name, np.inf), perf_counter() - start)
    for name, seconds in best.items():
        print(f"{name:28}{seconds / ROWS * 1e9:9.1f} ns a row")
