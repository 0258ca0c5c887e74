"""Convolutional networks. asv tracks them, and `python -m benchmarks.images` compares memory with PyTorch's."""

import math
import os
import resource
from dataclasses import dataclass, replace

import numpy as np
import psutil

from .timing import DEVICES, Measured
from .workloads import Predictor, Workload


@dataclass(frozen=True, kw_only=True)
class Pictures(Workload):
    """Convolutions with ReLU, each followed by pooling by 2; then the dense layers that `widths` gives."""

    shape: tuple[int, ...]
    filters: tuple[int, ...]
    size: int = 3
    padding: str = "valid"
    normalises: bool = False

    def __str__(self) -> str:
        norm = " and batch norm" * self.normalises
        return f"{'×'.join(map(str, self.shape))}, {self.filters} filters of {self.size}{norm}, batch {self.batch_size}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(1)
        classes = self.widths[-1]
        y = rng.integers(classes, size=self.rows)
        waves = np.linspace(0, 30, math.prod(self.shape), dtype=np.float32)
        X = rng.standard_normal((self.rows, len(waves)), np.float32)
        X += np.sin(waves * np.arange(1, classes + 1, dtype=np.float32)[:, None])[y]
        return X.reshape(-1, *self.shape), y


PICTURES = {
    "grey": Pictures(2560, (128, 10), 64, 1, shape=(28, 28, 1), filters=(16, 32)),
    "colour": Pictures(1024, (128, 10), 64, 1, shape=(32, 32, 3), filters=(64, 64), padding="same"),
    "normalised": Pictures(1024, (128, 10), 64, 1, shape=(32, 32, 3), filters=(30, 60, 120), normalises=True),
    "large": Pictures(128, (10,), 32, 1, shape=(128, 128, 3), filters=(24, 48, 96, 192), padding="same"),
    "sequence": Pictures(4096, (64, 10), 64, 1, shape=(200, 6), filters=(32, 64), size=5),
}


def with_backjit(work: Pictures, X: np.ndarray, y: np.ndarray, **options: object) -> Predictor:
    import backjit as bj

    convolve, pool = (bj.Conv2D, bj.MaxPool2D) if len(work.shape) == 3 else (bj.Conv1D, bj.MaxPool1D)
    layers = []
    for filters in work.filters:
        layers.append(convolve(filters, work.size, None if work.normalises else "relu", padding=work.padding))
        layers += [bj.BatchNorm(), bj.Activation("relu"), pool(2)] if work.normalises else [pool(2)]
    layers += [bj.Flatten(), *(bj.Dense(units, "relu") for units in work.widths[:-1]), bj.Dense(work.widths[-1])]
    settings = {"loss": "cross_entropy", "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    return bj.train(layers, X, y, classes=range(work.widths[-1]), **settings | options).predict


def with_torch(work: Pictures, X: np.ndarray, y: np.ndarray) -> Predictor:
    """A sequence is an image of one row, since only images can have the faster layout with the channels last."""
    import torch
    from torch import nn

    torch.set_flush_denormal(True)
    net = nn.Sequential()
    channels = work.shape[-1]
    flat = len(work.shape) == 2
    for filters in work.filters:
        net.append(
            nn.Conv2d(channels, channels := filters, (1 if flat else work.size, work.size), padding=work.padding)
        )
        net.extend([nn.BatchNorm2d(filters)] * work.normalises + [nn.ReLU(True), nn.MaxPool2d((1 if flat else 2, 2))])

    def forward(rows: np.ndarray) -> torch.Tensor:
        return net(torch.from_numpy(rows[:, None] if flat else rows).permute(0, 3, 1, 2))

    net.append(nn.Flatten())
    inputs = forward(X[:2]).shape[1]
    for units in work.widths:
        net.extend([nn.Linear(inputs, inputs := units), nn.ReLU(True)])
    del net[-1]
    adam = torch.optim.Adam(net.to(memory_format=torch.channels_last).parameters(), fused=True)
    for _ in range(work.epochs):
        for rows in np.random.default_rng(0).permutation(work.rows).reshape(-1, work.batch_size):
            adam.zero_grad()
            nn.functional.cross_entropy(forward(X[rows]), torch.from_numpy(y[rows])).backward()
            adam.step()
    return torch.inference_mode()(lambda rows: forward(rows).numpy().argmax(1))


class Train(Measured):
    param_names = ("workload", "device")
    params = (list(PICTURES), DEVICES)

    def setup(self, workload, device):
        self.prepare(with_backjit, PICTURES[workload], device=device)


def memory_growth(train, work: Pictures) -> float:
    """In MB, at its peak, in a process that has loaded the library and the data. Linux counts the peak in KiB."""
    X, y = work.data()
    train(replace(work, rows=2, batch_size=2, widths=work.widths[-1:]), X[:2], y[:2])
    before = psutil.Process().memory_info().rss
    train(work, X, y)
    return (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e6


if __name__ == "__main__":
    from . import images  # so that the workers can import what they are sent
    from .racing import start_process

    libraries = {"PyTorch": images.with_torch, "backjit": images.with_backjit}
    for work in images.PICTURES.values():
        for name, train in libraries.items():
            with start_process(os.cpu_count()) as process:
                print(f"{work}: {name} grows by {process.submit(images.memory_growth, train, work).result():.0f} MB")
