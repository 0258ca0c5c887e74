"""A network as a whole: its layers and loss, and all that follows from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from backjit.activations import identity
from backjit.data.sequences import SequenceForm
from backjit.graph.nodes import Graph, Node, Tensor, build_graph
from backjit.graph.parameters import Parameters, Weights
from backjit.graph.timelines import ANY_LENGTH
from backjit.layers.base import NEWER_THAN_CHECKPOINTS, Layer, Shape, check_layers
from backjit.losses import PICKED_SCORE, Loss, LossChoice, loss_of
from backjit.utils.arguments import whole_number


@dataclass(frozen=True)
class Network:
    inputs: int
    layers: tuple[Layer, ...]
    loss: LossChoice
    input_shape: Shape = ()  # that of one row of X, if it has several axes
    frozen: int = field(default=0, kw_only=True, metadata=NEWER_THAN_CHECKPOINTS)  # leading layers that do not learn
    differentiates_input: bool = field(default=False, kw_only=True, metadata=NEWER_THAN_CHECKPOINTS)

    @cached_property
    def graph(self) -> Graph:
        return build_graph(
            self.input_shape or (self.inputs,), self.layers, False, self.frozen, self.differentiates_input
        )

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """The input, then each layer's output."""
        graph = self.graph
        return graph.input, *(graph.nodes[end - 1].output for end in graph.layer_ends)

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """The input's shape, then that of each layer's output."""
        graph = self.graph
        return tuple(map(graph.whole_shape, self.tensors))

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.shapes))

    @cached_property
    def nodes_with_parameters(self) -> tuple[Node, ...]:
        """There is one for each entry of `Weights`."""
        return tuple(node for node in self.graph.nodes if node.parameters)

    @cached_property
    def parameters(self) -> Parameters:
        return [node.parameters for node in self.nodes_with_parameters]

    @cached_property
    def has_images(self) -> bool:
        working = [node for node in self.graph.nodes if node.layer.traits.storage == "buffer"]
        return any(len(node.input.shape) > 1 or len(node.output.shape) > 1 for node in working)

    @cached_property
    def image_shape(self) -> Shape:
        """The input as an image that ends in its channels, or () if the first layers see a plain row."""
        views = (node.layer.image_shape(node.input.shape) for node in self.graph.nodes)
        return next((view for view in views if view is not None), ())

    @property
    def row_shapes(self) -> tuple[Shape, ...]:
        """Those that a row may come in, besides flat. Scaling goes by the channels of the first."""
        return ((),) if self.sequence_form else (self.image_shape, self.input_shape)

    @cached_property
    def needs_whole_batch(self) -> bool:
        return any(node.needs_whole_batch for node in self.graph.nodes)

    @property
    def is_random(self) -> bool:
        return any(node.layer.traits.is_random for node in self.graph.nodes)

    @property
    def takes_sparse_rows(self) -> bool:
        first = self.graph.nodes[0]
        return first.layer.traits.is_dense and not first.input.has_steps

    @property
    def sequence_form(self) -> SequenceForm | None:
        return None

    @property
    def objective(self) -> Loss:
        return PICKED_SCORE if self.differentiates_input else loss_of(self.loss)

    @cached_property
    def for_jacobian(self) -> Self:
        """A twin with the same parameters. Its input has deltas, and its loss is the score that a label picks."""
        return replace(self, differentiates_input=True)

    def penalty_mask(self) -> Weights:
        """1 for each weight that penalties apply to, and 0 for the others."""
        return [
            tuple(np.broadcast_to(np.float32(parameter.penalised), parameter.shape) for parameter in parameters)
            for parameters in self.parameters
        ]

    def random_weights(self, seed: int) -> Iterator[tuple[NDArray[np.float32], ...]]:
        """A layer at a time, so that they are never all in memory twice."""
        generator = np.random.default_rng(seed)
        for node in self.nodes_with_parameters:
            yield tuple(parameter.start(parameter.shape, generator, node.input.gain) for parameter in node.parameters)


