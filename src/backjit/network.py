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
from backjit.layers import Activation, BatchNorm, Dense, Dropout, Layer, LayerNorm
from backjit.losses import Loss, LossChoice, loss_of

Weights: TypeAlias = list[tuple[NDArray[Any], ...]]
"""One tuple of arrays for each layer that has any."""


class Mode(IntEnum):
    ANSWERING = 0  # running statistics, and no dropout
    PROBING = 1  # for `gradients`: the batch's statistics, and nothing random or remembered
    LEARNING = 2


class Block(NamedTuple):
    """A layer that has weights."""

    number: int
    layer: Dense | BatchNorm | LayerNorm
    inputs: int

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        if isinstance(self.layer, Dense):
            return (self.inputs, self.layer.units), (self.layer.units,)
        return ((self.inputs,),) * (4 if isinstance(self.layer, BatchNorm) else 2)


@dataclass(frozen=True)
class Network:
    inputs: int
    layers: tuple[Layer, ...]
    loss: LossChoice

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The input's width, then each layer's."""
        return tuple(accumulate(self.layers, lambda width, layer: getattr(layer, "units", width), initial=self.inputs))

    @cached_property
    def blocks(self) -> list[Block]:
        layers = enumerate(self.layers)
        return [
            Block(i, layer, self.widths[i]) for i, layer in layers if isinstance(layer, Dense | BatchNorm | LayerNorm)
        ]

    @property
    def shapes(self) -> list[tuple[tuple[int, ...], ...]]:
        """The shapes of the arrays in `Weights`."""
        return [block.shapes for block in self.blocks]

    @property
    def objective(self) -> Loss:
        return loss_of(self.loss)

    def has(self, kind: Any) -> bool:
        return any(isinstance(layer, kind) for layer in self.layers)

    def penalised(self) -> Weights:
        """1 for each weight that penalties apply to, and 0 for biases, scales and shifts."""
        return [
            tuple(np.broadcast_to(np.float32(len(shape) == 2), shape) for shape in shapes) for shapes in self.shapes
        ]

    def random_weights(self, seed: int) -> Iterator[tuple[NDArray[np.float32], ...]]:
        """Uniform weights that make up for the activation before them (He and others, 2015), and biases of zero.

        They are drawn in float32, so that a seed starts either precision from the same place.
        """
        generator, gain = np.random.default_rng(seed), 1.0
        for layer, inputs in zip(self.layers, self.widths, strict=False):
            if isinstance(layer, Dense):
                weights = generator.random((inputs, layer.units), np.float32)
                weights -= 0.5
                weights *= math.sqrt(12 * gain / inputs)
                yield weights, np.zeros(layer.units, np.float32)
            elif isinstance(layer, BatchNorm | LayerNorm):
                yield tuple(
                    np.full(inputs, start, np.float32)
                    for start in ((1, 0, 0, 1) if isinstance(layer, BatchNorm) else (1, 0))
                )
            if not isinstance(layer, Dropout):
                gain = layer.nonlinearity.gain if isinstance(layer, Dense | Activation) else 1.0


def check_layers(layers: Sequence[Layer], loss: LossChoice) -> tuple[tuple[Layer, ...], int]:
    """The user's layers and their number of outputs, if they make a network under this loss."""
    if not isinstance(layers, Sequence) or not all(isinstance(layer, Layer) for layer in layers):
        raise TypeError(f"layers must be a list of layers, such as [Dense(100, 'relu'), Dense(10)], not {layers!r}")
    units = [layer.units for layer in layers if isinstance(layer, Dense)]
    if not units:
        raise ValueError("layers has no Dense layer, but a network needs at least one")
    link, last = loss_of(loss).link, layers[-1]
    activates = isinstance(last, Dense | Activation) and last.nonlinearity.formula is not identity
    if isinstance(last, Dropout) or (activates and link in ("softmax", "sigmoid", "exp")):
        raise ValueError(f"layers ends in {last!r}, but loss={loss!r} takes raw scores: end in {Dense(units[-1])!r}")
    return tuple(layers), units[-1]
