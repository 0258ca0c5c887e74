"""Pooling."""

import numpy as np

from backjit.cuda.card import Launch
from backjit.cuda.kernels import pooling
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers.pooling import GlobalPooling, Pooling
from backjit.layers.steps import PoolSteps


@LOWERINGS.register(Pooling, GlobalPooling)
class PoolingLowering(Lowering[Pooling | GlobalPooling]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._window = self.layer.window(node.input.shape)
        self._winners = self.net.card.empty(self.rows * node.output.size, np.int32)

    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = pooling.pool(self.real, self.layer.averages, TUNING.block)
        return self.over_values(kernel, self.node.output.size, self.stage(arrays), self._window, self._winners)

    def backward(self, arrays: Arrays) -> list[Launch]:
        kernel = pooling.unpool(self.real, self.layer.averages, TUNING.block)
        return self.over_values(kernel, self.node.input.size, self.stage(arrays), self._window, self._winners)


@LOWERINGS.register(PoolSteps)
class PoolStepsLowering(Lowering[PoolSteps]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._offsets = workspace.steps[node.input.timeline].offsets
        self._winners = self.net.card.empty(workspace.slice_rows * node.output.size, np.int32)

    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = pooling.pool_steps(self.real, self.layer.averages, TUNING.block)
        return self.over_values(
            kernel, self.node.output.size, arrays.stage(self.addresses), self._offsets, self._winners
        )

    def backward(self, arrays: Arrays) -> list[Launch]:
        kernel = pooling.unpool_steps(self.real, self.layer.averages, TUNING.block)
        return self.over_values(
            kernel, self.node.input.size, arrays.stage(self.addresses), self._offsets, self._winners
        )
