"""What the CPU's engines share: jobs on the caller's data, and predicting with a pool of programs."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Inputs, Job
from backjit.cpu.kernels.scans import size_finder
from backjit.cpu.machine import MOST_THREADS, SLICE_BYTES, TASK_ROWS, TILE_ROWS
from backjit.cpu.memory import address
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan, Program
from backjit.data.dataset import Dataset
from backjit.data.gpu_arrays import GpuRows
from backjit.data.sequences import Sequences
from backjit.data.sparse import Rows, SparseRows
from backjit.graph.engines import Output, Setup, WaitingPrediction


def as_inputs(X: Rows) -> Inputs:
    if isinstance(X, SparseRows):
        return Inputs(address(X.values), columns=address(X.columns), row_starts=address(X.row_starts))
    if isinstance(X, Sequences):
        return Inputs(address(X.steps), *X.steps.strides, row_starts=address(X.firsts))  # type: ignore[misc]
    assert isinstance(X, np.ndarray)
    return Inputs(address(X), X.strides[0], X.strides[1])


def job_on(
    data: Dataset, rows: int, batch_size: int, totals: NDArray[np.float64], order: NDArray[np.int64] | None
) -> Job:
    arrays = totals, order, None, data.targets, data.row_weights
    return Job(rows, batch_size, as_inputs(data.inputs), *map(address, arrays))


class CpuEngine(ABC):
    """Arrays reach an engine checked: of the right widths and dtypes, with labels and row numbers in range."""

    def __init__(self, setup: Setup, widths: tuple[int, ...], buffer_sizes: tuple[int, ...]) -> None:
        """`widths` are those of the input and of each layer's output."""
        self.setup = setup
        self._buffer_sizes = buffer_sizes
        self._widths = widths
        self._idle: defaultdict[tuple[Any, ...], list[Program]] = defaultdict(list)
        self._learning: dict[tuple[Any, ...], Any] = {}

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        count = len(X if rows is None else rows)
        results = self._results(count, output, layers)
        # Each caller takes a program of its own, so that threads never share buffers.
        source = self._source(X)
        size = 1 << min(count - 1, 4095).bit_length()
        idle = self._idle[output, layers, source.dtype, source.sparse, size]
        try:
            program = idle.pop()
        except IndexError:
            plan = self._predicting(source, min(size, self._most_rows(TASK_ROWS, source)), output, layers)
            program = Program(plan, self.setup.threads)
        program.run(Job(count, count, as_inputs(X), address(results), address(rows)))
        idle.append(program)
        return results

    def waiting_prediction(self, X: Rows, output: Output, layers: int) -> WaitingPrediction | None:
        program = Program(self._predicting(self._source(X), len(X), output, layers), threads=1)
        if len(X) > 1 and not program.is_short(len(X)):
            return None
        results = self._results(len(X), output, layers)
        return WaitingPrediction(program.pin(Job(len(X), len(X), as_inputs(X), address(results))), results, X)

    def free_buffers(self) -> None:
        self._learning.clear()

    @abstractmethod
    def _predicting(self, source: Source, slice_rows: int, output: Output, layers: int) -> Plan: ...

    def _results(self, count: int, output: Output, layers: int) -> NDArray[Any]:
        if output == "best":
            return np.empty(count, np.int64)
        width = self._widths[layers]
        return np.empty((count, max(width, 2) if output == "probabilities" else width), self.setup.dtype)

    def _source(self, X: Rows) -> Source:
        if isinstance(X, GpuRows):
            raise TypeError("X is on a GPU, but the model is on the CPU: pass device='cuda', or use model.to('cuda')")
        if isinstance(X, SparseRows):
            return Source(X.columns.dtype, None, sparse=True)
        return Source(X.dtype, self.setup.scaling)

    def _most_rows(self, at_least: int, source: Source) -> int:
        """The longest slice. However large the rows, it has a tile of them for each thread, or some would idle."""
        threads = min(self.setup.threads or MOST_THREADS, MOST_THREADS)
        sizes = self._buffer_sizes[1:] if source.sparse else self._buffer_sizes
        fitting = SLICE_BYTES // (2 * sum(sizes) * self.setup.dtype.itemsize)
        return max(TILE_ROWS * threads, min(fitting, max(at_least, TASK_ROWS * threads)))


def size_of(array: NDArray[Any]) -> float:
    """The largest size in a contiguous array of floats, or NaN if it has one."""
    return float(size_finder(array.dtype.type)(address(array), array.size))