@dataclass(frozen=True)
class SequenceNetwork(Network):
    """One that reads its input step by step. `inputs` are the channels, and `input_shape` is (steps, channels)."""

    truncate: int | None = None

    @cached_property
    def graph(self) -> Graph:
        return build_graph(self.input_shape, self.layers, True, self.frozen, self.differentiates_input)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(tensor.size for tensor in self.tensors)

    @cached_property
    def for_jacobian(self) -> Self:
        return replace(self, differentiates_input=True, truncate=None)

    def output_lengths(self, lengths: NDArray[np.int64], layers: int) -> NDArray[np.int64] | None:
        """The steps that the first so many layers give for sequences of these lengths. None if they give one row."""
        tensor = self.tensors[layers]
        return self.graph.lengths_in(tensor.timeline, lengths) if tensor.has_steps else None

    @cached_property
    def sequence_form(self) -> SequenceForm:
        graph = self.graph
        first = graph.nodes[0]
        return SequenceForm(
            channels=self.inputs,
            tokens=first.parameters[0].shape[0] if first.layer.traits.is_lookup else 0,
            length=self.input_shape[0] if any(node.layer.traits.fixes_length for node in graph.nodes) else 0,
            output_lengths=self.output_lengths,
        )


def make_network(
    inputs: int,
    layers: Sequence[Layer],
    loss: LossChoice,
    input_shape: Shape = (),
    truncate: int | None = None,
) -> Network:
    """From the user's layers, if they make a network on these inputs and under this loss.

    Sequences of unequal lengths have an `input_shape` that starts with `ANY_LENGTH`.
    """
    network = Network(inputs, check_layers("layers", layers), loss, input_shape)
    if input_shape[:1] == (ANY_LENGTH,) or _reads_steps(network):
        length, channels = (*(input_shape or (inputs,)), 1)[:2]
        network = SequenceNetwork(channels, network.layers, loss, (length, channels), truncate)
    if input_shape == (ANY_LENGTH,) and all(node.layer.traits.steps != "along" for node in network.graph.nodes):
        raise ValueError("X must have rows of one length, unless they are sequences for a recurrent layer")
    return check_network(network, truncate)


def _reads_steps(network: Network) -> bool:
    """Whether it works on the steps of X itself, and not of some other shape that it gives X first."""
    if len(network.input_shape) > 2 or not network.layers:
        return False
    for node in network.graph.nodes:
        if node.layer.traits.starts_steps:
            return True
        if node.layer.traits.storage == "view" or (node.layer.traits.is_dense and not node.input.has_steps):
            return False
    last = network.shapes[-1]
    return len(last) == 2 and len(network.input_shape) == 2 and all(len(shape) == 2 for shape in network.shapes)


def check_network(network: Network, truncate: int | None) -> Network:
    loss = network.loss
    if not any(parameter.is_matrix for parameters in network.parameters for parameter in parameters):
        raise ValueError("layers has no Dense layer and no convolution, but a network needs at least one")
    if not any(node.is_trained for node in network.graph.nodes):
        raise ValueError(f"frozen={network.frozen} leaves none of the {len(network.layers)} layers to learn")
    if truncate is not None:
        whole_number("truncate", truncate, at_least=1)
        if network.sequence_form is None:
            raise ValueError(
                "truncate is for recurrent layers on X of (rows, steps, channels), or on a list of sequences"
            )
        if blocker := network.graph.state_blocker or (network.needs_whole_batch and "BatchNorm()"):
            raise ValueError(f"truncate cuts sequences into pieces, but {blocker} needs them whole")
    shape = network.tensors[-1].shape if network.sequence_form else network.shapes[-1]
    if len(shape) > 1:
        raise ValueError(f"layers ends in shape {shape}, but a loss needs a row of scores: add Flatten() and Dense")
    last = next(node.layer for node in reversed(network.graph.nodes) if node.layer.traits.storage != "view")
    if last.traits.is_random or (activates(last) and network.objective.link in ("softmax", "sigmoid", "exp")):
        raise ValueError(f"layers ends in {last!r}, but loss={loss!r} takes raw scores: end in Dense({shape[0]})")
    return network


def activates(layer: Layer) -> bool:
    return layer.nonlinearity is not None and layer.nonlinearity.formula is not identity
