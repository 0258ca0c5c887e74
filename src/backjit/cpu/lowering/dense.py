"""A dense layer: in tiles, in strips that skip zeros, in tiles of bfloat16, or on sparse rows."""

from backjit.activations import relu
from backjit.cpu import machine
from backjit.cpu.calls import Call
from backjit.cpu.kernels import dense, lone_row, single_row, skipping, sparse, sparse_steps
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import TILE_ROWS, TILE_VECTORS
from backjit.cpu.simd.bfloat16 import PAIR_OF_ONES
from backjit.cpu.sizes import parts
from backjit.graph.nodes import Node, Tensor
from backjit.layers import Dense


@LOWERINGS.register(Dense)
class DenseLowering(Lowering[Dense]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._depth = node.input.size
        self._units = self.layer.units
        self._weights = self.parameter("weight")
        self._activation = self.layer.nonlinearity.formula
        reads_input = node.input.buffer == 0 and not node.input.has_steps
        self._is_sparse = reads_input and workspace.source.sparse
        self._row_bytes = workspace.row_bytes if reads_input else 0  # the first layer prefetches the caller's rows
        workspace.most_units = max(workspace.most_units, self._units)

    def forward(self, plan: StepPlan) -> None:
        if self._is_sparse:
            op = sparse.forward(self.real, self.workspace.source.dtype.type, self._activation)
            plan.by_rows(Call(op, self.as_sparse_layer(plan, self._depth, self._units)))
            return
        bfloat16 = self._uses_bfloat16(plan)
        arguments = dense.Forward(
            self.before.values, self._weights, *self.after, self._depth, self._units, self.workspace.wants_slopes
        )
        call = Call(dense.forward(self.real, self._activation, bfloat16), arguments)
        if not bfloat16 and self._skips_zeros(self.node.input, self._units):
            call = Call(skipping.forward(self.real, self._activation), skipping.Forward(arguments, call.op.address))
        plan.by_rows(call)

    def backward(self, plan: StepPlan) -> None:
        bfloat16 = self._uses_bfloat16(plan)
        arguments = dense.Backward(self.after.deltas, self._weights, self.before.deltas, self._depth, self._units)
        call = Call(dense.backward(self.real, bfloat16), arguments)
        if not bfloat16 and self._skips_zeros(self.node.output, self._depth):
            call = Call(skipping.backward(self.real), skipping.Backward(arguments, call.op.address))
        plan.by_rows(call)

    def gradient(self, plan: StepPlan) -> None:
        rule = self.workspace.descent.rule
        if self._is_sparse:
            index = self.workspace.source.dtype.type
            layer = self.sparse_gradient(plan, self._depth, self._units)
            plan.add_gradient(Call(sparse.scatter(self.real, index), layer))
            if layer.applies and rule.coasts:
                plan.add_gradient(Call(sparse_steps.mark_wanted(self.real, index), layer))
            if layer.applies:
                plan.add_gradient(self.sparse_step(layer, postpones=rule.coasts))
            return
        bfloat16 = self._uses_bfloat16(plan)
        arguments = self.as_update(plan, "weight", self.before.values, self.after.deltas, self._depth, self._units)
        arguments = arguments._replace(row_bytes=self._row_bytes)
        if bfloat16:
            arguments = arguments._replace(ones=self.workspace.constants([PAIR_OF_ONES])._replace(pitch=0))
        call = Call(dense.update(self.real, rule, bfloat16), arguments)
        if not bfloat16 and self._skips_zeros(self.node.output, self._depth):
            call = Call(skipping.update(self.real, rule), skipping.Update(arguments, call.op.address))
        plan.add_gradient(call, in_blocks=True)

    def lone_row(self) -> Call:
        arguments = dense.Forward(self.before.values, self._weights, *self.after, self._depth, self._units, False)
        return Call(lone_row.forward(self.real, self._activation), arguments, takes_task=False)

    def advance(self, *, shared: bool = False, flushes: bool = False) -> Call:
        """At a batch size of 1: the last row's update, fused with this row's forward pass."""
        arguments = single_row.Advance(
            inputs=self.before.values,
            weights=self._weights,
            outputs=self.after.values,
            deltas=self.after.deltas,
            state_stride=self.workspace.parameters.state_stride,
            depth=self._depth,
            units=self._units,
            shared=shared,
            flushes=flushes,
            row_bytes=self._row_bytes,
        )
        return Call(single_row.advance(self.real, self._activation, self.workspace.descent.rule), arguments)

    def retreat(self) -> Call:
        """At a batch size of 1: the backward pass."""
        arguments = single_row.Retreat(
            deltas=self.after.deltas,
            weights=self._weights,
            earlier_deltas=self.before.deltas,
            inputs=self.before.values,
            depth=self._depth,
            units=self._units,
            passes_back=self.node.input.needs_gradient,
        )
        return Call(single_row.retreat(self.real), arguments)

    def _uses_bfloat16(self, plan: StepPlan) -> bool:
        workspace = self.workspace
        if self.node.input.has_steps or not plan.allows_bfloat16(self._depth, self._units):
            return False
        rows = workspace.slice_rows + TILE_ROWS
        longest = max(self._depth, self._units) + 4 * workspace.lanes
        workspace.need_scratch((rows + longest) * TILE_VECTORS * workspace.lanes + rows * longest // 2)
        return True

    def _skips_zeros(self, operand: Tensor, width: int) -> bool:
        """Whether a product of this width should look for zeros in the operand's values or deltas."""
        workspace = self.workspace
        if self.node.input.has_steps:
            return False
        if self.node.multiplies < machine.STRIP_WEIGHTS or workspace.slice_rows <= 2 * machine.BLOCK_COST:
            return False
        if min(machine.STRIP_VECTORS, parts(width, workspace.lanes)) < machine.NARROWEST_STRIP:
            return False
        if 2 * operand.size < machine.STRIP_DEPTH or not self._is_rectified(operand):  # a strip reads that many
            return False
        workspace.need_scratch(skipping.scratch_numbers(workspace.slice_rows, workspace.lanes))
        return True

    def _is_rectified(self, tensor: Tensor) -> bool:
        """Whether ReLU is the last activation to write the tensor's buffer."""
        writers = (node for node in reversed(self.workspace.network.graph.nodes) if node.output.buffer == tensor.buffer)
        last = next((node.layer.nonlinearity for node in writers if node.layer.nonlinearity), None)
        return last is not None and last.formula is relu
