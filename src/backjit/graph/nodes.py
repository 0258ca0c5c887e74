"""A network's graph: nodes with explicit inputs and outputs, in an order in which they can run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.graph.timelines import ANY_LENGTH, ROWS, Timeline, windows_in
from backjit.layers.base import Layer, Parameter, Shape
from backjit.layers.steps import JoinSteps, SplitSteps


class Tensor(NamedTuple):
    """What flows between two nodes, for one row or for one step. Each has one reader."""

    buffer: int  # the input's is 0. A node that works in place, or only reshapes, passes its input's on.
    shape: Shape
    gain: float
    needs_gradient: bool  # whether a trained parameter lies upstream, or an input that is differentiated
    timeline: int = ROWS

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_steps(self) -> bool:
        return self.timeline != ROWS


class Node(NamedTuple):
    """One layer at one place in a graph."""

    number: int
    layer: Layer
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    parameters: tuple[Parameter, ...]
    is_frozen: bool = False  # whether training leaves its parameters, and any statistics, as they are

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_trained(self) -> bool:
        return not self.is_frozen and any(parameter.trained for parameter in self.parameters)

    @property
    def needs_whole_batch(self) -> bool:
        return self.layer.traits.needs_whole_batch and not self.is_frozen

    @property
    def multiplies(self) -> int:
        return self.layer.multiplies(self.input.shape)


class Graph(NamedTuple):
    input: Tensor
    nodes: tuple[Node, ...]
    layer_ends: tuple[int, ...]  # for each of the user's layers, the nodes up to and including its own
    buffer_sizes: tuple[int, ...]  # the numbers that one row, or one step, has in each buffer
    buffer_timelines: tuple[int, ...]
    timelines: tuple[Timeline, ...]
    step_numbers: int  # about how many training holds for each step
    state_blocker: str | None
    """The first layer that needs more of a sequence than one step and a state. Without one, sequences can be cut."""

    def nodes_up_to(self, layers: int) -> tuple[Node, ...]:
        """Those of the user's first so many layers."""
        return self.nodes[: self.layer_ends[layers - 1]]

    def whole_shape(self, tensor: Tensor) -> Shape:
        """With its steps, if it has any."""
        return (self.timelines[tensor.timeline].length, *tensor.shape) if tensor.has_steps else tensor.shape

    def most_rows(self, timeline: int, rows: int, steps: int) -> int:
        """In a buffer of this timeline, for a slice of so many of the data's rows and steps."""
        if timeline == ROWS:
            return rows
        own = self.timelines[timeline]
        if own.parent != ROWS:
            return min(above := self.most_rows(own.parent, rows, steps), above // own.stride + rows)
        return rows * own.length if own.is_fixed else steps

    def lengths_in(self, timeline: int, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those that sequences of these lengths have in a timeline."""
        own = self.timelines[timeline]
        if own.parent == ROWS:
            return np.full_like(lengths, own.length) if own.is_fixed else lengths
        distinct, places = np.unique(self.lengths_in(own.parent, lengths), return_inverse=True)
        return np.array([windows_in(int(length), own.size, own.stride, own.same) for length in distinct])[places]


def build_graph(
    shape: Shape, layers: Sequence[Layer], in_steps: bool = False, frozen: int = 0, differentiates_input: bool = False
) -> Graph:
    """With `in_steps`, the input is a sequence, and its shape is (steps, channels). The first `frozen` do not learn."""
    builder = _GraphBuilder(shape, in_steps, differentiates_input)
    tensor = builder.input
    layer_ends = []
    for number, layer in enumerate(layers):
        builder.freezes = number < frozen
        tensor = builder.connect(f"layers[{number}]", layer, tensor)
        layer_ends.append(len(builder.nodes))
    stepwise = [node for node in builder.nodes if node.input.has_steps]
    return Graph(
        input=builder.input,
        nodes=tuple(builder.nodes),
        layer_ends=tuple(layer_ends),
        buffer_sizes=tuple(builder.buffer_sizes),
        buffer_timelines=tuple(builder.buffer_timelines),
        timelines=tuple(builder.timelines),
        step_numbers=sum(2 * node.input.size + node.layer.working_numbers(node.input.shape) for node in stepwise),
        state_blocker=builder.state_blocker,
    )


def describe_steps(length: int, channels: int) -> str:
    return f"{'steps' if length == ANY_LENGTH else f'{length:,} steps'} of {channels:,} channel{'s' * (channels > 1)}"


class _GraphBuilder:
    """The `layers.base.Builder`."""

    def __init__(self, shape: Shape, in_steps: bool, differentiates_input: bool) -> None:
        self.timelines = [Timeline(shape[0])] if in_steps else []
        self.input = Tensor(0, shape[1:] if in_steps else shape, 1.0, differentiates_input, 0 if in_steps else ROWS)
        self.nodes: list[Node] = []
        self.buffer_sizes = [self.input.size]
        self.buffer_timelines = [self.input.timeline]
        self.state_blocker: str | None = None
        self.freezes = False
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

    def has_steps(self, tensor: Tensor) -> bool:
        return tensor.has_steps

    def shape_of(self, tensor: Tensor) -> Shape:
        return tensor.shape

    def add(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        wants_steps = any(tensor.has_steps for tensor in inputs)
        return self._add_as_given(layer, *(self._as_taken_by(layer, tensor, wants_steps) for tensor in inputs))

    def _as_taken_by(self, layer: Layer, tensor: Tensor, others_have_steps: bool) -> Tensor:
        """The tensor, with its steps joined into a row or its row split into steps, if the layer needs that."""
        traits = layer.traits
        if traits.is_lookup and (self.nodes or tensor.buffer):
            raise self._misfit(tensor, "the tokens as X holds them: put it first")
        if traits.augments and any(node.parameters for node in self.nodes):
            raise self._misfit(tensor, "the images as X holds them: put it before every layer with weights")
        if tensor.has_steps and traits.steps == "joined":
            if (length := self.timelines[tensor.timeline].length) == ANY_LENGTH:
                raise self._misfit(
                    tensor, "sequences of one length: end them with GlobalAvgPool() or a recurrent layer"
                )
            return self._add_as_given(JoinSteps(length), tensor)[0]
        if tensor.has_steps:
            return tensor
        is_sequence = len(tensor.shape) == 2 or (
            len(tensor.shape) == 1 and not tensor.buffer and traits.steps == "along"
        )
        if is_sequence and (traits.steps in ("along", "each") or others_have_steps):
            return self._add_as_given(SplitSteps(), tensor)[0]
        if traits.steps == "along":
            advice = "pass sequences=True to the recurrent layer before it, or put Reshape((steps, channels)) there"
            raise self._misfit(tensor, f"(steps, channels): {advice}")
        return tensor

    def _add_as_given(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        try:
            shape = layer.output_shape(*(tensor.shape for tensor in inputs))
            timeline = self._timeline_after(layer, inputs)
        except ValueError as needs:
            raise self._misfit(inputs[0] if len(inputs) == 1 else None, str(needs)) from None
        traits = layer.traits
        if traits.starts_steps or (traits.steps == "along" and not traits.carries_state):
            self.state_blocker = self.state_blocker or repr(self._path[-1][1])
        parameters = layer.parameters(inputs[0].shape)
        if self.freezes:
            parameters = tuple(parameter._replace(penalised=False, is_averaged=False) for parameter in parameters)
        gain = layer.output_gain(*(tensor.gain for tensor in inputs))
        is_trained = not self.freezes and any(parameter.trained for parameter in parameters)
        needs_gradient = is_trained or any(tensor.needs_gradient for tensor in inputs)
        outputs = []
        for _ in range(layer.outputs):
            buffer = inputs[0].buffer
            if traits.storage == "buffer":
                buffer = len(self.buffer_sizes)
                self.buffer_sizes.append(math.prod(shape))
                self.buffer_timelines.append(timeline)
            outputs.append(Tensor(buffer, shape, gain, needs_gradient, timeline))
        self.nodes.append(node := Node(len(self.nodes), layer, inputs, tuple(outputs), parameters, self.freezes))
        return node.outputs

    def _timeline_after(self, layer: Layer, inputs: tuple[Tensor, ...]) -> int:
        before = inputs[0].timeline
        if any(tensor.timeline != before for tensor in inputs):
            raise ValueError("branches with the same steps: use sequences=True and padding='same', or a like shortcut")
        if layer.traits.ends_steps:
            return ROWS
        if layer.traits.starts_steps:
            timeline = Timeline(inputs[0].shape[0], is_fixed=1)
        elif (window := layer.step_window) and not window.keeps_length:
            length = self.timelines[before].length
            # Windows that give the same number of steps share a timeline, so that their branches can be added.
            counting = (1, window.stride, 1) if window.starts_at_every_stride else (window.span, window.stride, 0)
            timeline = Timeline(windows_in(length, *counting), before, *counting)
            if length != ANY_LENGTH and not timeline.length:
                raise ValueError(f"at least {window.span} steps")
        else:
            return before
        if timeline not in self.timelines:
            self.timelines.append(timeline)
        return self.timelines.index(timeline)

    def _misfit(self, tensor: Tensor | None, needs: str) -> ValueError:
        place = ".".join(name for name, _ in self._path)
        given = ""
        if tensor is not None and tensor.has_steps:
            given = f"is given {describe_steps(self.timelines[tensor.timeline].length, tensor.size)}, but "
        elif tensor is not None:
            given = f"is given shape {tensor.shape}, but "
        return ValueError(f"{place}, {self._path[-1][1]!r}, {given}needs {needs}")
