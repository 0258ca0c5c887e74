"""A network as a whole: its layers, the widths that follow from its input, and its starting weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backjit.activations import identity
from backjit.layers import (
    Activation,
    BatchNorm,
    Convolution,
    Dense,
    Dropout,
    Flatten,
    Layer,
    LayerNorm,
    Pooling,
    Reshape,
    Weighted,
)
from backjit.losses import Loss, LossChoice, loss_of
from backjit.windows import Shape, Window

Weights: TypeAlias = list[tuple[NDArray[Any], ...]]
"""One tuple of arrays for each layer that has any."""


class Mode(IntEnum):
    ANSWERING = 0  # running statistics, and no dropout
    PROBING = 1  # for `gradients`: the batch's statistics, and nothing random or remembered
    LEARNING = 2


class Block(NamedTuple):
    """A layer that writes its outputs to a place of their own. The others work in place, or do nothing."""

    number: int
    layer: Weighted | Pooling | BatchNorm | LayerNorm
    before: Shape
    window: Window | None

    @property
    def inputs(self) -> int:
        return math.prod(self.before)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Of its weights."""
        layer = self.layer
        window = self.window
        if isinstance(layer, Dense):
            return (self.inputs, layer.units), (layer.units,)
        if isinstance(layer, Convolution) and window:
            return (*layer.size, window.channels, layer.filters), (layer.filters,)
        return (self.before[-1:],) * (0 if window else 4 if isinstance(layer, BatchNorm) else 2)

    @property
    def matrix(self) -> tuple[int, int]:
        """A product's weights, as (inputs of a unit, units)."""
        return math.prod(self.shapes[0][:-1]), self.shapes[0][-1]

    @property
    def multiplies(self) -> int:
        """For each row, or what its work would cost in them."""
        if not isinstance(self.layer, Weighted):
            return 32 * self.inputs
        return math.prod(self.matrix) * (self.window.pixels if self.window else 1)


@dataclass(frozen=True)
class Network:
    inputs: int
    layers: tuple[Layer, ...]
    loss: LossChoice
    picture: Shape = ()  # the shape of one row of X, if it has several axes

    @cached_property
    def outlines(self) -> tuple[Shape, ...]:
        """The input's shape, then each layer's."""
        outlines = [self.picture or (self.inputs,)]
        for number, layer in enumerate(self.layers):
            try:
                outlines.append(_outline_after(layer, outlines[-1]))
            except ValueError as needs:
                message = f"layers[{number}], {layer!r}, is given shape {outlines[-1]}, but needs {needs}"
                raise ValueError(message) from None
        return tuple(outlines)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.outlines))

    @cached_property
    def blocks(self) -> list[Block]:
        return [
            Block(number, layer, shape, layer.window(shape) if isinstance(layer, Convolution | Pooling) else None)
            for number, (layer, shape) in enumerate(zip(self.layers, self.outlines, strict=False))
            if isinstance(layer, Weighted | Pooling | BatchNorm | LayerNorm)
        ]

    @cached_property
    def has_images(self) -> bool:
        return any(block.window or len(block.before) > 1 for block in self.blocks)

    @cached_property
    def image(self) -> Shape:
        """The input as the first block sees it, ending in its channels. Empty if that sees a plain row."""
        _, layer, shape, window = self.blocks[0]
        return (*shape[: getattr(layer, "axes", 0)], window.channels) if window else shape * (len(shape) > 1)

    @property
    def shapes(self) -> list[tuple[Shape, ...]]:
        """The shapes of the arrays in `Weights`."""
        return [block.shapes for block in self.blocks if block.shapes]

    @property
    def objective(self) -> Loss:
        return loss_of(self.loss)

    def has(self, kind: Any) -> bool:
        return any(isinstance(layer, kind) for layer in self.layers)

    def penalised(self) -> Weights:
        """1 for each weight that penalties apply to, and 0 for biases, scales and shifts."""
        return [tuple(np.broadcast_to(np.float32(len(shape) > 1), shape) for shape in shapes) for shapes in self.shapes]

    def random_weights(self, seed: int) -> Iterator[tuple[NDArray[np.float32], ...]]:
        """Uniform weights that make up for the activation before them (He and others, 2015), and biases of zero.

        They are drawn in float32, so that a seed starts either precision from the same place.
        """
        generator = np.random.default_rng(seed)
        gain = 1.0
        shapes = iter(self.shapes)
        for layer in self.layers:
            if isinstance(layer, Weighted):
                weights = generator.random(next(shapes)[0], np.float32)
                weights -= 0.5
                weights *= math.sqrt(12 * gain / math.prod(weights.shape[:-1]))
                yield weights, np.zeros(weights.shape[-1], np.float32)
            elif isinstance(layer, BatchNorm | LayerNorm):
                yield tuple(np.full(*pair, np.float32) for pair in zip(next(shapes), (1, 0, 0, 1), strict=False))
                gain = 1.0
            if isinstance(layer, Weighted | Activation):
                gain = layer.nonlinearity.gain
            elif isinstance(layer, Pooling) and not layer.averages:
                gain /= math.prod(layer.size) ** 0.8  # about how the mean square of the largest grows


def make_network(inputs: int, layers: Sequence[Layer], loss: LossChoice, picture: Shape = ()) -> Network:
    """From the user's layers, if they make a network on these inputs and under this loss."""
    if not isinstance(layers, Sequence) or not all(isinstance(layer, Layer) for layer in layers):
        raise TypeError(f"layers must be a list of layers, such as [Dense(100, 'relu'), Dense(10)], not {layers!r}")
    network = Network(inputs, tuple(layers), loss, picture)
    if not network.has(Weighted):
        raise ValueError("layers has no Dense layer and no convolution, but a network needs at least one")
    if len(outline := network.outlines[-1]) > 1:
        raise ValueError(f"layers ends in shape {outline}, but a loss needs a row of scores: add Flatten() and Dense")
    link = network.objective.link
    last = next(x for x in reversed(layers) if not isinstance(x, Reshape | Flatten))
    activates = isinstance(last, Weighted | Activation) and last.nonlinearity.formula is not identity
    if isinstance(last, Dropout) or (activates and link in ("softmax", "sigmoid", "exp")):
        raise ValueError(f"layers ends in {last!r}, but loss={loss!r} takes raw scores: end in {Dense(outline[0])!r}")
    return network


def flatten(weights: Weights) -> NDArray[np.float64]:
    return np.concatenate([array.ravel() for arrays in weights for array in arrays], dtype=np.float64)


def unflatten(numbers: NDArray[Any], shapes: list[tuple[Shape, ...]]) -> Weights:
    pieces = iter(np.split(numbers, list(accumulate(math.prod(shape) for block in shapes for shape in block))))
    return [tuple(next(pieces).reshape(shape) for shape in block) for block in shapes]


def _outline_after(layer: Layer, shape: Shape) -> Shape:
    """A `ValueError` says what the layer needs."""
    if isinstance(layer, Convolution | Pooling):
        window = layer.window(shape)
        return (window.out_height, window.out_width, window.filters)[-1 - layer.axes :]
    if isinstance(layer, Reshape | Flatten):
        size = math.prod(shape)
        known = abs(math.prod(layer.shape))
        if size % known if -1 in layer.shape else size != known:
            raise ValueError(f"as many values as fill {layer.shape}")
        return tuple(size // known if length == -1 else length for length in layer.shape)
    if isinstance(layer, Dense | LayerNorm) and len(shape) > 1:
        raise ValueError(f"a row, such as {(math.prod(shape),)}: put Flatten() before it")
    return (layer.units,) if isinstance(layer, Dense) else shape
