"""A model's arrays: the form in which users see them, and the groups in which devices store them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.graph.nodes import Node
from backjit.layers.base import Parameter

type Weights = list[tuple[NDArray[Any], ...]]
"""One tuple of arrays for each layer that has any."""

type Parameters = list[tuple[Parameter, ...]]
"""What each array of `Weights` is."""


class Group(NamedTuple):
    """Parameters of one node that a device stores as one matrix.

    A product's matrix goes with its biases. If it has none, their place holds zeros. Any other parameter is one row,
    and neighbours that are alike are stacked.
    """

    node: int
    parameters: tuple[Parameter, ...]
    places: tuple[int, ...]  # among the node's
    is_frozen: bool

    @property
    def key(self) -> tuple[int, str]:
        return self.node, self.parameters[0].name

    @property
    def trained(self) -> bool:
        return self.parameters[0].trained and not self.is_frozen

    @property
    def is_product(self) -> bool:
        return self.parameters[0].is_matrix

    @property
    def columns(self) -> int:
        shape = self.parameters[0].shape
        return shape[-1] if self.is_product else math.prod(shape)

    @property
    def rows(self) -> int:
        """A product has one for each input, and one for the biases."""
        return math.prod(self.parameters[0].shape[:-1]) + 1 if self.is_product else len(self.parameters)


def groups_of(nodes: Iterable[Node]) -> list[Group]:
    """In the order of `Weights`."""
    groups = []
    for node in nodes:
        parameters = node.parameters
        runs: dict[str, list[int]] = {}  # by the name of the first
        run: list[int] = []
        for place, parameter in enumerate(parameters):
            if parameter.bias_of is not None:
                run = runs[parameter.bias_of]
            elif not (run and _stack(parameters[run[0]], parameter)):
                run = runs[parameter.name] = []
            run.append(place)
        for run in runs.values():
            groups.append(Group(node.number, tuple(parameters[place] for place in run), tuple(run), node.is_frozen))
    return groups


def _stack(earlier: Parameter, later: Parameter) -> bool:
    return (earlier.shape, earlier.trained) == (later.shape, later.trained) and len(later.shape) == 1


def split_into_groups(weights: Iterable[Sequence[NDArray[Any]]], groups: list[Group]) -> Iterator[list[NDArray[Any]]]:
    """Each group's arrays."""
    for arrays, (_, own) in zip(weights, groupby(groups, attrgetter("node")), strict=True):
        for group in own:
            yield [arrays[place] for place in group.places]


def join_groups(arrays: Iterable[Sequence[NDArray[Any]]], groups: list[Group]) -> Weights:
    """The inverse of `split_into_groups`. Arrays past a group's own are dropped."""
    by_node: dict[int, dict[int, NDArray[Any]]] = {}
    for group, own in zip(groups, arrays, strict=True):
        by_node.setdefault(group.node, {}).update(zip(group.places, own, strict=False))
    return [tuple(own[place] for place in range(len(own))) for own in by_node.values()]


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """These (start, stop) pairs, with those that touch made one."""
    joined: list[tuple[int, int]] = []
    for start, stop in spans:
        if joined and joined[-1][1] == start:
            joined[-1] = joined[-1][0], stop
        else:
            joined.append((start, stop))
    return joined


def flatten(weights: Weights) -> NDArray[np.float64]:
    return np.concatenate([array.ravel() for arrays in weights for array in arrays], dtype=np.float64)


def unflatten(numbers: NDArray[Any], parameters: Parameters) -> Weights:
    sizes = [math.prod(parameter.shape) for layer in parameters for parameter in layer]
    pieces = iter(np.split(numbers, list(accumulate(sizes))))
    return [tuple(next(pieces).reshape(parameter.shape) for parameter in layer) for layer in parameters]
