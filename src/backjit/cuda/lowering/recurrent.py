"""Recurrent layers."""

from typing import Any

from backjit.activations import identity
from backjit.cuda.card import Launch
from backjit.cuda.kernels import branches, recurrent
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, Addresses, product_of
from backjit.cuda.kernels.operands import dense_operands
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.lowering.products import Product
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers.recurrent import Recurrent


@LOWERINGS.register(Recurrent)
class RecurrentLowering(Lowering[Recurrent]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._shares_inputs = self.layer.bidirectional and node in workspace.step.backward
        self._directions = [self._describe(number) for number in range(len(self.layer.directions))]

    def forward(self, arrays: Arrays) -> list[Launch]:
        assert arrays.job is not None
        kernel = recurrent.forward(self.real, self.layer.cell, TUNING.block)
        launches = []
        for direction in self._directions:
            launches += self._product(arrays, FORWARD, identity, direction.inward)
            arguments = arrays.stage(self.addresses), arrays.parameters(self.net), direction, arrays.job.alarm
            launches.append(Launch(kernel, self.workspace.slice_rows, arguments))
        return launches

    def backward(self, arrays: Arrays) -> list[Launch]:
        launches = self._through_time(arrays)
        for direction in self._directions:
            launches += self._product(arrays, BACKWARD, None, direction.inward)
        if self._shares_inputs:
            size = self.node.input.size
            first, second = (
                self.addresses._replace(units=size, deltas=own.inward.earlier_deltas) for own in self._directions
            )
            kernel = branches.junction(self.real, "fork", False, TUNING.block)
            launches += self.over_values(kernel, size, self.stage(arrays)._replace(layer=first), second)
        return launches

    def gradient(self, arrays: Arrays) -> list[Launch]:
        """It needs the deltas of the sums, even where the input wants none."""
        launches = [] if self.node.input.needs_gradient else self._through_time(arrays)
        for direction in self._directions:
            for addresses in (direction.inward, direction.onward):
                launches += self._product(arrays, UPDATE, self.net.descent.rule, addresses)
        return launches

    def _through_time(self, arrays: Arrays) -> list[Launch]:
        kernel = recurrent.backward(self.real, self.layer.cell, TUNING.block)
        shared = arrays.stage(self.addresses), arrays.parameters(self.net)
        return [Launch(kernel, self.workspace.slice_rows, (*shared, direction)) for direction in self._directions]

    def _product(self, arrays: Arrays, kind: int, formula: Any, addresses: Addresses) -> list[Launch]:
        product = Product(dense_operands, kind, formula, product_of(kind, addresses, self.rows)[:3])
        stage = self.stage(arrays)._replace(layer=addresses)
        return product.launches(self.net, arrays, stage, arrays.parameters(self.net))

    def _describe(self, number: int) -> recurrent.Recurrence:
        workspace = self.workspace
        cell = self.layer.cell
        units = self.layer.units
        name = self.layer.directions[number]
        sums = cell.gates * units
        weights, turns = (self.net.layout.table(self.node, name + kind) for kind in ("weight", "recurrent"))

        def for_each_step(width: int) -> int:
            return workspace.reserve(self.rows * width)

        inward = self.addresses._replace(
            units=sums,
            weights=weights.start,
            weight_pitch=weights.pitch,
            outputs=for_each_step(sums + 1),
            deltas=for_each_step(sums + 1),
            output_pitch=sums + 1,
        )
        if self._shares_inputs:
            inward = inward._replace(earlier_deltas=for_each_step(inward.input_pitch))
        onward = inward._replace(
            inputs=units,
            weights=turns.start,
            weight_pitch=turns.pitch,
            values=for_each_step(units + 1),
            input_pitch=units + 1,
            deltas=for_each_step(sums + 1) if cell.keeps_sums_apart else inward.deltas,
        )
        return recurrent.Recurrence(
            inward=inward,
            onward=onward,
            saved=for_each_step(cell.slopes * units),
            state_deltas=workspace.reserve(workspace.slice_rows * cell.states * units),
            carried=workspace.carried(self.node, name, cell.states * units),
            offsets=workspace.steps[self.node.input.timeline].offsets,
            first_column=number * units,
            is_reversed=number,
            gives_steps=int(self.layer.sequences),
            shares_inputs=int(self._shares_inputs),
        )
