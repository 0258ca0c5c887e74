"""Convolution."""

from typing import Any

from backjit.cuda.card import Launch
from backjit.cuda.feed import blocks_for
from backjit.cuda.kernels import images
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE
from backjit.cuda.kernels.tiled import Stage
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.lowering.products import product_launch
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers.convolution import Convolution


@LOWERINGS.register(Convolution)
class ConvolutionLowering(Lowering[Convolution]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._window = window = self.layer.window(node.input.shape)
        # The gradient is summed in parts, which are then added in order.
        self._parts = min(TUNING.most_parts, -(-workspace.slice_rows * window.pixels // TUNING.part_pixels))
        if workspace.step.gradients:
            self._partial = workspace.reserve(self._parts * (window.depth + 1) * window.filters)

    def forward(self, arrays: Arrays) -> list[Launch]:
        window = self._window
        shape = self.workspace.slice_rows * window.pixels, window.filters
        stage = arrays.stage(self.addresses, window)
        return [self._product(arrays, FORWARD, self.layer.nonlinearity.formula, shape, stage)]

    def backward(self, arrays: Arrays) -> list[Launch]:
        window = self._window
        shape = self.workspace.slice_rows * window.height * window.width, window.channels
        return [self._product(arrays, BACKWARD, None, shape, arrays.stage(self.addresses, window))]

    def gradient(self, arrays: Arrays) -> list[Launch]:
        window = self._window
        stage = arrays.stage(self.addresses, window, self._parts, self._partial)
        sum_parts = self._product(arrays, UPDATE, None, (window.depth + 1, window.filters), stage)
        blocks = blocks_for(self.net.card, window.depth * window.filters)
        add_parts = Launch(images.add_parts(self.real, TUNING.block), blocks, (stage, arrays.parameters(self.net)))
        return [sum_parts, add_parts]

    def _product(self, arrays: Arrays, kind: int, formula: Any, shape: tuple[int, int], stage: Stage) -> Launch:
        parameters = arrays.parameters(self.net)
        return product_launch(self.net, images.convolution_operands, kind, formula, shape, stage, parameters)
