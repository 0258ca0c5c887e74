"""A network's graph: nodes with explicit inputs and outputs, in an order in which they can run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from backjit.layers.base import Layer, Parameter, Shape


class Tensor(NamedTuple):
    """What flows between two nodes, for one row. Each has one reader."""

    buffer: int  # the input's is 0. A node that works in place, or only reshapes, passes its input's on.
    shape: Shape
    gain: float
    needs_gradient: bool  # whether a trained parameter lies upstream

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Node(NamedTuple):
    """One layer at one place in a graph."""

    number: int
    layer: Layer
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    parameters: tuple[Parameter, ...]

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_trained(self) -> bool:
        return any(parameter.trained for parameter in self.parameters)

    @property
    def multiplies(self) -> int:
        return self.layer.multiplies(self.input.shape)


class Graph(NamedTuple):
    input: Tensor
    nodes: tuple[Node, ...]
    layer_ends: tuple[int, ...]  # for each of the user's layers, the nodes up to and including its own
    buffer_sizes: tuple[int, ...]  # the numbers that one row has in each buffer

    def nodes_up_to(self, layers: int) -> tuple[Node, ...]:
        """Those of the user's first so many layers."""
        return self.nodes[: self.layer_ends[layers - 1]]


def build_graph(shape: Shape, layers: Sequence[Layer]) -> Graph:
    builder = _GraphBuilder(shape)
    tensor = builder.input
    layer_ends = []
    for number, layer in enumerate(layers):
        tensor = builder.connect(f"layers[{number}]", layer, tensor)
        layer_ends.append(len(builder.nodes))
    return Graph(builder.input, tuple(builder.nodes), tuple(layer_ends), tuple(builder.buffer_sizes))


class _GraphBuilder:
    """The `layers.base.Builder`."""

    def __init__(self, shape: Shape) -> None:
        self.input = Tensor(0, shape, gain=1.0, needs_gradient=False)
        self.nodes: list[Node] = []
        self.buffer_sizes = [self.input.size]
        self._path: list[tuple[str, Layer]] = []  # to the user's layer that is being added, for errors

    def connect(self, name: str, layer: Layer, tensor: Tensor) -> Tensor:
        self._path.append((name, layer))
        output = layer.connect(self, tensor)
        self._path.pop()
        return output

    def chain(self, name: str, layers: Sequence[Layer], tensor: Tensor) -> Tensor:
        for number, layer in enumerate(layers):
            tensor = self.connect(f"{name}[{number}]", layer, tensor)
        return tensor

    def add(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        try:
            shape = layer.output_shape(*(tensor.shape for tensor in inputs))
        except ValueError as needs:
            place = ".".join(name for name, _ in self._path)
            given = f"is given shape {inputs[0].shape}, but " if len(inputs) == 1 else ""
            raise ValueError(f"{place}, {self._path[-1][1]!r}, {given}needs {needs}") from None
        parameters = layer.parameters(inputs[0].shape)
        gain = layer.output_gain(*(tensor.gain for tensor in inputs))
        is_trained = any(parameter.trained for parameter in parameters)
        needs_gradient = is_trained or any(tensor.needs_gradient for tensor in inputs)
        outputs = []
        for _ in range(layer.outputs):
            buffer = inputs[0].buffer
            if layer.traits.storage == "buffer":
                buffer = len(self.buffer_sizes)
                self.buffer_sizes.append(math.prod(shape))
            outputs.append(Tensor(buffer, shape, gain, needs_gradient))
        self.nodes.append(node := Node(len(self.nodes), layer, inputs, tuple(outputs), parameters))
        return node.outputs
