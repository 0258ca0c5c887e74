"""Boltzmann machines. asv tracks them, and `python -m benchmarks.boltzmann` sets them beside scikit-learn."""

import timeit
from functools import partial

import numpy as np

SHAPES = {"64-256": (2_000, 64, 256), "784-256": (4_000, 784, 256), "2000-500": (600, 2_000, 500)}
"""Rows, inputs and hidden units."""


def patterns(rows: int, inputs: int) -> np.ndarray:
    """Noisy copies of ten images, with about a quarter of their pixels on."""
    rng = np.random.default_rng(1)
    chances = np.where(rng.random((10, inputs)) < 0.25, 0.8, 0.06)
    return np.float32(rng.random((rows, inputs)) < chances[rng.integers(10, size=rows)])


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
