"""What a layer's lowering is given, and what it must add to a plan."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from backjit.cpu.calls import Call
from backjit.cpu.kernels import sparse_steps
from backjit.cpu.kernels.dense import Update
from backjit.cpu.kernels.sparse import SparseLayer
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import BLOCK_INPUTS, STEP_BLOCK, TILE_ROWS, TILE_VECTORS
from backjit.cpu.memory import address
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded, parts
from backjit.graph.lowering import LoweringTable
from backjit.graph.nodes import Node
from backjit.layers.base import Layer


class Lowering[LayerType: Layer](ABC):
    """One node in one workspace. `graph.step` decides which of its three passes a step has.

    `before` has the values and deltas of its input, and `after` those of its output. Rows are padded to whole vectors.
    The padding of values may hold anything, so mask a sum along a row. Backward must leave zeros in that of deltas.
    """

    def __init__(self, workspace: Workspace, node: Node) -> None:
        self.workspace = workspace
        self.node = node
        self.layer = cast(LayerType, node.layer)
        self.real = workspace.real
        self.rows = workspace.rows_in(node.input.timeline)
        self.before = workspace.tensors[node.input.buffer]
        self.after = workspace.tensors[node.output.buffer]

    @abstractmethod
    def forward(self, plan: StepPlan) -> None:
        """Write `after.values`, and if the workspace wants slopes, fill `after.deltas` with them."""

    def backward(self, plan: StepPlan) -> None:
        """Multiply `before.deltas` by the gradient of the loss in the input."""
        raise NotImplementedError(f"{self.layer!r} has no backward pass on the CPU")

    def gradient(self, plan: StepPlan) -> None:
        """Sum the parameters' gradient over the rows."""
        raise NotImplementedError(f"{self.layer!r} has no gradient on the CPU")

    def buffer(self, width: int) -> Matrix:
        """One more, with the rows of the input's."""
        return self.workspace.buffer_in(self.node.input.timeline, width)

    def as_update(self, plan: StepPlan, name: str, inputs: Matrix, deltas: Matrix, depth: int, units: int) -> Update:
        """For the op that takes the gradient of a product's matrix and biases."""
        workspace = self.workspace
        height = TILE_ROWS + depth
        if self.node.input.has_steps:
            workspace.need_scratch((STEP_BLOCK + TILE_ROWS) * TILE_VECTORS * workspace.lanes)
        return Update(
            inputs=inputs,
            ones=workspace.constants([1])._replace(pitch=0),
            deltas=deltas,
            weights=self.parameter(name),
            gradient=self.gradient_of(name, plan),
            applies=self.node.number in plan.step.fused,
            state_stride=workspace.parameters.state_stride,
            depth=depth,
            units=units,
            block=padded(parts(height, parts(height, BLOCK_INPUTS)), TILE_ROWS),
            row_bytes=0,
            in_blocks=self.node.input.has_steps,
        )

    def as_sparse_layer(self, plan: StepPlan, depth: int, units: int) -> SparseLayer:
        """For the ops of a first layer that picks rows of its weights."""
        return SparseLayer(
            weights=self.parameter("weight"),
            outputs=self.after.values,
            deltas=self.after.deltas,
            gradient=self.gradient_of("weight", plan),
            marks=0,
            applies=False,
            state_stride=self.workspace.parameters.state_stride,
            depth=depth,
            units=units,
            wants_slopes=self.workspace.wants_slopes,
        )

    def sparse_gradient(self, plan: StepPlan, depth: int, units: int) -> SparseLayer:
        """The same, for the op that adds to the gradient."""
        marks = address(self.workspace.array((depth,), np.uint8))
        applies = self.node.number in plan.step.fused
        return self.as_sparse_layer(plan, depth, units)._replace(marks=marks, applies=applies)

    def sparse_step(self, layer: SparseLayer, postpones: bool) -> Call:
        workspace = self.workspace
        workspace.need_scratch(sparse_steps.SCRATCH_BYTES // workspace.dtype.itemsize)
        arguments = sparse_steps.SparseStep(layer, address(workspace.array((layer.depth,), np.int64)), postpones)
        return Call(sparse_steps.step(self.real, workspace.descent.rule), arguments)

    def parameter(self, name: str) -> Matrix:
        """The group that starts with this parameter: a matrix with its biases, or like vectors as its rows."""
        parameters = self.workspace.parameters
        return parameters.matrix(self.node, name, address(parameters.optimizer_state))

    def gradient_of(self, name: str, plan: StepPlan) -> Matrix:
        return self.workspace.parameters.matrix(self.node, name, plan.gradient)


LOWERINGS = LoweringTable[Callable[[Workspace, Node], Lowering[Any]]]("the CPU")
