"""A network as a whole: its layers and loss, and all that follows from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backjit.activations import identity
from backjit.graph.nodes import Graph, Node, build_graph
from backjit.graph.parameters import Parameters, Weights
from backjit.layers.base import Layer, Shape, check_layers
from backjit.losses import Loss, LossChoice, loss_of


@dataclass(frozen=True)
class Network:
    inputs: int
    layers: tuple[Layer, ...]
    loss: LossChoice
    input_shape: Shape = ()  # that of one row of X, if it has several axes

    @cached_property
    def graph(self) -> Graph:
        return build_graph(self.input_shape or (self.inputs,), self.layers)

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """The input's shape, then that of each layer's output."""
        graph = self.graph
        return graph.input.shape, *(graph.nodes[end - 1].output.shape for end in graph.layer_ends)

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

    @cached_property
    def needs_whole_batch(self) -> bool:
        return any(node.layer.traits.needs_whole_batch for node in self.graph.nodes)

    @property
    def is_random(self) -> bool:
        return any(node.layer.traits.is_random for node in self.graph.nodes)

    @property
    def takes_sparse_rows(self) -> bool:
        return self.graph.nodes[0].layer.traits.is_dense

    @property
    def objective(self) -> Loss:
        return loss_of(self.loss)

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


def make_network(inputs: int, layers: Sequence[Layer], loss: LossChoice, input_shape: Shape = ()) -> Network:
    """From the user's layers, if they make a network on these inputs and under this loss."""
    network = Network(inputs, check_layers("layers", layers), loss, input_shape)
    if not any(parameter.is_bias for parameters in network.parameters for parameter in parameters):
        raise ValueError("layers has no Dense layer and no convolution, but a network needs at least one")
    shape = network.shapes[-1]
    if len(shape) > 1:
        raise ValueError(f"layers ends in shape {shape}, but a loss needs a row of scores: add Flatten() and Dense")
    last = next(node.layer for node in reversed(network.graph.nodes) if node.layer.traits.storage != "view")
    activates = last.nonlinearity is not None and last.nonlinearity.formula is not identity
    if last.traits.is_random or (activates and network.objective.link in ("softmax", "sigmoid", "exp")):
        raise ValueError(f"layers ends in {last!r}, but loss={loss!r} takes raw scores: end in Dense({shape[0]})")
    return network
