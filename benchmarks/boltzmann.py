"""Boltzmann machines. asv tracks them, and `python -m benchmarks.boltzmann` sets them beside scikit-learn."""

import timeit
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import expit

from .workloads import Predictor, Workload

SHAPES = {"64-256": (2_000, 64, 256), "784-256": (4_000, 784, 256), "2000-500": (600, 2_000, 500)}
"""Rows, inputs and hidden units."""


def patterns(rows: int, inputs: int) -> np.ndarray:
    """Noisy copies of ten images, with about a quarter of their pixels on."""
    rng = np.random.default_rng(1)
    chances = np.where(rng.random((10, inputs)) < 0.25, 0.8, 0.06)
    return np.float32(rng.random((rows, inputs)) < chances[rng.integers(10, size=rows)])


class Patterns(Workload):
    """Persistent contrastive divergence with one Gibbs step. A row is its own target, which a machine rebuilds."""

    def __str__(self) -> str:
        return f"Boltzmann machine of {super().__str__()}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        X = patterns(self.rows, self.widths[0])
        return X, X


PATTERNS = Patterns(8_000, (784, 240), 40, 1)
RATE = 0.05


def rebuilding(weights: np.ndarray, visible_biases: np.ndarray, hidden_biases: np.ndarray) -> Predictor:
    return lambda rows: expit(rows @ weights + hidden_biases) @ weights.T + visible_biases > 0


def with_backjit(work: Patterns, X: np.ndarray, _: np.ndarray) -> Predictor:
    import backjit as bj

    settings = {"optimizer": bj.SGD(RATE), "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    machine = bj.train_rbm(X, work.widths[1], method="persistent", gibbs_steps=1, **settings)
    return lambda rows: machine.reconstruct(rows) > 0.5


def with_sklearn(work: Patterns, X: np.ndarray, _: np.ndarray) -> Predictor:
    from sklearn.neural_network import BernoulliRBM

    machine = BernoulliRBM(work.widths[1], learning_rate=RATE, batch_size=work.batch_size, n_iter=work.epochs).fit(X)
    return rebuilding(machine.components_.T, machine.intercept_visible_, machine.intercept_hidden_)


def with_torch(work: Patterns, X: np.ndarray, _: np.ndarray) -> Predictor:
    import torch

    data = torch.from_numpy(X)
    weights = torch.normal(0, 0.01, work.widths)
    visible_biases, hidden_biases = map(torch.zeros, work.widths)
    hidden = torch.zeros(work.batch_size, work.widths[1])
    rates = torch.tensor([RATE, -RATE]).repeat_interleave(work.batch_size) / work.batch_size
    for batch in torch.cat([torch.randperm(work.rows) for _ in range(work.epochs)]).split(work.batch_size):
        chances = torch.addmm(visible_biases, hidden, weights.T).sigmoid_()
        visible = torch.cat([data[batch], torch.rand_like(chances).lt_(chances)])
        chances = torch.addmm(hidden_biases, visible, weights).sigmoid_()
        weights.addmm_(visible.T, chances * rates[:, None])
        visible_biases.addmv_(visible.T, rates)
        hidden_biases.addmv_(chances.T, rates)
        hidden.uniform_().lt_(chances[work.batch_size :])
    return rebuilding(weights.numpy(), visible_biases.numpy(), hidden_biases.numpy())


@cache
def jax_training() -> Callable:
    import jax
    from jax import nn, numpy, random

    def run(parameters, batches, X):
        size = batches.shape[1]
        rates = numpy.array([RATE, -RATE]).repeat(size) / size

        def step(carry, at_step):
            (weights, visible_biases, hidden_biases), hidden = carry
            batch, keys = at_step
            dreamt = random.bernoulli(keys[0], nn.sigmoid(hidden @ weights.T + visible_biases))
            visible = numpy.vstack([X[batch], dreamt])
            chances = nn.sigmoid(visible @ weights + hidden_biases)
            weights += visible.T @ (chances * rates[:, None])
            parameters = weights, visible_biases + rates @ visible, hidden_biases + rates @ chances
            return (parameters, random.bernoulli(keys[1], chances[size:]).astype(X.dtype)), None

        keys = random.split(random.key(0), (len(batches), 2))
        return jax.lax.scan(step, (parameters, numpy.zeros((size, len(parameters[2])))), (batches, keys))[0][0]

    return jax.jit(run)


def with_jax(work: Patterns, X: np.ndarray, _: np.ndarray) -> Predictor:
    rng = np.random.default_rng(0)
    start = 0.01 * rng.standard_normal(work.widths, np.float32), *(np.zeros(size, np.float32) for size in work.widths)
    batches = np.concatenate([rng.permutation(work.rows) for _ in range(work.epochs)]).reshape(-1, work.batch_size)
    return rebuilding(*map(np.asarray, jax_training()(start, batches, X)))


class Machines:
    param_names = ("shape",)
    params = (list(SHAPES),)

    def setup(self, shape):
        import backjit as bj

        rows, inputs, units = SHAPES[shape]
        self.X = patterns(rows, inputs)
        self.train = partial(bj.train_rbm, self.X, units, epochs=2)
        self.machine = self.train()
        for call in (self.time_gaussian, self.time_sample, self.time_free_energy):
            call(shape)

    def time_binary(self, shape):
        self.train()

    def time_gaussian(self, shape):
        self.train(visible="gaussian")

    def time_sample(self, shape):
        self.machine.sample(64, steps=100)

    def time_free_energy(self, shape):
        self.machine.free_energy(self.X)


class BeliefNet:
    def setup(self):
        import backjit as bj

        self.X = patterns(2_000, 200)
        self.train = partial(bj.train_dbn, self.X, [100, 50], epochs=2)
        self.net = self.train()
        self.machine = bj.train_rbm(self.X, 40, epochs=2)
        self.time_fine_tune()
        self.machine.log_likelihood(self.X)

    def time_train(self):
        self.train()

    def time_fine_tune(self):
        self.net.fine_tune(self.X, self.X[:, 0], loss="cross_entropy", epochs=2)

    def time_annealed_likelihood(self):
        import backjit as bj

        bj.train_rbm(self.X, 40, epochs=1).log_likelihood(self.X)  # a machine keeps its estimate, so this one is new


if __name__ == "__main__":
    from sklearn import neural_network

    from backjit.sklearn import BernoulliRBM

    print("| `BernoulliRBM`, one epoch at batch 10 | scikit-learn | backjit | speed-up |\n| --- | ---: | ---: | ---: |")
    for name, (rows, inputs, units) in SHAPES.items():
        for dtype in (np.float32, np.float64):
            X = patterns(rows, inputs).astype(dtype)
            fits = [partial(kind(units, n_iter=1).fit, X) for kind in (neural_network.BernoulliRBM, BernoulliRBM)]
            theirs, ours = np.min([[timeit.timeit(fit, number=1) for fit in fits] for _ in range(5)], axis=0)
            times = f"{theirs * 1e3:.0f} ms | {ours * 1e3:.1f} ms | {theirs / ours:.1f}x"
            print(f"| {name}, {rows:,} rows of {dtype.__name__} | {times} |")
