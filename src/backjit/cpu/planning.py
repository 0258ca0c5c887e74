"""What every plan needs: buffers for a slice of rows, a way in for the caller's data, and a way out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Call, Callee, words
from backjit.cpu.kernels import gather, outputs
from backjit.cpu.machine import TILE_ROWS, TILE_VECTORS, UNIT, lanes_of
from backjit.cpu.memory import address, allocate, as_matrix, pitch_for
from backjit.cpu.program import Plan
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded
from backjit.graph.engines import Output
from backjit.losses import Link
from backjit.utils.limits import require_memory

ABSENT = Matrix(0, 0)


class Source(NamedTuple):
    """How the caller's rows are read."""

    dtype: np.dtype[Any]  # of dense values, or of sparse rows' columns
    scaling: NDArray[np.float64] | None
    sparse: bool = False


class Planner:
    """`widths` are those of the dense buffers: the input's, then the outputs'. `state` is kept alive by each plan."""

    def __init__(
        self, dtype: np.dtype[Any], source: Source, slice_rows: int, widths: tuple[int, ...], state: object
    ) -> None:
        require_memory(
            2 * (slice_rows + lanes_of(dtype)) * sum(widths) * dtype.itemsize, f"the buffers for widths {widths}"
        )
        self.dtype = dtype
        self.real = dtype.type
        self.source = source
        self.slice_rows = slice_rows
        self.widths = widths
        self.row_bytes = widths[0] * source.dtype.itemsize
        self.buffers = [state, source]
        self.most_units = widths[-1]
        self._scratch_numbers = 0

    def array(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        self.buffers.append(array := allocate(shape, dtype))
        return array

    def buffer(self, width: int, rows: int | None = None, pitch: int | None = None) -> Matrix:
        """Tiles and transposes read whole, so a buffer has rows to spare. Nothing in them reaches a result."""
        rows = rows or padded(self.slice_rows, TILE_ROWS) + lanes_of(self.dtype)
        return as_matrix(self.array((rows, pitch or pitch_for(width, self.dtype)), self.dtype))

    def gather(self, target: Matrix, copy_rows: int = 0) -> Call:
        dtype, scaling, _ = self.source
        op = gather.gather(self.real, dtype.type, scaling is not None)
        return Call(op, gather.Gather(target, self.widths[0], address(scaling), copy_rows))

    def callee(self, call: Call) -> Callee:
        fields = words(call.arguments)
        arguments = self.array((len(fields),), np.int64)
        arguments[:] = fields
        return Callee(call.op.address, address(arguments))

    def need_scratch(self, numbers: int) -> None:
        require_memory(numbers * self.dtype.itemsize, "the working memory of one thread")
        self._scratch_numbers = max(self._scratch_numbers, numbers)

    def constants(self, numbers: list[Any]) -> Matrix:
        row = self.array((1, len(numbers)), self.dtype)
        with np.errstate(over="ignore"):
            row[0] = numbers
        return as_matrix(row)

    def write(self, output: Output, scores: Matrix, width: int, link: Link) -> Call:
        """Give scores to the caller as "values", "probabilities" or the "best" class."""
        if output == "probabilities":
            op = outputs.write_probabilities(self.real, link)
        else:
            op = (outputs.write_best if output == "best" else outputs.write_values)(self.real)
        return Call(op, outputs.Scores(scores, width))

    def plan(self, phases: list[list[Call]], multiplies: int) -> Plan:
        # Scratch holds a panel as tall as a layer is wide or a slice is long, or turned scores and their targets.
        vectors = TILE_VECTORS * (max(self.slice_rows, self.most_units) + 2 * lanes_of(self.dtype))
        # Moving a number in or out costs about as much as 16 multiplies.
        traffic = 16 * sum(self.widths) + 256
        return Plan(
            [phase for phase in phases if phase],
            self.slice_rows,
            max(vectors * UNIT.vector_bytes, self._scratch_numbers * self.dtype.itemsize),
            multiplies + traffic,
            self.buffers,
        )
