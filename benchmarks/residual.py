"""Residual networks with batch norm. asv tracks them, and `python -m benchmarks.residual` races PyTorch on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .images import Pictures
from .timing import DEVICES, Measured
from .workloads import Predictor


@dataclass(frozen=True, kw_only=True)
class Residual(Pictures):
    """A block for each number of filters. Each after the first halves the image by its stride, so nothing is pooled."""

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.shape))}, residual blocks of {self.filters}, batch {self.batch_size}"

    def layers(self) -> list:
        import backjit as bj

        norm = bj.BatchNorm(momentum=0.7)  # the running statistics have only a few steps to settle

        def normalised(filters: int, size: int, stride: int) -> list:
            return [bj.Conv2D(filters, size, stride=stride, padding="same"), norm]

        relu = bj.Activation("relu")
        layers = [*normalised(self.filters[0], 3, 1), relu]
        for number, filters in enumerate(self.filters):
            stride = 2 if number else 1
            shortcut = normalised(filters, 1, stride) if number else []
            layers += [bj.Residual([*normalised(filters, 3, stride), relu, *normalised(filters, 3, 1)], shortcut), relu]
        return [*layers, bj.GlobalAvgPool(), bj.Dense(self.widths[-1])]


@dataclass(frozen=True, kw_only=True)
class Example(Pictures):
    def __str__(self) -> str:
        return "the net of examples/fashion_residual.py"

    def layers(self) -> list:
        from examples.fashion_residual import LAYERS

        return LAYERS


NETS = {
    "narrow": Residual(512, (10,), 64, 1, shape=(32, 32, 3), filters=(16, 32, 64)),
    "odd": Residual(380, (10,), 19, 1, shape=(28, 28, 1), filters=(27, 55, 81)),
    "wide": Residual(128, (10,), 32, 1, shape=(32, 32, 3), filters=(64, 128, 256)),
}
EXAMPLE = Example(1280, (10,), 128, 1, shape=(28, 28, 1), filters=())


def with_backjit(work: Residual, X: np.ndarray, y: np.ndarray, **options: object) -> Predictor:
    import backjit as bj

    settings = {"loss": "cross_entropy", "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    return bj.train(work.layers(), X, y, **settings | options).predict


def as_module(layers: Any) -> Any:
    """PyTorch's twin of these layers. It leaves out augmentation, which only spares it work."""
    from torch import nn

    import backjit as bj

    class Block(nn.ModuleList):
        def forward(self, images):
            return self[0](images) + self[1](images)

    modules = []
    for layer in layers:
        match layer:
            case bj.Conv2D():
                modules.append(nn.LazyConv2d(layer.filters, layer.size, layer.stride, layer.size[0] // 2))
            case bj.BatchNorm():
                modules.append(nn.LazyBatchNorm2d(momentum=layer.momentum))
            case bj.Activation(name="relu"):
                modules.append(nn.ReLU(inplace=True))
            case bj.Residual():
                modules.append(Block([as_module(layer.layers), as_module(layer.shortcut)]))
            case bj.MaxPool2D():
                modules.append(nn.MaxPool2d(layer.size))
            case bj.GlobalAvgPool():
                modules += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
            case bj.Flatten():
                modules.append(nn.Flatten())
            case bj.Dropout():
                modules.append(nn.Dropout(layer.rate))
            case bj.Dense():
                modules.append(nn.LazyLinear(layer.units))
    return nn.Sequential(*modules)


def with_torch(work: Residual, X: np.ndarray, y: np.ndarray, device: str = "cpu") -> Predictor:
    import torch

    torch.set_flush_denormal(True)
    net = as_module(work.layers()).to(device)

    def forward(images: np.ndarray) -> torch.Tensor:
        return net(torch.from_numpy(images).to(device).permute(0, 3, 1, 2))

    forward(X[:2])  # the lazy modules learn their sizes
    adam = torch.optim.Adam(net.to(memory_format=torch.channels_last).parameters(), fused=True)
    for _ in range(work.epochs):
        for rows in np.random.default_rng(0).permutation(work.rows).reshape(-1, work.batch_size):
            adam.zero_grad()
            loss = torch.nn.functional.cross_entropy(forward(X[rows]), torch.from_numpy(y[rows]).to(device))
            loss.backward()
            adam.step()
    loss.item()  # a GPU has finished
    net.eval()
    return torch.inference_mode()(lambda images: forward(images).argmax(1).cpu().numpy())


class Train(Measured):
    param_names = ("workload", "device")
    params = (list(NETS), DEVICES)

    def setup(self, workload, device):
        self.prepare(with_backjit, NETS[workload], device=device)


if __name__ == "__main__":
    from . import residual  # so that the workers can import what they are sent
    from .racing import Entry, ours, race

    entries = [Entry("PyTorch", residual.with_torch), ours(residual.with_backjit)]
    race(entries, [*residual.NETS.values(), residual.EXAMPLE], turns=3)
