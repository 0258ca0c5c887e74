"""A perceptron's memory, laid out as `kernels.neurons` describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.neurons import Neurons
from backjit.cpu.machine import CACHE_LINE, DOTS_AT_ONCE, lanes_of
from backjit.cpu.memory import address, allocate, pitch_for
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded, parts
from backjit.graph.perceptron_rules import Perceptron
from backjit.utils.limits import require_memory


class State:
    def __init__(self, perceptron: Perceptron, dtype: np.dtype[Any]) -> None:
        self.perceptron = perceptron
        self.dtype = dtype
        inputs = perceptron.inputs
        neurons = perceptron.neurons
        lanes = lanes_of(dtype)
        if perceptron.sparse:
            self.group_size = min(CACHE_LINE // dtype.itemsize, 1 << (neurons - 1).bit_length())
            self.bias = inputs  # vectors read past the bias
            self.group_shape = (inputs + 1 + lanes, self.group_size)
        else:
            self.group_size = parts(neurons, parts(neurons, DOTS_AT_ONCE))
            self.bias = padded(inputs, lanes)
            self.group_shape = self.group_size, pitch_for(self.bias + 1, dtype)
        self.groups = parts(neurons, self.group_size)
        states = perceptron.tables
        size = (states + 1) * self.groups * self.group_shape[0] * self.group_shape[1] * dtype.itemsize
        require_memory(size, f"{neurons:,} neurons of {inputs:,} inputs")
        self.tables = allocate((states, self.groups, *self.group_shape), dtype)
        self.shrunk_to = allocate((self.groups, inputs if perceptron.sparse and perceptron.shrinks else 0), np.int64)
        self.table_bytes = self.tables.data.cast("B")  # a memoryview is copied in less time than NumPy takes to start
        self._seen = allocate((1,), np.int64)
        self.seen = self._seen.data
        self.settings = np.array(perceptron.settings, np.float64)
        self._table = allocate(((inputs + 1) * neurons + lanes,), dtype)
        self.table = self._table[:-lanes].reshape(inputs + 1, neurons)

    def neurons(self) -> Neurons:
        perceptron = self.perceptron
        (rows, pitch) = self.group_shape
        return Neurons(
            weights=Matrix(address(self.tables[0]), pitch),
            sums=Matrix(address(self.tables[-1]), pitch),
            shrunk_to=address(self.shrunk_to),
            seen=address(self._seen),
            settings=address(self.settings),
            number=perceptron.neurons,
            inputs=perceptron.inputs,
            bias=self.bias,
            group_size=self.group_size,
            group_rows=rows,
        )

    def pack(self, index: int, table: NDArray[Any]) -> None:
        """`table` is (inputs + 1, neurons), with the biases last."""
        for group, first in zip(self._by_input(index), range(0, table.shape[1], self.group_size), strict=True):
            part = table[:, first : first + self.group_size]
            group[: len(table) - 1, : part.shape[1]] = part[:-1]
            group[self.bias, : part.shape[1]] = part[-1]

    def unpack(self, index: int) -> NDArray[Any]:
        whole = np.concatenate(self._by_input(index), axis=1)[:, : self.perceptron.neurons]
        return np.concatenate([whole[: self.perceptron.inputs], whole[self.bias : self.bias + 1]])

    def _by_input(self, index: int) -> NDArray[Any]:
        groups: NDArray[Any] = self.tables[index]
        return groups if self.perceptron.sparse else groups.transpose(0, 2, 1)
