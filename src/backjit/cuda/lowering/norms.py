"""Batch and layer normalisation. A warp takes each line that sums run along."""

from backjit.cuda.card import Launch
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels import norms
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers import BatchNorm, LayerNorm


@LOWERINGS.register(BatchNorm, LayerNorm)
class NormLowering(Lowering[BatchNorm | LayerNorm]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        channels = node.input.shape[-1]
        self._by_channel = isinstance(self.layer, BatchNorm)
        self._lines = channels if self._by_channel else workspace.slice_rows
        self._norm = norms.Norm(
            standardised=workspace.reserve(workspace.slice_rows * self.addresses.output_pitch),
            inverses=workspace.reserve(self._lines),
            running=self.net.layout.table(node, "mean").start if self._by_channel else 0,
            channels=channels,
            eps=self.real(self.layer.eps),
            momentum=self.real(getattr(self.layer, "momentum", 0)),
            mode=int(workspace.step.mode),
        )

    def forward(self, arrays: Arrays) -> list[Launch]:
        return self._a_warp_each(norms.normalise(self.real, self._by_channel, TUNING.warp), self._lines, arrays)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._a_warp_each(norms.backward(self.real, self._by_channel, TUNING.warp), self._lines, arrays)

    def gradient(self, arrays: Arrays) -> list[Launch]:
        return self._a_warp_each(norms.gradient(self.real, TUNING.warp), self._norm.channels, arrays)

    def _a_warp_each(self, kernel: Kernel, lines: int, arrays: Arrays) -> list[Launch]:
        return [Launch(kernel, lines, (arrays.stage(self.addresses), arrays.parameters(self.net), self._norm))]
