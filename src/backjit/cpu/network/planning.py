"""Which ops a network needs, in what order, on which buffers."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Call
from backjit.cpu.machine import BLOCK_INPUTS, TILE_ROWS
from backjit.cpu.memory import address, padded, parts
from backjit.cpu.network.parameters import Parameters
from backjit.cpu.ops import dense, loss, single_row
from backjit.cpu.planning import ABSENT, Planner, Source
from backjit.cpu.program import Plan
from backjit.cpu.vectors import Matrix
from backjit.losses import LOSSES
from backjit.network import Network
from backjit.optimizers import Rule

SHARED_WEIGHTS = 1 << 14
"""At a batch size of 1, threads share a first layer that has at least this many weights."""


class NetworkPlanner(Planner):
    def __init__(self, network: Network, parameters: Parameters, source: Source, slice_rows: int) -> None:
        super().__init__(parameters.dtype, source, slice_rows, network.widths, parameters.planes)
        self.network, self.parameters = network, parameters
        self.values = [self.buffer(width) for width in self.widths]
        self.products = [packing.inputs * packing.units for packing in parameters.packings]

    def answering(self, kind: str, depth: int) -> Plan:
        write = self.write(kind, self.values[depth], self.widths[depth], LOSSES[self.network.loss].link)
        return self.plan([[*self._forward([ABSENT] * depth), write]], sum(self.products[:depth]))

    def learning(
        self, rule: Rule, labelled: bool, gradient: NDArray[Any] | None, single_rows: bool
    ) -> tuple[Plan, Plan]:
        """A plan that takes steps, and one that only measures the loss.

        A step has two phases. Rows are shared out for forward and backward, then weights for gradient and update.
        """
        deltas, losses = [self.buffer(width) for width in self.widths[1:]], self.buffer(self.slice_rows, rows=1)
        compare_op = loss.compare(self.real, LOSSES[self.network.loss], labelled)
        compare = Call(compare_op, loss.Compare(self.values[-1], deltas[-1], losses, self.widths[-1]))
        measure, tally = [*self._forward(deltas), compare], Call(loss.tally(self.real), loss.Tally(losses))
        forward = sum(self.products)
        if single_rows:  # moving a weight costs about as much as 8 multiplies
            stepping = self.plan(self._single_row(deltas, rule, [compare, tally]), 8 * rule.states * forward)
        else:
            step = [[*measure, *self._backward(deltas)], [tally, *self._update(deltas, rule, gradient)]]
            stepping = self.plan(step, 3 * forward - self.products[0] + 8 * rule.states * forward // self.slice_rows)
        return stepping, self.plan([measure, [tally]], forward)

    def _single_row(self, deltas: list[Matrix], rule: Rule, judge: list[Call]) -> list[list[Call]]:
        advances, retreats, shared = list[Call](), list[Call](), self.products[0] >= SHARED_WEIGHTS
        for number, layer in enumerate(self.network.layers):
            inputs, weights, depth = self.values[number], self.parameters.matrices[number], self.widths[number]
            advance = single_row.Advance(
                inputs=inputs,
                weights=weights,
                outputs=self.values[number + 1],
                deltas=deltas[number],
                plane=self.parameters.planes.shape[1],
                depth=depth,
                units=layer.units,
                shared=shared and number == 0,
                flushes=False,
                row_bytes=self.row_bytes if number == 0 else 0,
            )
            retreat = single_row.Retreat(
                deltas[number], weights, deltas[number - 1], inputs, depth, layer.units, number > 0
            )
            advances.append(Call(single_row.advance(self.real, layer.nonlinearity.formula, rule), advance))
            retreats.insert(0, Call(single_row.retreat(self.real), retreat))
        flushes = [Call(op, cast(Any, arguments)._replace(flushes=True, shared=False)) for op, arguments in advances]
        phases = [[self.gather(self.values[0])], advances[:1], [*advances[1:], *judge, *retreats, *flushes]]
        return phases if shared else [[call for phase in phases for call in phase]]

    def _forward(self, slopes: list[Matrix]) -> list[Call]:
        calls = [self.gather(self.values[0])]
        for number, layer_slopes in enumerate(slopes):
            layer = self.network.layers[number]
            arguments = dense.Forward(
                inputs=self.values[number],
                weights=self.parameters.matrices[number],
                outputs=self.values[number + 1],
                slopes=layer_slopes,
                depth=self.widths[number],
                units=layer.units,
                wants_slopes=layer_slopes != ABSENT,
            )
            calls.append(Call(dense.forward(self.real, layer.nonlinearity.formula), arguments))
        return calls

    def _backward(self, deltas: list[Matrix]) -> list[Call]:
        calls = []
        for number in range(len(deltas) - 1, 0, -1):
            arguments = dense.Backward(
                deltas=deltas[number],
                weights=self.parameters.matrices[number],
                earlier_deltas=deltas[number - 1],
                inputs=self.widths[number],
                units=self.widths[number + 1],
            )
            calls.append(Call(dense.backward(self.real), arguments))
        return calls

    def _update(self, deltas: list[Matrix], rule: Rule, gradient: NDArray[Any] | None) -> list[Call]:
        ones = np.ones(TILE_ROWS, self.real)
        self.buffers += [ones] if gradient is None else [ones, gradient]
        calls = []
        for number, packing in enumerate(self.parameters.packings):
            height = TILE_ROWS + packing.inputs
            arguments = dense.Update(
                inputs=self.values[number],
                ones=Matrix(address(ones), 0),
                deltas=deltas[number],
                weights=self.parameters.matrices[number],
                gradient=packing.matrix(address(gradient), ones.itemsize),
                plane=self.parameters.planes.shape[1],
                depth=packing.inputs,
                units=packing.units,
                block=padded(parts(height, parts(height, BLOCK_INPUTS)), TILE_ROWS),
                row_bytes=self.row_bytes if number == 0 else 0,
            )
            calls.append(Call(dense.update(self.real, rule), arguments))
        return calls
