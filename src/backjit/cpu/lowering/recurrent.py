"""Recurrent layers."""

from itertools import accumulate

from backjit.cpu.calls import Call
from backjit.cpu.kernels import dense, recurrent
from backjit.cpu.kernels.step_products import step_product
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import SEQUENCE_GROUP, TILE_ROWS
from backjit.cpu.memory import as_matrix, pitch_for
from backjit.cpu.packing import ProductPacking
from backjit.cpu.planning import ABSENT
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded
from backjit.graph.nodes import Node
from backjit.layers.recurrent import Recurrent


@LOWERINGS.register(Recurrent)
class RecurrentLowering(Lowering[Recurrent]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        cell = self.layer.cell
        self._sums = cell.gates * self.layer.units
        self._padded_units = padded(self.layer.units, workspace.lanes)
        self._padded_sums = padded(self._sums, workspace.lanes) + workspace.lanes  # with room for a gate's spill
        self._onward_column = self._padded_sums if cell.keeps_sums_apart else 0
        self._blocks = self._place_blocks()
        passes_back = workspace.wants_slopes and node.input.needs_gradient
        self._pending = self.buffer(node.input.size) if passes_back and self.layer.bidirectional else ABSENT
        self._directions = [self._describe(number) for number in range(len(self.layer.directions))]

    def forward(self, plan: StepPlan) -> None:
        op = recurrent.forward(self.real, self.layer.cell)
        plan.by_sequences(*(Call(op, direction) for direction in self._directions))

    def backward(self, plan: StepPlan) -> None:
        op = recurrent.backward(self.real, self.layer.cell)
        plan.by_sequences(*(Call(op, direction) for direction in self._directions))

    def gradient(self, plan: StepPlan) -> None:
        """The backward op leaves the deltas that it needs, so that runs even where the input wants none."""
        if not self.node.input.needs_gradient:
            self.backward(plan)
        op = dense.update(self.real, self.workspace.descent.rule, False)
        has_own_biases = self.layer.cell.keeps_sums_apart
        for name, direction in zip(self.layer.directions, self._directions, strict=True):
            inward = self.as_update(
                plan, f"{name}weight", direction.inputs, direction.saved, direction.depth, self._sums
            )
            onward_deltas = self._from_column(direction.saved, self._onward_column)
            onward = self.as_update(
                plan, f"{name}recurrent", direction.previous, onward_deltas, direction.units, self._sums
            )
            onward = onward._replace(ones=self.workspace.constants([has_own_biases])._replace(pitch=0))
            plan.add_gradient(Call(op, inward), Call(op, onward), in_blocks=True)

    def _describe(self, number: int) -> recurrent.Recurrence:
        workspace = self.workspace
        layer = self.layer
        name = layer.directions[number]
        saved_width = max(layer.cell.slopes * self._padded_units, self._onward_column + self._padded_sums)
        return recurrent.Recurrence(
            inputs=self.before.values,
            input_deltas=self.before.deltas,
            outputs=self._from_column(self.after.values, number * layer.units),
            output_deltas=self._from_column(self.after.deltas, number * layer.units),
            weights=self.parameter(f"{name}weight"),
            recurrent=self.parameter(f"{name}recurrent"),
            previous=self.buffer(layer.units) if workspace.wants_slopes else ABSENT,
            saved=self.buffer(saved_width) if workspace.wants_slopes else ABSENT,
            carried=as_matrix(workspace.carried(self.node, name, layer.cell.states * self._padded_units)),
            pending=self._pending,
            mask=workspace.mask(layer.units),
            blocks=self._blocks,
            offsets=workspace.layouts[self.node.input.timeline].offsets,
            product=step_product(self.real).address,
            depth=self.node.input.size,
            units=layer.units,
            padded_units=self._padded_units,
            onward_column=self._onward_column,
            direction=recurrent.FIRST_OF_TWO + number if layer.bidirectional else recurrent.ALONE,
            gives_steps=layer.sequences,
            wants_slopes=workspace.wants_slopes,
            passes_back=self.node.input.needs_gradient,
        )

    def _place_blocks(self) -> recurrent.Blocks:
        workspace = self.workspace
        group = min(SEQUENCE_GROUP, workspace.slice_rows)
        inward = self._onward_column + self._padded_sums
        widths = self.node.input.size, self.layer.cell.states * self._padded_units, inward, self._onward_column
        pitches = [pitch_for(width, workspace.dtype) for width in widths]
        sizes = [(max(group, recurrent.ROWS_AHEAD) + TILE_ROWS) * pitch for pitch in pitches]
        for columns in (self.layer.units, self.node.input.size):
            turned = ProductPacking(0, self._sums, columns, workspace.lanes, ())
            pitches.append(turned.height)
            sizes.append(turned.stop if workspace.wants_slopes else 0)
        *starts, end = accumulate(sizes, initial=0)
        itemsize = workspace.dtype.itemsize
        workspace.need_scratch(end + 8 * group // itemsize)
        return recurrent.Blocks._make([*map(recurrent.Place, starts, pitches), end * itemsize, group])

    def _from_column(self, matrix: Matrix, column: int) -> Matrix:
        return matrix._replace(address=matrix.address + column * self.workspace.dtype.itemsize)
