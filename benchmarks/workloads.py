"""The jobs that asv tracks and that `compare` gives to every library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

Predictor = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Workload:
    """In float32: a ReLU classifier under Adam at a rate of 0.001, or a perceptron under the classic rule."""

    rows: int
    widths: tuple[int, ...]  # the input, the hidden layers, the classes
    batch_size: int
    epochs: int
    non_zeros: int | None = None  # in each row, if the rows are sparse
    plain_sgd: bool = False  # in place of Adam

    def __str__(self) -> str:
        kind = "sparse rows" if self.non_zeros else "rows"
        return f"{'-'.join(map(str, self.widths))}, {self.rows:,} {kind}, batch {self.batch_size}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Gaussian clouds that overlap, so that there is always something left to learn."""
        rng = np.random.default_rng(1)
        inputs = self.widths[0]
        classes = self.widths[-1]
        if self.non_zeros:
            return self._bags_of_words(rng)
        centres = rng.normal(0, 2.5 / np.sqrt(inputs), (classes, inputs)).astype(np.float32)
        y = rng.integers(classes, size=self.rows)
        return centres[y] + rng.standard_normal((self.rows, inputs), np.float32), y

    def _bags_of_words(self, rng: np.random.Generator) -> tuple[sparse.csr_array, np.ndarray]:
        """A few words are common and most are rare. One in ten depends on the class."""
        y = rng.integers(self.widths[-1], size=self.rows)
        shape = (self.rows, self.non_zeros)
        width = self.widths[0]
        words = (width * rng.random(shape) ** 3).astype(int)
        words = np.where(rng.random(shape) < 0.1, 40 * y[:, None] + words % 90, words).astype(np.int32)
        rows = np.arange(self.rows, dtype=np.int32).repeat(self.non_zeros)
        return sparse.csr_array((np.ones(rows.size, np.float32), (rows, words.ravel())), (self.rows, width)), y


WORKLOADS = {
    "tiny": Workload(160, (4, 16, 3), 16, 200),
    "small": Workload(2_000, (64, 100, 10), 200, 40),
    "narrow": Workload(16_000, (20, 64, 64, 12), 32, 4),
    "table": Workload(25_600, (50, 256, 256, 5), 256, 2),
    "images": Workload(25_600, (784, 128, 10), 128, 2),
    "wide": Workload(5_120, (1000, 1000, 1000, 10), 512, 1),
}
OTHERS = {
    "online": Workload(3_000, (784, 100, 10), 1, 1, plain_sgd=True),
    "sparse": Workload(5_120, (50_000, 64, 20), 128, 1, non_zeros=50),
}
PERCEPTRONS = {
    "two-classes": Workload(400_000, (24, 2), 1, 5),
    "ten-classes": Workload(25_000, (784, 10), 1, 5),
    "text": Workload(50_000, (80_000, 24), 1, 5, non_zeros=50),
}


@dataclass(frozen=True, kw_only=True)
class Prediction(Workload):
    """A model that has learned from the first rows answers for all, this many at a time."""

    at_once: int

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.widths))} predicts {self.rows:,} rows, {self.at_once:,} at a time"


PREDICTIONS = {
    "one-row": Prediction(2_000, (60, 120, 120, 10), 50, 3, at_once=1),
    "many-rows": Prediction(200_000, (60, 120, 120, 10), 50, 3, at_once=200_000),
}

NETS = 256


@dataclass(frozen=True)
class Digits(Workload):
    def __str__(self) -> str:
        return f"{NETS} nets of {super().__str__()}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        from sklearn.datasets import load_digits

        X, y = load_digits(return_X_y=True)
        return (X[: self.rows] / 16).astype(np.float32), y[: self.rows]


DIGITS = Digits(1792, (64, 32, 10), batch_size=32, epochs=10)


def with_backjit(
    work: Workload, X: np.ndarray, y: np.ndarray, activation: object = "relu", between: Sequence = (), **options: object
) -> Predictor:
    import backjit as bj

    layers = [layer for units in work.widths[1:-1] for layer in (bj.Dense(units, activation), *between)]
    layers.append(bj.Dense(work.widths[-1]))
    settings = {"loss": "cross_entropy", "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    settings["optimizer"] = bj.SGD(1e-3) if work.plain_sgd else bj.Adam(1e-3)
    return bj.train(layers, X, y, **settings | options).predict


def with_backjit_perceptron(work: Workload, X: np.ndarray, y: np.ndarray, **options: object) -> Predictor:
    import backjit as bj

    settings = {"rule": "classic", "scaling": None, "epochs": work.epochs, "progress": False}
    return bj.train_perceptron(X, y, **settings | options).predict
