"""Plans: which ops a network needs, in what order, on which buffers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Call
from backjit.cpu.machine import BLOCK_INPUTS, CACHE_LINE, TILE_ROWS, TILE_VECTORS, UNIT, lanes_of
from backjit.cpu.memory import address, allocate, as_matrix, padded, parts, pitch_for
from backjit.cpu.ops import answers, dense, gather, loss
from backjit.cpu.parameters import Parameters
from backjit.cpu.program import Plan
from backjit.cpu.vectors import Matrix
from backjit.losses import LOSSES
from backjit.network import Network
from backjit.optimizers import Rule

ABSENT = Matrix(0, 0)


class Planner:
    """Buffers for a slice of rows, and the calls that work on them."""

    def __init__(self, network: Network, parameters: Parameters, source: np.dtype[Any], slice_rows: int) -> None:
        self.network, self.parameters, self.source, self.slice_rows = network, parameters, source, slice_rows
        self.real, self.widths = parameters.dtype.type, network.widths
        self.buffers: list[NDArray[Any]] = [parameters.planes]
        self.values = [self._buffer(width) for width in self.widths]
        self.products = [packing.inputs * packing.units for packing in parameters.packings]

    def answering(self, kind: str, depth: int) -> Plan:
        """The first `depth` layers, written out as "values", "probabilities" or the "best" class."""
        if kind == "probabilities":
            write = answers.write_probabilities(self.real, LOSSES[self.network.loss].link)
        else:
            write = (answers.write_best if kind == "best" else answers.write_values)(self.real)
        calls = [*self._forward([ABSENT] * depth), Call(write, answers.Answer(self.values[depth], self.widths[depth]))]
        return self._plan([calls], sum(self.products[:depth]))

    def learning(self, rule: Rule, labelled: bool, gradient: NDArray[Any] | None) -> tuple[Plan, Plan]:
        """A plan that takes steps, and one that only measures the loss.

        A step has two phases. Rows are shared out for forward and backward, then weights for gradient and update.
        """
        deltas, losses = [self._buffer(width) for width in self.widths[1:]], self._buffer(self.slice_rows, rows=1)
        compare = loss.compare(self.real, LOSSES[self.network.loss], labelled)
        measure = [
            *self._forward(deltas),
            Call(compare, loss.Compare(self.values[-1], deltas[-1], losses, self.widths[-1])),
        ]
        tally = Call(loss.tally(self.real), loss.Tally(losses))
        step = [[*measure, *self._backward(deltas)], [tally, *self._update(deltas, rule, gradient)]]
        forward = sum(self.products)
        return self._plan(step, 3 * forward - self.products[0]), self._plan([measure, [tally]], forward)

    def _forward(self, slopes: list[Matrix]) -> list[Call]:
        calls = [Call(gather.gather(self.real, self.source.type), gather.Gather(self.values[0], self.widths[0]))]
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
                row_bytes=packing.inputs * self.source.itemsize if number == 0 else 0,
            )
            calls.append(Call(dense.update(self.real, rule), arguments))
        return calls

    def _buffer(self, width: int, rows: int | None = None) -> Matrix:
        """Tiles and transposes read whole, so a buffer has rows to spare. Nothing in them reaches a result."""
        rows = rows or padded(self.slice_rows, TILE_ROWS) + lanes_of(self.real)
        self.buffers.append(allocate((rows, pitch_for(width, self.parameters.dtype)), self.real))
        return as_matrix(self.buffers[-1])

    def _plan(self, phases: list[list[Call]], multiplies: int) -> Plan:
        # Scratch holds a panel as tall as a layer is wide or a slice is long, or turned scores and their targets.
        vectors = TILE_VECTORS * (max(self.slice_rows, *self.widths[1:]) + 2 * lanes_of(self.real))
        # Moving a number in or out costs about as much as this many multiplies.
        traffic = 16 * sum(self.widths) + 512
        return Plan(
            phases, self.slice_rows, vectors * UNIT.vector_bytes + CACHE_LINE, multiplies + traffic, self.buffers
        )
