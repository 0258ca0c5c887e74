"""The memory that a network's plans work in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.timelines import Layout
from backjit.cpu.machine import TILE_ROWS, lanes_of
from backjit.cpu.memory import address, allocate
from backjit.cpu.packing import PackedParameters
from backjit.cpu.planning import ABSENT, Planner, Source
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded
from backjit.graph.descent import Descent
from backjit.graph.network import Network
from backjit.graph.nodes import Graph, Node
from backjit.graph.timelines import ROWS
from backjit.layers.branches import Fork
from backjit.utils.limits import require_memory


class Buffers(NamedTuple):
    """A tensor's memory, with a row for each row of a slice."""

    values: Matrix
    deltas: Matrix  # forward leaves slopes here, and backward multiplies them into deltas


class Workspace(Planner):
    """`slice_steps` are the most that a slice's sequences have together."""

    def __init__(
        self,
        network: Network,
        descent: Descent,
        parameters: PackedParameters,
        source: Source,
        slice_rows: int,
        wants_slopes: bool,
        precision: str | None,
        slice_steps: int = 0,
    ) -> None:
        graph = network.graph
        input_size, *sizes = network.graph.buffer_sizes
        self.gathers = not source.sparse and not graph.nodes[0].layer.traits.is_lookup
        """Sparse rows and tokens are read where they lie."""
        input_size = input_size if self.gathers else 0
        super().__init__(parameters.dtype, source, slice_rows, (input_size, *sizes), parameters.optimizer_state)
        self.network = network
        self.descent = descent
        self.parameters = parameters
        self.wants_slopes = wants_slopes
        self.precision = precision
        self.lanes = lanes_of(self.dtype)
        self.states: dict[tuple[int, str], NDArray[Any]] = {}
        """What recurrent layers carry from piece to piece. Workspaces may share it."""
        self._slice_steps = slice_steps
        self.layouts = self._lay_out(graph)
        slack = self.lanes if network.has_images or graph.timelines else 0  # vectors reach past a pixel or a direction
        self.tensors: list[Buffers] = []
        trunks = _trunks_of_unchanged_branches(graph)
        for number, (size, timeline) in enumerate(zip(self.widths, graph.buffer_timelines, strict=True)):
            is_shared = number in trunks
            values = self.tensors[trunks[number]].values if is_shared else self.buffer_in(timeline, size + slack)
            has_deltas = wants_slopes and (number > 0 or graph.input.needs_gradient)
            self.tensors.append(Buffers(values, self.buffer_in(timeline, size + slack) if has_deltas else ABSENT))

    def rows_in(self, timeline: int) -> int:
        return self.network.graph.most_rows(timeline, self.slice_rows, self._slice_steps)

    def buffer_in(self, timeline: int, width: int) -> Matrix:
        """A buffer with a row for each row or step of a slice."""
        if timeline == ROWS:
            return self.buffer(width)
        rows = padded(self.rows_in(timeline), TILE_ROWS) + self.lanes
        require_memory(rows * width * self.dtype.itemsize, f"{rows:,} steps of {width:,} numbers")
        return self.buffer(width, rows)

    def carried(self, node: Node, direction: str, width: int) -> NDArray[Any]:
        if (key := (node.number, direction)) not in self.states:
            self.states[key] = allocate((self.slice_rows, width), self.dtype)
        self.buffers.append(self.states[key])
        return self.states[key]

    def places_in(self, timeline: int) -> int:
        """The table that says where each step's target or result is. `lay_out` fills only one that was asked for."""
        if not self.layouts[timeline].places:
            self.layouts[timeline] = self.layouts[timeline]._replace(places=self._indices(self.rows_in(timeline)))
        return self.layouts[timeline].places

    def _lay_out(self, graph: Graph) -> list[Layout]:
        layouts: list[Layout] = []
        for number, timeline in enumerate(graph.timelines):
            parent_offsets = 0 if timeline.parent == ROWS else layouts[timeline.parent].offsets
            sources = self._indices(self._slice_steps) if number == graph.input.timeline else 0
            layouts.append(Layout(self._indices(self.slice_rows + 1), parent_offsets, sources, 0, timeline))
        return layouts

    def _indices(self, count: int) -> int:
        return address(self.array((count,), np.int64))

    def mask(self, width: int) -> Matrix:
        """One row of ones, padded with zeros."""
        return self.constants([1] * width + [0] * self.lanes)._replace(pitch=0)


def _trunks_of_unchanged_branches(graph: Graph) -> dict[int, int]:
    """By their buffers. A branch needs no copy of its trunk's values, unless a layer changes them in place."""
    changed = {node.input.buffer for node in graph.nodes if node.layer.traits.storage == "in_place"}
    forks = (node for node in graph.nodes if isinstance(node.layer, Fork))
    return {own.buffer: fork.input.buffer for fork in forks for own in fork.outputs if own.buffer not in changed}
