"""What a layer's lowering is given, and what it must add to a plan."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar, cast

from backjit.cpu.calls import Call
from backjit.cpu.machine import lanes_of
from backjit.cpu.memory import address
from backjit.cpu.packing import PackedParameters
from backjit.cpu.planning import ABSENT, Planner, Source
from backjit.cpu.simd.vectors import Matrix
from backjit.graph.descent import Descent
from backjit.graph.lowering import LoweringTable
from backjit.graph.network import Network
from backjit.graph.nodes import Node
from backjit.graph.step import Step
from backjit.layers.base import Layer

LayerType = TypeVar("LayerType", bound=Layer)


class Buffers(NamedTuple):
    """A tensor's memory, with a row for each row of a slice."""

    values: Matrix
    deltas: Matrix  # forward leaves slopes here, and backward multiplies them into deltas


class Workspace(Planner):
    """The memory that a network's plans work in."""

    def __init__(
        self,
        network: Network,
        descent: Descent,
        parameters: PackedParameters,
        source: Source,
        slice_rows: int,
        wants_slopes: bool,
        precision: str | None,
    ) -> None:
        input_size, *sizes = network.graph.buffer_sizes
        input_size = 0 if source.sparse else input_size  # sparse rows are read where they lie
        super().__init__(parameters.dtype, source, slice_rows, (input_size, *sizes), parameters.optimizer_state)
        self.network = network
        self.descent = descent
        self.parameters = parameters
        self.wants_slopes = wants_slopes
        self.precision = precision
        self.lanes = lanes_of(self.dtype)
        slack = self.lanes if network.has_images else 0  # vectors reach past a pixel
        self.tensors = [Buffers(self.buffer(input_size + slack), ABSENT)]
        for size in sizes:
            values = self.buffer(size + slack)
            self.tensors.append(Buffers(values, self.buffer(size + slack) if wants_slopes else ABSENT))

    def mask(self, width: int) -> Matrix:
        """One row of ones, padded with zeros."""
        return self.constants([1] * width + [0] * self.lanes)._replace(pitch=0)


class StepPlan:
    """A step's calls, as they are added. Threads wait for each other between phases, and only there."""

    def __init__(self, step: Step, batch_size: int, gradient: int) -> None:
        self.step = step
        self.batch_size = batch_size
        self.gradient = gradient
        """The address of the stored gradient, or 0 if the step needs none."""
        self.phases: list[list[Call]] = [[]]
        self.gradient_calls: list[Call] = []
        """They share out weights, in one phase after the backward pass."""
        self.reduction_calls: list[Call] = []
        """They add up partial gradients, in the phase after that."""

    def by_rows(self, *calls: Call) -> None:
        """Each task takes its own rows through these calls, with no wait."""
        self.phases[-1] += calls

    def apart(self, *calls: Call) -> None:
        """These calls share out something other than rows, so all before them must be done, and all after must wait."""
        self.phases += [list(calls), []]


class Lowering(ABC, Generic[LayerType]):
    """One node in one workspace. `graph.step` decides which of its three passes a step has.

    `before` has the values and deltas of its input, and `after` those of its output. Rows are padded to whole vectors.
    The padding of values may hold anything, so mask a sum along a row. Backward must leave zeros in that of deltas.
    """

    def __init__(self, workspace: Workspace, node: Node) -> None:
        self.workspace = workspace
        self.node = node
        self.layer = cast(LayerType, node.layer)
        self.real = workspace.real
        self.before = workspace.tensors[node.input.buffer]
        self.after = workspace.tensors[node.output.buffer]

    @abstractmethod
    def forward(self, plan: StepPlan) -> None:
        """Write `after.values`, and if the workspace wants slopes, fill `after.deltas` with them."""

    def backward(self, plan: StepPlan) -> None:
        """Multiply `before.deltas` by the gradient of the loss in the input."""
        raise NotImplementedError(f"{self.layer!r} has no backward pass on the CPU")

    def gradient(self, plan: StepPlan) -> None:
        """Sum the parameters' gradient over the rows."""
        raise NotImplementedError(f"{self.layer!r} has no gradient on the CPU")

    def parameter(self, name: str) -> Matrix:
        """The group that starts with this parameter: a matrix with its biases, or like vectors as its rows."""
        parameters = self.workspace.parameters
        return parameters.matrix(self.node, name, address(parameters.optimizer_state))

    def gradient_of(self, name: str, plan: StepPlan) -> Matrix:
        return self.workspace.parameters.matrix(self.node, name, plan.gradient)


LOWERINGS = LoweringTable[Callable[[Workspace, Node], Lowering[Any]]]("the CPU")
