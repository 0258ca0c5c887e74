"""A network's plans on the card: the persistent kernel for small steps, and graphs of tiled kernels for all else."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.card import Array, Card, Launch
from backjit.cuda.feed import Buffer, blocks_for
from backjit.cuda.kernels import persistent, tiled
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, Layer
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.layout import Layout
from backjit.cuda.running import Runs
from backjit.cuda.shapes import SHAPES
from backjit.losses import LOSSES
from backjit.network import Network
from backjit.optimizers import Rule


class Net(NamedTuple):
    """A network's weights on a card."""

    card: Card
    network: Network
    layout: Layout
    planes: Array
    precision: str | None


class Program:
    """`prepare` takes a window's job and tables. `run` then only launches: no allocation, no copy and no wait."""

    slice_rows: int

    def __init__(self, net: Net) -> None:
        self._net, self._card, dtype = net, net.card, net.planes.dtype
        self._slices, self._coefficients = Buffer(net.card, np.int64), Buffer(net.card, dtype)
        self.results = Buffer(net.card, dtype)
        """Each place's loss, or a slice's answers."""
        self.runs = Runs(first=16)

    def prepare(self, job: Job, places: int, slices: NDArray[np.int64], coefficients: NDArray[Any] | None) -> None:
        self._slices.fill(slices)
        if coefficients is not None:
            self._coefficients.fill(coefficients)
        self._bind(job, places, 0 if coefficients is None else len(coefficients))

    def run(self, first: int, stop: int) -> None:
        raise NotImplementedError

    def _bind(self, job: Job, places: int, steps: int) -> None:
        raise NotImplementedError


class Persistent(Program):
    """`net.planes` may hold several nets. The job's order and the coefficients then have a part for each."""

    def __init__(self, net: Net, source: Source, labelled: bool, rule: Rule, batch_size: int, resident: int) -> None:
        super().__init__(net)
        self.slice_rows, self._nets = batch_size, net.planes.size // (rule.states * net.layout.plane)
        layers, end = net.layout.layers(batch_size, resident * net.layout.plane)
        formulas = [layer.nonlinearity.formula for layer in net.network.layers]
        distinct = tuple(sorted(set(formulas), key=lambda formula: formula.__name__))
        self._tables = (
            net.card.upload(np.array(layers, np.int64)),
            net.card.upload(np.array([*map(distinct.index, formulas)], np.int64)),
        )
        self._kernel = persistent.train(
            source, distinct, LOSSES[net.network.loss], labelled, rule, resident, SHAPES.persistent_block
        )
        self._shared_bytes = end * net.planes.dtype.itemsize

    @staticmethod
    def planes_that_fit(net: Net, rule: Rule, batch_size: int) -> int | None:
        """How many planes share a block's memory with the buffers. None if the step is too large for one block."""
        room = net.card.shared_bytes // net.planes.dtype.itemsize - net.layout.layers(batch_size)[1]
        if room < 0 or 3 * batch_size * net.layout.plane > SHAPES.persistent_multiplies:
            return None
        return next(count for count in (rule.states, 1, 0) if count * net.layout.plane <= room)

    def run(self, first: int, stop: int) -> None:
        self._card.launch(Launch(self._kernel, self._nets, (*self._arguments, first, stop), self._shared_bytes))

    def _bind(self, job: Job, places: int, steps: int) -> None:
        net, losses = self._net, self.results.hold(self._nets * places)
        own = net.planes, net.layout.plane, self._coefficients.array, steps // self._nets, losses, places
        self._arguments = job, persistent.Nets(*self._tables, self._slices.array, *own)


