"""Pooling."""

from backjit.cuda.card import Launch
from backjit.cuda.kernels import images
from backjit.cuda.kernels.tiled import Stage
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering
from backjit.cuda.tuning import TUNING
from backjit.layers.pooling import Pooling


@LOWERINGS.register(Pooling)
class PoolingLowering(Lowering[Pooling]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = images.pool(self.real, self.layer.averages, TUNING.block)
        return self.over_values(kernel, self.node.output.size, self._stage(arrays))

    def backward(self, arrays: Arrays) -> list[Launch]:
        kernel = images.unpool(self.real, self.layer.averages, TUNING.block)
        return self.over_values(kernel, self.node.input.size, self._stage(arrays))

    def _stage(self, arrays: Arrays) -> Stage:
        return arrays.stage(self.addresses, self.layer.window(self.node.input.shape))
