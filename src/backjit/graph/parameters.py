"""A model's arrays: the form in which users see them, and the groups in which devices store them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backjit.graph.nodes import Node
from backjit.layers.base import Parameter

Weights: TypeAlias = list[tuple[NDArray[Any], ...]]
"""One tuple of arrays for each layer that has any."""

Parameters: TypeAlias = list[tuple[Parameter, ...]]
"""What each array of `Weights` is."""


class Group(NamedTuple):
    """Parameters of one node that a device stores as one matrix.

    A product's matrix goes with its biases. Any other parameter is one row, and neighbours that are alike are stacked.
    """

    node: int
    parameters: tuple[Parameter, ...]

    @property
    def key(self) -> tuple[int, str]:
        return self.node, self.parameters[0].name

    @property
    def trained(self) -> bool:
        return self.parameters[0].trained

    @property
    def is_product(self) -> bool:
        return self.parameters[-1].is_bias

    @property
    def columns(self) -> int:
        return math.prod(self.parameters[-1].shape)

    @property
    def rows(self) -> int:
        """A product has one for each input, and one for the biases."""
        return sum(math.prod(parameter.shape) for parameter in self.parameters) // self.columns


def groups_of(nodes: Iterable[Node]) -> list[Group]:
    """In the order of `Weights`."""
    groups = []
    for node in nodes:
        runs: list[list[Parameter]] = []
        for parameter in node.parameters:
            if runs and (parameter.is_bias or _stack(runs[-1][-1], parameter)):
                runs[-1].append(parameter)
            else:
                runs.append([parameter])
        groups += [Group(node.number, tuple(run)) for run in runs]
    return groups


def _stack(earlier: Parameter, later: Parameter) -> bool:
    alike = (earlier.shape, earlier.trained) == (later.shape, later.trained)
    return alike and len(later.shape) == 1 and not earlier.is_bias


def split_into_groups(weights: Iterable[Sequence[NDArray[Any]]], groups: list[Group]) -> Iterator[list[NDArray[Any]]]:
    """Each group's arrays."""
    arrays = (array for layer in weights for array in layer)
    for group in groups:
        yield [next(arrays) for _ in group.parameters]


def join_groups(arrays: Iterable[Sequence[NDArray[Any]]], groups: list[Group]) -> Weights:
    """The inverse of `split_into_groups`."""
    by_node: dict[int, tuple[NDArray[Any], ...]] = {}
    for group, own in zip(groups, arrays, strict=True):
        by_node[group.node] = (*by_node.get(group.node, ()), *own)
    return list(by_node.values())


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
