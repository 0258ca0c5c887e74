"""A network's programs on the card, and the one for small steps: the persistent kernel. `chains` has the others."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.card import Array, Card, Launch
from backjit.cuda.feed import Buffer
from backjit.cuda.kernels import persistent
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.layout import Layout
from backjit.cuda.running import Runs
from backjit.cuda.shapes import SHAPES
from backjit.descent import Descent
from backjit.layers import Dense
from backjit.network import Network


class Net(NamedTuple):
    """A network's weights on a card."""

    card: Card
    network: Network
    descent: Descent
    layout: Layout
    planes: Array
    precision: str | None


class Program:
    """`prepare` takes a window's job and tables. `run` then only launches: no allocation, no copy and no wait."""

    slice_rows: int

    def __init__(self, net: Net) -> None:
        self._net = net
        self._card = net.card
        dtype = net.planes.dtype
        self._slices = Buffer(net.card, np.int64)
        self._coefficients = Buffer(net.card, dtype)
        self.results = Buffer(net.card, dtype)
        """Each place's loss, or a slice's answers."""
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
        return start, stop

    def run(self, first: int, stop: int) -> None:
        raise NotImplementedError

    def _bind(self, job: Job, places: int, steps: int) -> None:
        raise NotImplementedError


class Persistent(Program):
    """`net.planes` may hold several nets. The job's order and the coefficients then have a part for each."""

    strides = (0, 0, 0, 0)
    """As in `persistent.Nets`."""

    def __init__(self, net: Net, source: Source, labelled: bool, batch_size: int, resident: int) -> None:
        super().__init__(net)
        rule = net.descent.rule
        layers = cast(tuple[Dense, ...], net.network.layers)
        self.slice_rows = batch_size
        self._nets = net.planes.size // (rule.states * net.layout.plane)
        places, end = net.layout.layers(batch_size, resident * net.layout.plane)
        formulas = [layer.nonlinearity.formula for layer in layers]
        distinct = tuple(sorted(set(formulas), key=lambda formula: getattr(formula, "__name__", repr(formula))))
        self._tables = tuple(
            net.card.upload(np.array(table, np.int64)) for table in (places, [*map(distinct.index, formulas)])
        )
        self._kernel = persistent.train(
            source, distinct, net.network.objective, labelled, rule, resident, SHAPES.persistent_block
        )
        self._shared_bytes = end * net.planes.dtype.itemsize

    @staticmethod
    def planes_that_fit(net: Net, source: Source, batch_size: int) -> int | None:
        """How many planes share a block's memory with the buffers. None if the step is not for one block."""
        plain = all(isinstance(layer, Dense) for layer in net.network.layers) and not net.descent.needs_whole_gradient
        room = net.card.shared_bytes // net.planes.dtype.itemsize - net.layout.layers(batch_size)[1]
        if not plain or source.columns or room < 0 or 3 * batch_size * net.layout.plane > SHAPES.persistent_multiplies:
            return None
        return next(count for count in (net.descent.rule.states, 1, 0) if count * net.layout.plane <= room)

    def run(self, first: int, stop: int) -> None:
        self._card.launch(Launch(self._kernel, self._nets, (*self._arguments, first, stop), self._shared_bytes))

    def _bind(self, job: Job, places: int, steps: int) -> None:
        net = self._net
        layers, activations = self._tables
        losses = self.results.hold(self._nets * places)
        own = net.planes, net.layout.plane, self._coefficients.array, steps // self._nets, losses, places
        self._arguments = job, persistent.Nets(layers, activations, self._slices.array, *own, self.strides)
