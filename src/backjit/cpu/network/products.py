"""The calls of a dense layer: in tiles, in strips that skip zeros, or in tiles of bfloat16."""

from itertools import takewhile
from typing import Any, cast

from backjit.activations import relu
from backjit.cpu import machine
from backjit.cpu.calls import Call
from backjit.cpu.machine import BLOCK_INPUTS, TILE_ROWS, TILE_VECTORS, lanes_of
from backjit.cpu.memory import padded, parts
from backjit.cpu.network.parameters import Parameters
from backjit.cpu.network.stages import Stage
from backjit.cpu.ops import dense, skipping
from backjit.cpu.pairs import PAIR_OF_ONES
from backjit.cpu.planning import Planner
from backjit.cpu.vectors import Matrix
from backjit.layers import Activation, Dense, Dropout, Flatten, Reshape, Weighted
from backjit.network import Mode, Network
from backjit.optimizers import Rule


class DensePlanner:
    def __init__(
        self, planner: Planner, network: Network, parameters: Parameters, wants_slopes: bool, precision: str | None
    ) -> None:
        self._planner = planner
        self._network = network
        self._parameters = parameters
        self._wants_slopes = wants_slopes
        self._may_pair = machine.PAIRS and precision == "bfloat16"
        self._real = planner.real
        self._lanes = lanes_of(planner.dtype)

    def forward(self, stage: Stage, earlier: Stage | None, mode: Mode) -> Call:
        (depth, units) = stage.block.matrix
        activation = cast(Dense, stage.block.layer).nonlinearity.formula
        weights = self._parameters.matrices[stage.place]
        paired = self._pairs(stage, mode)
        arguments = dense.Forward(stage.before.values, weights, *stage.after, depth, units, self._wants_slopes)
        call = Call(dense.forward(self._real, activation, paired), arguments)
        if paired or earlier is None or not self._skips(stage, earlier, units):
            return call
        return Call(skipping.forward(self._real, activation), skipping.Forward(arguments, call.op.address))

    def backward(self, stage: Stage, mode: Mode) -> Call:
        (depth, units) = stage.block.matrix
        paired = self._pairs(stage, mode)
        weights = self._parameters.matrices[stage.place]
        arguments = dense.Backward(stage.after.deltas, weights, stage.before.deltas, depth, units)
        call = Call(dense.backward(self._real, paired), arguments)
        if paired or not self._skips(stage, stage, depth):
            return call
        return Call(skipping.backward(self._real), skipping.Backward(arguments, call.op.address))

    def update(self, stage: Stage, gradient: Matrix, rule: Rule, mode: Mode, applies: bool) -> Call:
        (depth, units) = stage.block.matrix
        paired = self._pairs(stage, mode)
        height = TILE_ROWS + depth
        arguments = dense.Update(
            inputs=stage.before.values,
            ones=self._planner.constants([PAIR_OF_ONES if paired else 1])._replace(pitch=0),
            deltas=stage.after.deltas,
            weights=self._parameters.matrices[stage.place],
            gradient=gradient,
            applies=applies,
            plane=self._parameters.planes.shape[1],
            depth=depth,
            units=units,
            block=padded(parts(height, parts(height, BLOCK_INPUTS)), TILE_ROWS),
            row_bytes=0 if stage.place else self._planner.row_bytes,
        )
        call = Call(dense.update(self._real, rule, paired), arguments)
        if paired or not self._skips(stage, stage, depth):
            return call
        return Call(skipping.update(self._real, rule), skipping.Update(arguments, call.op.address))

    def _pairs(self, stage: Stage, mode: Mode) -> bool:
        """Only learning does, so a model answers the same on every machine."""
        if not self._may_pair or mode != Mode.LEARNING or min(stage.block.matrix) < machine.FEWEST_TO_PAIR:
            return False
        rows = self._planner.slice_rows + TILE_ROWS
        longest = max(stage.block.matrix) + 4 * self._lanes
        self._planner.need_scratch((rows + longest) * TILE_VECTORS * self._lanes + rows * longest // 2)
        return True

    def _skips(self, stage: Stage, holder: Stage, width: int) -> bool:
        """Whether a product of this width should look for zeros in the holder's values or deltas."""
        own, *later = self._network.layers[holder.block.number :]
        in_place = takewhile(lambda layer: isinstance(layer, Activation | Dropout | Reshape | Flatten), later)
        layers: list[Any] = [layer for layer in (own, *in_place) if isinstance(layer, Weighted | Activation)]
        rectified = bool(layers) and layers[-1].nonlinearity.formula is relu
        wide = min(machine.STRIP_VECTORS, parts(width, self._lanes)) >= machine.NARROWEST_STRIP
        wide &= 2 * self._network.widths[holder.block.number + 1] >= machine.STRIP_DEPTH  # a strip reads that many
        large = stage.block.multiplies >= machine.STRIP_WEIGHTS and self._planner.slice_rows > 2 * machine.BLOCK_COST
        if rectified and wide and large:
            self._planner.need_scratch(skipping.scratch_numbers(self._planner.slice_rows, self._lanes))
        return rectified and wide and large
