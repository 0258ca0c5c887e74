"""A dense layer, on dense rows or as the first layer on sparse ones."""

from typing import Any

from backjit.cuda.buffers import blocks_for, column_ranges
from backjit.cuda.card import Launch
from backjit.cuda.kernels import full_gradient, sparse
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE
from backjit.cuda.kernels.operands import dense_operands
from backjit.cuda.kernels.rows import Source
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.lowering.products import Product
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers import Dense


class DenseLowering(Lowering[Dense]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        size = self.rows, self.layer.units, self.node.input.size + 1
        return self._product(arrays, FORWARD, self.layer.nonlinearity.formula, size)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._product(arrays, BACKWARD, None, (self.rows, self.node.input.size, self.layer.units))

    def gradient(self, arrays: Arrays) -> list[Launch]:
        size = self.node.input.size + 1, self.layer.units, self.rows
        return self._product(arrays, UPDATE, self.net.descent.rule, size)

    def _product(self, arrays: Arrays, kind: int, formula: Any, size: tuple[int, int, int]) -> list[Launch]:
        parameters = arrays.parameters(self.net, applies=self.node.number in self.workspace.step.fused)
        return Product(dense_operands, kind, formula, size).launches(self.net, arrays, self.stage(arrays), parameters)


class SparseLowering(Lowering[Dense]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = sparse.forward(self.workspace.source, self.layer.nonlinearity.formula, TUNING.block)
        arguments = self.stage(arrays), arrays.parameters(self.net), arrays.job
        return self.over_values(kernel, self.layer.units, *arguments)

    def gradient(self, arrays: Arrays) -> list[Launch]:
        return sparse_gradient(self, arrays, self.workspace.source, has_biases=True)


def sparse_gradient(lowering: Lowering[Any], arrays: Arrays, source: Source, has_biases: bool) -> list[Launch]:
    """That of a first layer whose input is the job's sparse rows, and its step if that is fused."""
    net = lowering.net
    stage = lowering.stage(arrays)
    parameters = arrays.parameters(net)
    start, stop = net.layout.span(lowering.node)
    blocks = blocks_for(net.card, stop - start)
    scatter = sparse.gradient(source, TUNING.block)
    launches = [
        Launch(sparse.clear_gradient(source.real, TUNING.block), blocks, (stage, parameters, start, stop)),
        Launch(scatter, column_ranges(net.card) + has_biases, (stage, parameters, arrays.job), 16 * TUNING.block),
    ]
    if lowering.node.number in lowering.workspace.step.fused:
        kernel = full_gradient.step(source.real, net.descent.rule, False, TUNING.block)
        launches.append(Launch(kernel, blocks, (stage, parameters, arrays.gradient, start, stop)))
    return launches


@LOWERINGS.register(Dense)
def lower_dense(workspace: Workspace, node: Node) -> DenseLowering | SparseLowering:
    is_sparse = node.input.buffer == 0 and workspace.source.columns is not None
    return SparseLowering(workspace, node) if is_sparse else DenseLowering(workspace, node)
