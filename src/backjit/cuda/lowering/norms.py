"""Batch and layer normalisation."""

import math
from collections.abc import Callable
from typing import Any

from backjit.cuda.buffers import blocks_for
from backjit.cuda.card import Launch
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels import norms
from backjit.cuda.kernels.indices import divisor
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.graph.step import Mode
from backjit.layers import BatchNorm, LayerNorm


class _NormLowering(Lowering[BatchNorm | LayerNorm]):
    def _describe(self, running: int, momentum: float) -> None:
        workspace = self.workspace
        channels = self.node.input.shape[-1]
        pixels = self.node.input.size // channels
        parts = math.isqrt(TUNING.warp * self.rows * pixels)  # a part is then as long as a lane's share of the parts
        self._norm = norms.Norm(
            standardised=workspace.reserve(self.rows * self.addresses.output_pitch),
            statistics=workspace.reserve(norms.STATISTICS * max(channels, self.rows)),
            partial=workspace.reserve(2 * channels * parts),
            parts=parts,
            running=running,
            channels=channels,
            pixels=divisor(pixels),
            eps=self.real(self.layer.eps),
            momentum=self.real(momentum),
            mode=int(workspace.step.mode_of(self.node)),
        )

    def _sum_deltas(self, arrays: Arrays) -> list[Launch]:
        norm = self._norm
        in_parts = self._a_thread_each(norms.sum_parts, norm.parts * norm.channels, arrays)
        return [in_parts, self._a_warp_each(norms.pool_sums, norm.channels, arrays)]

    def _a_thread_each(self, kernel: Callable[..., Kernel], count: int, arrays: Arrays) -> Launch:
        return Launch(kernel(self.real, TUNING.block), blocks_for(self.net.card, count), self._arguments(arrays))

    def _a_warp_each(self, kernel: Callable[..., Kernel], count: int, arrays: Arrays) -> Launch:
        return Launch(kernel(self.real, TUNING.warp), count, self._arguments(arrays))

    def _arguments(self, arrays: Arrays) -> tuple[Any, ...]:
        return self.stage(arrays), arrays.parameters(self.net), self._norm


@LOWERINGS.register(LayerNorm)
class LayerNormLowering(_NormLowering):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._describe(running=0, momentum=0)

    def forward(self, arrays: Arrays) -> list[Launch]:
        return [self._a_warp_each(norms.normalise_rows, self.rows, arrays)]

    def backward(self, arrays: Arrays) -> list[Launch]:
        return [self._a_warp_each(norms.rows_backward, self.rows, arrays)]

    def gradient(self, arrays: Arrays) -> list[Launch]:
        return self._sum_deltas(arrays)


@LOWERINGS.register(BatchNorm)
class BatchNormLowering(_NormLowering):
    layer: BatchNorm

    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._describe(self.net.layout.table(node, "mean").start, self.layer.momentum)

    def forward(self, arrays: Arrays) -> list[Launch]:
        norm = self._norm
        launches = []
        if norm.mode != Mode.PREDICT:
            launches.append(self._a_thread_each(norms.measure_parts, norm.parts * norm.channels, arrays))
        launches.append(self._a_warp_each(norms.pool_measures, norm.channels, arrays))
        return [*launches, self._a_thread_each(norms.normalise_channels, self.rows * self.node.input.size, arrays)]

    def backward(self, arrays: Arrays) -> list[Launch]:
        pass_back = self._a_thread_each(norms.channels_backward, self.rows * self.node.input.size, arrays)
        return [pass_back] if self._norm.mode == Mode.PREDICT else [*self._sum_deltas(arrays), pass_back]

    def gradient(self, arrays: Arrays) -> list[Launch]:
        """The backward pass has left it, if there was one."""
        return [] if self.node.input.needs_gradient else self._sum_deltas(arrays)
