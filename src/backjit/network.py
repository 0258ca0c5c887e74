"""A network as a whole: its layers, the widths that follow from its input, and its starting weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backjit.activations import identity
from backjit.arguments import one_of
from backjit.layers import Dense
from backjit.losses import LOSSES

Weights: TypeAlias = list[tuple[NDArray[Any], ...]]
"""One tuple of arrays for each layer that has any."""


@dataclass(frozen=True)
class Network:
    inputs: int
    layers: tuple[Dense, ...]
    loss: str

    @property
    def widths(self) -> tuple[int, ...]:
        """The input's width, then each layer's."""
        return self.inputs, *(layer.units for layer in self.layers)

    @property
    def shapes(self) -> list[tuple[tuple[int, ...], ...]]:
        """The shapes of the arrays in `Weights`."""
        return [
            ((inputs, layer.units), (layer.units,)) for inputs, layer in zip(self.widths, self.layers, strict=False)
        ]

    def random_weights(self, seed: int) -> Iterator[tuple[NDArray[np.float32], ...]]:
        """Uniform weights that make up for the activation before them (He and others, 2015), and biases of zero.

        They are drawn in float32, so that a seed starts either precision from the same place.
        """
        generator = np.random.default_rng(seed)
        gains = [1.0, *(layer.nonlinearity.gain for layer in self.layers[:-1])]
        for gain, (shape, bias_shape) in zip(gains, self.shapes, strict=True):
            weights = generator.random(shape, np.float32)
            weights -= 0.5
            weights *= math.sqrt(12 * gain / shape[0])
            yield weights, np.zeros(bias_shape, np.float32)


def check_layers(layers: Sequence[Dense], loss: str) -> tuple[Dense, ...]:
    """The user's layers, if they make a network under this loss."""
    if not isinstance(layers, Sequence) or not all(isinstance(layer, Dense) for layer in layers):
        raise TypeError(f"layers must be a list of layers, such as [Dense(100, 'relu'), Dense(10)], not {layers!r}")
    if not layers:
        raise ValueError("layers is empty: a network needs at least one")
    link, last = LOSSES[one_of("loss", loss, LOSSES)].link, layers[-1]
    if link != "identity" and last.nonlinearity.formula is not identity:
        raise ValueError(
            f"layers ends in {last!r}, but loss={loss!r} takes raw scores and applies the {link} itself: "
            f"end in {Dense(last.units)!r}"
        )
    return tuple(layers)
