"""The jobs that asv tracks and that `compare` gives to every library."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Predictor = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Workload:
    """A ReLU classifier, trained by Adam at a rate of 0.001 in float32."""

    rows: int
    widths: tuple[int, ...]  # the input, the hidden layers, the classes
    batch_size: int
    epochs: int

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.widths))}, {self.rows:,} rows, batch {self.batch_size}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Gaussian clouds that overlap, so that there is always something left to learn."""
        rng, inputs, classes = np.random.default_rng(1), self.widths[0], self.widths[-1]
        centres = rng.normal(0, 2.5 / np.sqrt(inputs), (classes, inputs)).astype(np.float32)
        y = rng.integers(classes, size=self.rows)
        return centres[y] + rng.standard_normal((self.rows, inputs), np.float32), y


WORKLOADS = {
    "tiny": Workload(160, (4, 16, 3), 16, 200),
    "small": Workload(2_000, (64, 100, 10), 200, 40),
    "narrow": Workload(16_000, (20, 64, 64, 12), 32, 4),
    "table": Workload(25_600, (50, 256, 256, 5), 256, 2),
    "images": Workload(25_600, (784, 128, 10), 128, 2),
    "wide": Workload(5_120, (1000, 1000, 1000, 10), 512, 1),
}


def with_backjit(
    work: Workload, X: np.ndarray, y: np.ndarray, activation: str = "relu", **options: object
) -> Predictor:
    import backjit as bj

    layers = [*(bj.Dense(units, activation) for units in work.widths[1:-1]), bj.Dense(work.widths[-1])]
    settings = {"loss": "cross_entropy", "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    return bj.train(layers, X, y, **settings | options).predict