class Tiled(Program):
    """A slice's launches. The first slice launches them one by one, which compiles them; a graph replays the rest."""

    def __init__(self, net: Net, source: Source, most_rows: int) -> None:
        super().__init__(net)
        fitting = SHAPES.slice_bytes // (net.layout.layers(1)[1] * net.planes.dtype.itemsize)
        self._source, self.slice_rows = source, max(1, min(most_rows, SHAPES.slice_rows, fitting))
        self._layers, size = net.layout.layers(self.slice_rows)
        self._buffers, self._cursor = net.card.empty(size, net.planes.dtype), net.card.empty(2, np.int64)
        self.gradient = net.card.empty(1, net.planes.dtype)
        self._launches: list[Launch] = []
        self._is_new = True
        self._replay: Callable[[], None] | None = None

    def run(self, first: int, stop: int) -> None:
        for _ in range(first, stop):
            if self._is_new:
                self._card.launch_all(self._launches)
                self._is_new = False
            else:
                self._replay = self._replay or self._card.record(self._launches)
                self._replay()

    def _bind(self, job: Job, places: int, steps: int) -> None:
        self._card.write(self._cursor, np.zeros(2, np.int64))
        launches = self._plan(job, places)
        if _identity(launches) != _identity(self._launches):
            self._launches, self._replay, self._is_new = launches, None, True

    def _plan(self, job: Job, places: int) -> list[Launch]:
        raise NotImplementedError

    def _stage(self, layer: Layer) -> tiled.Stage:
        return tiled.Stage(layer, self._buffers, self._slices.array, self._cursor)

    def _forward(self, job: Job, depth: int) -> list[Launch]:
        first, layers = self._layers[0], zip(self._layers[:depth], self._net.network.layers, strict=False)
        blocks = blocks_for(self._card, self.slice_rows * first.inputs)
        gather = Launch(tiled.gather(self._source, SHAPES.block), blocks, (self._stage(first), job))
        return [gather, *(self._product(FORWARD, layer, dense.nonlinearity.formula) for layer, dense in layers)]

    def _by_row(self, kernel: Any, layer: Layer, *arguments: Any) -> Launch:
        return Launch(kernel, -(-self.slice_rows // SHAPES.block), (self._stage(layer), *arguments))

    def _product(self, kind: int, layer: Layer, formula: Any) -> Launch:
        """The large tile does more for each load, if there are enough of them to fill the card."""
        net, rows = self._net, layer.inputs + 1 if kind == UPDATE else self.slice_rows
        columns = layer.inputs if kind == BACKWARD else layer.units
        small = SHAPES.tensor_tile if net.precision else SHAPES.small_tile
        large = (
            SHAPES.large_tile if SHAPES.large_tile.lanes == small.lanes and self._source.real is np.float32 else small
        )
        blocks = {tile: -(-rows // tile.size[0]) * -(-columns // tile.size[1]) for tile in (small, large)}
        tile = large if 2 * blocks[large] >= self._card.processors and columns > small.size[1] else small
        parameters = tiled.Parameters(net.planes, net.layout.plane, self.gradient, self._coefficients.array)
        kernel = tiled.multiply(self._source.real, kind, formula, tile, net.precision)
        return Launch(
            kernel,
            blocks[tile],
            (self._stage(layer), parameters),
            tiled.shared_places(tile)[-1] * net.planes.dtype.itemsize,
        )


class Learning(Tiled):
    """Forward and the loss; and given a rule, backward and the update or the gradient."""

    def __init__(
        self, net: Net, source: Source, labelled: bool, rule: Rule | None, batch_size: int, keeps_gradient: bool
    ) -> None:
        super().__init__(net, source, batch_size)
        self._labelled, self._rule = labelled, rule
        if rule and (keeps_gradient or batch_size > self.slice_rows):
            self.gradient = net.card.upload(np.zeros(net.layout.plane, net.planes.dtype))

    def _plan(self, job: Job, places: int) -> list[Launch]:
        compare = tiled.compare(self._source, LOSSES[self._net.network.loss], self._labelled, SHAPES.block)
        launches = [
            *self._forward(job, len(self._layers)),
            self._by_row(compare, self._layers[-1], job, self.results.hold(places)),
        ]
        if self._rule:
            launches += [self._product(BACKWARD, layer, None) for layer in self._layers[:0:-1]]
            launches += [self._product(UPDATE, layer, self._rule) for layer in self._layers]
        return launches


class Answering(Tiled):
    def __init__(self, net: Net, source: Source, rows: int, kind: str, depth: int) -> None:
        super().__init__(net, source, rows)
        self._kind, self._depth, units = kind, depth, net.network.widths[depth]
        self.width = 1 if kind == "best" else max(units, 2) if kind == "probabilities" else units

    def _plan(self, job: Job, places: int) -> list[Launch]:
        write = tiled.answer(self._source.real, self._kind, LOSSES[self._net.network.loss].link, SHAPES.block)
        results = self.results.hold(self.slice_rows * self.width)
        return [
            *self._forward(job, self._depth),
            self._by_row(write, self._layers[self._depth - 1], job.alarm, results),
        ]


def _identity(value: Any) -> Any:
    """Equal for launches that a graph would record the same."""
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    return value if isinstance(value, int) else id(value)
