"""Convolution."""

from functools import cached_property
from typing import Any

import numpy as np

from backjit.cuda.card import Launch
from backjit.cuda.kernels.convolution import Patches, backward_tables, convolution_operands, forward_tables
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE
from backjit.cuda.kernels.indices import divisor
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.lowering.products import Product
from backjit.graph.nodes import Node
from backjit.layers.convolution import Convolution


@LOWERINGS.register(Convolution)
class ConvolutionLowering(Lowering[Convolution]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._window = window = self.layer.window(node.input.shape)
        pixels, taps = map(self.net.card.upload, forward_tables(window))
        limits = window.height, window.width
        self._patches = Patches(pixels, taps, divisor(window.pixels), window.depth + 1, limits, window.filters, taps)

    def forward(self, arrays: Arrays) -> list[Launch]:
        return self._product(arrays, FORWARD, self.layer.nonlinearity.formula, self._patches)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._product(arrays, BACKWARD, None, self._patches_of_deltas)

    def gradient(self, arrays: Arrays) -> list[Launch]:
        return self._product(arrays, UPDATE, self.net.descent.rule, self._patches)

    @cached_property
    def _patches_of_deltas(self) -> Patches:
        window = self._window
        place, filters = np.indices((window.rows * window.columns, window.filters))
        turned = (place * window.channels * self.addresses.weight_pitch + filters).astype(np.int32)
        return Patches(
            *map(self.net.card.upload, backward_tables(window)),
            pixel_count=divisor(window.height * window.width),
            tap_count=turned.size,
            limits=(window.out_height, window.out_width),
            channels=window.channels,
            turned=self.net.card.upload(turned),
        )  # type: ignore[misc]

    def _product(self, arrays: Arrays, kind: int, formula: Any, patches: Patches) -> list[Launch]:
        pixels = self.rows * patches.pixel_count.value
        lines, depth = (patches.tap_count, pixels) if kind == UPDATE else (pixels, patches.tap_count)
        product = Product(convolution_operands, kind, formula, (lines, patches.channels, depth), patches)
        return product.launches(self.net, arrays, self.stage(arrays), arrays.parameters(self.net))
