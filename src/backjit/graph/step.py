"""The order of one step, and what is fused in it. Both devices follow this, so neither works it out itself."""

from enum import IntEnum
from typing import NamedTuple

from backjit.graph.descent import Descent
from backjit.graph.nodes import Graph, Node


class Mode(IntEnum):
    PREDICT = 0  # running statistics, and no dropout
    GRADIENTS = 1  # the batch's statistics, and nothing random or remembered
    TRAIN = 2


class Step(NamedTuple):
    """The passes run in the order of these fields, with the loss after `forward`."""

    mode: Mode
    forward: tuple[Node, ...]
    backward: tuple[Node, ...] = ()
    """These turn the deltas of their outputs into those of their inputs."""
    gradients: tuple[Node, ...] = ()
    """These sum the gradient of their parameters."""
    fused: frozenset[int] = frozenset()
    """The numbers of those among them that apply the optimiser's rule at once, and so need not store their gradient."""
    adjusts_gradient: bool = False
    """Whether penalties are added to the stored gradient, or its norm is measured."""
    unfused: tuple[Node, ...] = ()
    """The optimiser's rule is applied to these from the stored gradient."""

    def mode_of(self, node: Node) -> Mode:
        """For a node that has statistics. A frozen one goes by its running ones, and leaves them alone."""
        return Mode.PREDICT if node.is_frozen else self.mode

    @property
    def stores_gradient(self) -> bool:
        return len(self.fused) < len(self.gradients)

    @property
    def is_plain(self) -> bool:
        """Whether it trains dense layers alone, all fused. Devices have special paths for small steps of this kind."""
        is_all_fused = 0 < len(self.fused) == len(self.forward) and not self.unfused
        return is_all_fused and not any(node.input.has_steps for node in self.forward)


def prediction_step(graph: Graph, layers: int) -> Step:
    """The forward pass through the user's first so many layers."""
    return Step(Mode.PREDICT, _active(graph.nodes_up_to(layers), Mode.PREDICT))


def gradient_step(graph: Graph, descent: Descent) -> Step:
    """It ends in the gradient, penalties included, and changes no parameter."""
    return _up_to_the_gradient(graph, Mode.GRADIENTS)._replace(adjusts_gradient=descent.needs_whole_gradient)


def jacobian_step(graph: Graph) -> Step:
    """It predicts, and goes back to the deltas of the input. The graph is that of `Network.for_jacobian`."""
    return _up_to_the_gradient(graph, Mode.PREDICT)._replace(gradients=())


def training_step(graph: Graph, descent: Descent) -> Step:
    step = _up_to_the_gradient(graph, Mode.TRAIN)
    if descent.needs_whole_gradient:
        return step._replace(adjusts_gradient=True, unfused=step.gradients)
    fused = frozenset(
        node.number for node in step.gradients if node.layer.traits.is_dense or node.layer.traits.is_lookup
    )
    return step._replace(fused=fused, unfused=tuple(node for node in step.gradients if node.number not in fused))


def split_training_step(graph: Graph, descent: Descent) -> tuple[Step, Step]:
    """A training step in two halves, so that ranks can sum their gradients in between."""
    first = _up_to_the_gradient(graph, Mode.TRAIN)
    return first, Step(Mode.TRAIN, (), adjusts_gradient=descent.needs_whole_gradient, unfused=first.gradients)


def _up_to_the_gradient(graph: Graph, mode: Mode) -> Step:
    """A node that works in place needs no backward pass: forward has multiplied its slopes into the deltas."""
    forward = _active(graph.nodes, mode)
    backward = tuple(
        node
        for node in reversed(forward)
        if node.layer.traits.storage == "buffer" and any(tensor.needs_gradient for tensor in node.inputs)
    )
    return Step(mode, forward, backward, gradients=tuple(node for node in graph.nodes if node.is_trained))


def _active(nodes: tuple[Node, ...], mode: Mode) -> tuple[Node, ...]:
    """Those that do any work in this mode."""
    return tuple(
        node
        for node in nodes
        if node.layer.traits.storage != "view" and (mode == Mode.TRAIN or not node.layer.traits.is_random)
    )
