"""Pooling."""

from backjit.cuda.card import Launch
from backjit.cuda.kernels import pooling
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering
from backjit.cuda.tuning import TUNING
from backjit.layers.pooling import Pooling


@LOWERINGS.register(Pooling)
class PoolingLowering(Lowering[Pooling]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = pooling.pool(self.real, self.layer.averages, TUNING.block)
        return self.over_values(
            kernel, self.node.output.size, self.stage(arrays), self.layer.window(self.node.input.shape)
        )

    def backward(self, arrays: Arrays) -> list[Launch]:
        kernel = pooling.unpool(self.real, self.layer.averages, TUNING.block)
        return self.over_values(
            kernel, self.node.input.size, self.stage(arrays), self.layer.window(self.node.input.shape)
        )
