"""Forks and sums."""

from backjit.cuda.card import Launch
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels import branches
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering
from backjit.cuda.tuning import TUNING
from backjit.layers.branches import Fork, Sum


class _JunctionLowering(Lowering[Fork | Sum]):
    def _launch(self, kernel: Kernel, arrays: Arrays) -> list[Launch]:
        second = self.workspace.addresses(self.node.inputs[-1], self.node.outputs[-1])
        return self.over_values(kernel, self.node.input.size, self.stage(arrays), second)


@LOWERINGS.register(Fork)
class ForkLowering(_JunctionLowering):
    def forward(self, arrays: Arrays) -> list[Launch]:
        return self._launch(branches.junction(self.real, "fork", True, TUNING.block), arrays)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._launch(branches.junction(self.real, "fork", False, TUNING.block), arrays)


@LOWERINGS.register(Sum)
class SumLowering(_JunctionLowering):
    def forward(self, arrays: Arrays) -> list[Launch]:
        return self._launch(branches.junction(self.real, "sum", True, TUNING.block), arrays)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._launch(branches.junction(self.real, "sum", False, TUNING.block), arrays)
