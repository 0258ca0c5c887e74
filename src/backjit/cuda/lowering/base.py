"""What a layer's lowering is given, and the launches that it must return."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from backjit.cuda.buffers import Buffer, blocks_for
from backjit.cuda.card import Array, Launch
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels.dense import Addresses
from backjit.cuda.kernels.indices import MOST_NUMBERS
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import Parameters, Stage
from backjit.cuda.kernels.timelines import Steps
from backjit.cuda.programs import Net
from backjit.errors import DeviceError
from backjit.graph.lowering import LoweringTable
from backjit.graph.nodes import Node, Tensor
from backjit.graph.slices import SLICE_FIELDS
from backjit.graph.step import Step
from backjit.graph.timelines import ROWS
from backjit.layers.base import Layer


class Room(NamedTuple):
    """What a slice may have."""

    rows: int
    steps: int = 0  # of all its sequences together
    states: dict[Any, Array] | None = None  # what recurrent layers carry, if programs are to share it


class Workspace:
    """The memory that one step works in. Lowerings reserve what they need before it is allocated."""

    def __init__(self, net: Net, source: Source, step: Step, room: Room) -> None:
        self.net = net
        self.source = source
        self.step = step
        self.slice_rows = room.rows
        self._room = room
        self._states = {} if room.states is None else room.states
        graph = net.network.graph
        self.tensors, self.size = net.layout.buffers(room.rows, sparse=source.columns is not None, steps=room.steps)
        widest = (max(node.output.size, node.layer.working_numbers(node.input.shape)) + 8 for node in graph.nodes)
        sizes = [self.rows_in(node.input.timeline) * width for node, width in zip(graph.nodes, widest, strict=True)]
        if (
            max(*sizes, self.rows_in(graph.input.timeline) * self.tensors[0].pitch, net.layout.largest_table)
            > MOST_NUMBERS
        ):
            raise DeviceError(
                f"on a GPU, a layer may have at most {MOST_NUMBERS:,} weights, and as many outputs in a batch: "
                "use a smaller layer or batch_size"
            )
        self.steps = []
        for timeline in range(len(graph.timelines)):
            counts = room.rows + 1, self.rows_in(timeline), self.rows_in(timeline), SLICE_FIELDS, 2
            self.steps.append(Steps(*(net.card.empty(count, np.int64) for count in counts)))

    def rows_in(self, timeline: int) -> int:
        return self.net.network.graph.most_rows(timeline, self._room.rows, self._room.steps)

    def carried(self, node: Node, direction: str, width: int) -> Array:
        if (key := (node.number, direction)) not in self._states:
            self._states[key] = self.net.card.empty(self.slice_rows * width, self.source.real)
        return self._states[key]

    def stage(self, arrays: "Arrays", addresses: Addresses, timeline: int) -> Stage:
        """One whose rows are those of this timeline."""
        if timeline == ROWS:
            return arrays.stage(addresses)
        return Stage(addresses, arrays.buffers, self.steps[timeline].slices, self.steps[timeline].cursor)

    def reserve(self, numbers: int) -> int:
        """The place of that many numbers in the buffers."""
        self.size += numbers
        return self.size - numbers

    def addresses(self, source: Tensor, target: Tensor, node: Node | None = None) -> Addresses:
        return self.net.layout.addresses(self.tensors, source, target, node)


class Arrays(NamedTuple):
    """The arrays on the card that a step's launches are given."""

    buffers: Array
    gradient: Array
    cursor: Array
    slices: Buffer
    coefficients: Buffer
    partial: Buffer  # for the sums of a product's parts
    job: Job | None = None

    def stage(self, addresses: Addresses) -> Stage:
        return Stage(addresses, self.buffers, self.slices.array, self.cursor)

    def parameters(self, net: Net, applies: bool = False) -> Parameters:
        stride = net.layout.state_stride
        return Parameters(net.optimizer_state, stride, self.gradient, self.coefficients.array, int(applies))


class Lowering[LayerType: Layer](ABC):
    """One node in one workspace. `graph.step` decides which of its three passes a step has."""

    def __init__(self, workspace: Workspace, node: Node) -> None:
        self.workspace = workspace
        self.node = node
        self.layer = cast(LayerType, node.layer)
        self.net = workspace.net
        self.real: type[np.floating[Any]] = workspace.source.real
        self.addresses = workspace.addresses(node.input, node.output, node)
        self.rows = workspace.rows_in(node.input.timeline)

    @abstractmethod
    def forward(self, arrays: Arrays) -> list[Launch]:
        """Write the output's values, and fill its deltas with slopes."""

    def backward(self, arrays: Arrays) -> list[Launch]:
        """Multiply the input's deltas by the gradient of the loss in the input."""
        raise NotImplementedError(f"{self.layer!r} has no backward pass on the GPU")

    def gradient(self, arrays: Arrays) -> list[Launch]:
        """Sum the parameters' gradient over the rows."""
        raise NotImplementedError(f"{self.layer!r} has no gradient on the GPU")

    def stage(self, arrays: Arrays) -> Stage:
        return self.workspace.stage(arrays, self.addresses, self.node.input.timeline)

    def over_values(self, kernel: Kernel, width: int, *arguments: Any) -> list[Launch]:
        """Launch a kernel whose threads stride over this many values of each row."""
        return [Launch(kernel, blocks_for(self.net.card, self.rows * width), arguments)]


LOWERINGS = LoweringTable[Callable[[Workspace, Node], Lowering[Any]]]("the GPU")
