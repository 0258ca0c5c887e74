"""What a layer's lowering is given, and the launches that it must return."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from backjit.cuda.card import Array, Launch
from backjit.cuda.feed import Buffer, blocks_for
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels.dense import Addresses
from backjit.cuda.kernels.indices import MOST_NUMBERS
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import Parameters, Stage
from backjit.cuda.programs import Net
from backjit.errors import DeviceError
from backjit.graph.lowering import LoweringTable
from backjit.graph.nodes import Node, Tensor
from backjit.graph.step import Step
from backjit.layers.base import Layer

LayerType = TypeVar("LayerType", bound=Layer)


class Workspace:
    """The memory that one step works in. Lowerings reserve what they need before it is allocated."""

    def __init__(self, net: Net, source: Source, step: Step, slice_rows: int) -> None:
        self.net = net
        self.source = source
        self.step = step
        self.slice_rows = slice_rows
        self.tensors, self.size = net.layout.buffers(slice_rows, sparse=source.columns is not None)
        largest = max(slice_rows * tensor.pitch for tensor in self.tensors)
        if max(largest, net.layout.largest_table) > MOST_NUMBERS:
            raise DeviceError(
                f"on a GPU, a layer may have at most {MOST_NUMBERS:,} weights, and as many outputs in a batch: "
                "use a smaller layer or batch_size"
            )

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


class Lowering(ABC, Generic[LayerType]):
    """One node in one workspace. `graph.step` decides which of its three passes a step has."""

    def __init__(self, workspace: Workspace, node: Node) -> None:
        self.workspace = workspace
        self.node = node
        self.layer = cast(LayerType, node.layer)
        self.net = workspace.net
        self.real: type[np.floating[Any]] = workspace.source.real
        self.addresses = workspace.addresses(node.input, node.output, node)
        self.rows = workspace.slice_rows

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
        return arrays.stage(self.addresses)

    def over_values(self, kernel: Kernel, width: int, *arguments: Any) -> list[Launch]:
        """Launch a kernel whose threads stride over this many values of each row."""
        return [Launch(kernel, blocks_for(self.net.card, self.rows * width), arguments)]


LOWERINGS = LoweringTable[Callable[[Workspace, Node], Lowering[Any]]]("the GPU")
