"""A network's programs on the card, and the one for small steps: the persistent kernel. `chains` has the others."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from backjit.activations import Nonlinearity
from backjit.cuda.buffers import Buffer, Table
from backjit.cuda.card import Array, Card, Launch
from backjit.cuda.kernels import persistent
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.layout import Layout
from backjit.cuda.running import Runs
from backjit.cuda.tuning import TUNING
from backjit.graph.descent import Descent
from backjit.graph.engines import NETWORK_TOTALS
from backjit.graph.network import Network
from backjit.graph.step import training_step


class Net(NamedTuple):
    """A network's weights on a card."""

    card: Card
    network: Network
    descent: Descent
    layout: Layout
    optimizer_state: Array
    precision: str | None


class Program:
    """`prepare` takes a chunk's job and tables. `run` then only launches: no allocation, no copy and no wait."""

    slice_rows: int

    def __init__(self, net: Net) -> None:
        self._net = net
        self._card = net.card
        dtype = net.optimizer_state.dtype
        self._slices = Table(net.card, np.int64)
        self._coefficients = Buffer(net.card, dtype)
        self.results = Buffer(net.card, dtype)
        """Each place's part in the totals, or a slice's predictions."""
        self._runs = Runs(first=16)

    def prepare(self, job: Job, places: int, slices: NDArray[np.int64], coefficients: NDArray[Any] | None) -> None:
        self._slices.fill(slices)
        if coefficients is not None:
            self._coefficients.fill(coefficients)
        self._bind(job, places, 0 if coefficients is None else len(coefficients))

    def runs_over(self, slices: int) -> Iterator[tuple[int, int]]:
        return self._runs.over(slices)

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Where the results of a run over these places lie."""
        return start * NETWORK_TOTALS, stop * NETWORK_TOTALS

    def run(self, first: int, stop: int) -> None:
        raise NotImplementedError

    def _bind(self, job: Job, places: int, steps: int) -> None:
        raise NotImplementedError


class Persistent(Program):
    """`net.optimizer_state` may hold several nets. The job's order and the coefficients then have a part for each."""

    strides = (0, 0, 0, 0)
    """As in `persistent.Nets`."""

    def __init__(self, net: Net, source: Source, labelled: bool, batch_size: int, resident: int) -> None:
        super().__init__(net)
        rule = net.descent.rule
        nodes = net.network.nodes_with_parameters
        self.slice_rows = batch_size
        self._nets = net.optimizer_state.size // (rule.states * net.layout.state_stride)
        buffers, end = net.layout.buffers(batch_size, resident * net.layout.state_stride)
        places = [net.layout.addresses(buffers, node.input, node.output, node) for node in nodes]
        formulas = [cast(Nonlinearity, node.layer.nonlinearity).formula for node in nodes]
        distinct = tuple(sorted(set(formulas), key=lambda formula: getattr(formula, "__name__", repr(formula))))
        self._tables = tuple(
            net.card.upload(np.array(table, np.int64)) for table in (places, [*map(distinct.index, formulas)])
        )
        loss, number = net.network.objective.apart_from_number()
        self._loss_number = source.real(number)
        self._kernel = persistent.train(
            source, distinct, loss, labelled, rule, resident, TUNING.warp, TUNING.persistent_block
        )
        self._shared_bytes = end * net.optimizer_state.dtype.itemsize

    @staticmethod
    def states_that_fit(net: Net, source: Source, batch_size: int) -> int | None:
        """How many arrays of the optimiser's state fit in shared memory. None if the step is not for one block."""
        stride = net.layout.state_stride
        if not training_step(net.network.graph, net.descent).is_plain or source.columns:
            return None
        room = net.card.shared_bytes // net.optimizer_state.dtype.itemsize - net.layout.buffers(batch_size)[1]
        if room < stride or 3 * batch_size * stride > TUNING.persistent_multiplies:
            return None
        return net.descent.rule.states if net.descent.rule.states * stride <= room else 1

    def run(self, first: int, stop: int) -> None:
        self._card.launch(Launch(self._kernel, self._nets, (*self._arguments, first, stop), self._shared_bytes))

    def _bind(self, job: Job, places: int, steps: int) -> None:
        net = self._net
        layers, activations = self._tables
        marks = self.results.hold(self._nets * places * NETWORK_TOTALS)
        own = (
            net.optimizer_state,
            net.layout.state_stride,
            self._coefficients.array,
            steps // self._nets,
            self._loss_number,
            marks,
            places,
        )
        self._arguments = job, persistent.Nets(layers, activations, self._slices.array, *own, self.strides)
