"""A dense layer, on dense rows or as the first layer on sparse ones."""

from typing import Any

from backjit.cuda.card import Launch
from backjit.cuda.feed import blocks_for
from backjit.cuda.kernels import full_gradient, sparse, tiled
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.lowering.products import product_launch
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers import Dense


class DenseLowering(Lowering[Dense]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        shape = self.workspace.slice_rows, self.layer.units
        return self._product(arrays, FORWARD, self.layer.nonlinearity.formula, shape)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._product(arrays, BACKWARD, None, (self.workspace.slice_rows, self.node.input.size))

    def gradient(self, arrays: Arrays) -> list[Launch]:
        return self._product(arrays, UPDATE, self.net.descent.rule, (self.node.input.size + 1, self.layer.units))

    def _product(self, arrays: Arrays, kind: int, formula: Any, shape: tuple[int, int]) -> list[Launch]:
        parameters = arrays.parameters(self.net, applies=self.node.number in self.workspace.step.fused)
        stage = arrays.stage(self.addresses)
        return [product_launch(self.net, tiled.dense_operands, kind, formula, shape, stage, parameters)]


class SparseLowering(Lowering[Dense]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = sparse.forward(self.workspace.source, self.layer.nonlinearity.formula, TUNING.block)
        arguments = arrays.stage(self.addresses), arrays.parameters(self.net), arrays.job
        return self.over_values(kernel, self.layer.units, *arguments)

    def gradient(self, arrays: Arrays) -> list[Launch]:
        card = self.net.card
        stage = arrays.stage(self.addresses)
        parameters = arrays.parameters(self.net)
        blocks = 1 << (2 * card.processors).bit_length() - 1
        launches = [
            Launch(sparse.gradient(self.workspace.source, TUNING.block), blocks, (stage, parameters, arrays.job))
        ]
        if self.node.number in self.workspace.step.fused:
            start, stop = self.net.layout.span(self.node)
            kernel = full_gradient.step(self.real, self.net.descent.rule, False, TUNING.block)
            arguments = stage, parameters, arrays.gradient, start, stop
            launches.append(Launch(kernel, blocks_for(card, stop - start), arguments))
        return launches


@LOWERINGS.register(Dense)
def lower_dense(workspace: Workspace, node: Node) -> DenseLowering | SparseLowering:
    is_sparse = node.input.buffer == 0 and workspace.source.columns is not None
    return SparseLowering(workspace, node) if is_sparse else DenseLowering(workspace, node)
