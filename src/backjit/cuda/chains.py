"""Programs that are a chain of launches for each slice, replayed as a graph."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.card import Launch
from backjit.cuda.feed import blocks_for
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels import images, norms, tiled, whole
from backjit.cuda.kernels import layers as kernels
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, Layer
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.programs import Net, Program
from backjit.cuda.running import slice_table
from backjit.cuda.shapes import SHAPES
from backjit.layers import Activation, BatchNorm, Convolution, Dropout, LayerNorm, Pooling, Weighted
from backjit.network import Block, Mode
from backjit.randomness import layer_key
from backjit.windows import Window

NO_WINDOW = Window._make([0] * len(Window._fields))


class Chain(Program):
    """The first slice makes its launches one by one, which compiles them. A graph replays the rest."""

    def __init__(self, net: Net, source: Source, most_rows: int, mode: Mode) -> None:
        super().__init__(net)
        self._source = source
        self._real = source.real
        self._mode = mode
        self._sparse = source.columns is not None
        fitting = SHAPES.slice_bytes // (net.layout.layers(1, sparse=self._sparse)[1] * net.planes.dtype.itemsize)
        needs_whole_batch = mode != Mode.ANSWERING and net.network.has(BatchNorm)
        self.slice_rows = most_rows if needs_whole_batch else max(1, min(most_rows, SHAPES.slice_rows, fitting))
        self._layers, size = net.layout.layers(self.slice_rows, sparse=self._sparse)
        self._norms = dict[int, norms.Norm]()
        for index, (block, layer) in enumerate(zip(net.network.blocks, self._layers, strict=True)):
            if isinstance(block.layer, BatchNorm | LayerNorm):
                inverses = size + self.slice_rows * layer.output_pitch
                running = net.layout.running[index]
                eps = self._real(block.layer.eps)
                momentum = self._real(getattr(block.layer, "momentum", 0))
                self._norms[index] = norms.Norm(size, inverses, running, block.before[-1], eps, momentum, int(mode))
                size = inverses + max(self.slice_rows, layer.units)
        self._partial = size
        self._blocks = net.network.blocks
        size += max(
            (
                self._parts(block) * (block.matrix[0] + 1) * block.matrix[1]
                for block in self._blocks
                if isinstance(block.layer, Convolution)
            ),
            default=0,
        )
        self._buffers = net.card.empty(size, net.planes.dtype)
        self._cursor = net.card.empty(2, np.int64)
        self.gradient = net.card.empty(1, net.planes.dtype)
        self._applies = False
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
            self._launches = launches
            self._replay = None
            self._is_new = True

    def _plan(self, job: Job, places: int) -> list[Launch]:
        raise NotImplementedError

    def _forward(self, job: Job, depth: int) -> tuple[list[Launch], Layer]:
        """The launches, and a layer whose outputs are the last ones."""
        first = self._layers[0]
        index = -1
        inputs = first._replace(inputs=0) if self._sparse else first
        launches = [
            self._striding(tiled.gather(self._source, SHAPES.block), self.slice_rows * inputs.inputs, inputs, job)
        ]
        last = first._replace(units=first.inputs, outputs=first.values, output_pitch=first.input_pitch)
        for number, layer in enumerate(self._net.network.layers[:depth]):
            if isinstance(layer, Weighted | Pooling | BatchNorm | LayerNorm):
                last = self._layers[index := index + 1]
                launches.append(self._block_forward(index, job))
            elif isinstance(layer, Activation) or (isinstance(layer, Dropout) and self._mode == Mode.LEARNING):
                threshold, formula = (
                    (layer.threshold, None) if isinstance(layer, Dropout) else (0, layer.nonlinearity.formula)
                )
                dropping = layer_key(self._net.descent.seed, number), threshold, self._real(2**32 / (2**32 - threshold))
                span = kernels.InPlace(
                    last.outputs, last.deltas, last.output_pitch, last.units, int(index >= 0), *dropping
                )
                kernel = kernels.elementwise(self._real, formula, SHAPES.block)
                launches.append(self._striding(kernel, self.slice_rows * last.units, last, span))
        return launches, last

    def _block_forward(self, index: int, job: Job) -> Launch:
        places = self._layers[index]
        layer = self._blocks[index].layer
        if isinstance(layer, Pooling):
            return self._by_pixel(
                images.pool(self._real, layer.averages, SHAPES.block), index, self.slice_rows * places.units
            )
        if isinstance(layer, BatchNorm | LayerNorm):
            return self._by_line(norms.normalise, index)
        if self._sparse and not index:
            kernel = kernels.sparse_forward(self._source, layer.nonlinearity.formula, SHAPES.block)
            return self._striding(kernel, self.slice_rows * places.units, places, self._parameters(), job)
        return self._product(FORWARD, index, layer.nonlinearity.formula)

    def _stage(self, layer: Layer, window: Window | None = None, parts: int = 1) -> tiled.Stage:
        return tiled.Stage(
            layer, self._buffers, self._slices.array, self._cursor, window or NO_WINDOW, parts, self._partial
        )

    def _parts(self, block: Block) -> int:
        """Of a filter's gradient."""
        return (
            1
            if block.window is None
            else min(SHAPES.most_parts, -(-self.slice_rows * block.window.pixels // SHAPES.part_pixels))
        )

    def _parameters(self) -> tiled.Parameters:
        return tiled.Parameters(
            self._net.planes, self._net.layout.plane, self.gradient, self._coefficients.array, int(self._applies)
        )

    def _striding(self, kernel: Kernel, count: int, layer: Layer, *arguments: Any) -> Launch:
        return Launch(kernel, blocks_for(self._card, count), (self._stage(layer), *arguments))

    def _a_thread_each(self, kernel: Kernel, count: int, layer: Layer, *arguments: Any) -> Launch:
        return Launch(kernel, -(-count // SHAPES.block), (self._stage(layer), *arguments))

    def _by_pixel(self, kernel: Kernel, index: int, count: int, *arguments: Any) -> Launch:
        block = self._blocks[index]
        stage = self._stage(self._layers[index], block.window, self._parts(block))
        return Launch(kernel, blocks_for(self._card, count), (stage, *arguments))

    def _by_line(self, factory: Callable[..., Kernel], index: int) -> Launch:
        by_channel = isinstance(self._blocks[index].layer, BatchNorm)
        lines = self._norms[index].channels if by_channel else self.slice_rows
        return self._a_warp_each(factory(self._real, by_channel, SHAPES.warp), index, lines)

    def _a_warp_each(self, kernel: Kernel, index: int, lines: int) -> Launch:
        return Launch(kernel, lines, (self._stage(self._layers[index]), self._parameters(), self._norms[index]))

    def _product(self, kind: int, index: int, formula: Any) -> Launch:
        """The large tile does more for each load, if there are enough of them to fill the card."""
        net = self._net
        block = self._blocks[index]
        parts = self._parts(self._blocks[index]) if kind == UPDATE else 1
        (depth, units) = block.matrix
        operands = images.convolution_operands if block.window else tiled.dense_operands
        columns = units if kind != BACKWARD else block.window.channels if block.window else depth
        width = self._layers[index].inputs if kind == BACKWARD else self._layers[index].units
        rows = depth + 1 if kind == UPDATE else self.slice_rows * width // columns
        small = SHAPES.tensor_tile if net.precision else SHAPES.small_tile
        large = SHAPES.large_tile if SHAPES.large_tile.lanes == small.lanes and self._real is np.float32 else small
        blocks = {tile: parts * -(-rows // tile.size[0]) * -(-columns // tile.size[1]) for tile in (small, large)}
        tile = large if 2 * blocks[large] >= self._card.processors and columns > small.size[1] else small
        kernel = tiled.multiply(self._real, operands, kind, formula, tile, net.precision)
        arguments = self._stage(self._layers[index], block.window, parts), self._parameters()
        return Launch(kernel, blocks[tile], arguments, tiled.shared_places(tile)[-1] * net.planes.dtype.itemsize)


class Learning(Chain):
    """Forward and the loss; unless answering, backward and the gradient; and if learning, the step.

    In `halves` it stops at the gradient, and `step` does the rest.
    """

    def __init__(
        self, net: Net, source: Source, labelled: bool, mode: Mode, batch_size: int, halves: bool = False
    ) -> None:
        super().__init__(net, source, batch_size, mode)
        self._halves = halves
        card = net.card
        descent = net.descent
        dtype = net.planes.dtype
        self._labelled = labelled
        self._applies = mode == Mode.LEARNING and not (
            halves or descent.needs_whole_gradient or self._norms or self._sparse or net.network.has(Convolution)
        )
        if mode == Mode.ANSWERING or (self._applies and batch_size <= self.slice_rows):
            return
        self.gradient = card.upload(np.zeros(net.layout.plane, dtype))
        self._measuring_blocks = min(blocks_for(card, net.layout.stepped), card.processors)
        mask = net.layout.pack(net.network.penalised(), dtype) if descent.needs_whole_gradient else np.zeros(1, dtype)
        sums = card.upload(np.ones(1 + 2 * self._measuring_blocks * SHAPES.block, dtype))
        l1, l2, clip_norm = map(self._real, (descent.l1, descent.l2, descent.clip_norm or 0))
        self._whole = whole.Whole(
            net.layout.stepped,
            card.upload(mask),
            l1,
            l2,
            int(descent.l2_per_row),
            descent.loss_divisor,
            clip_norm,
            sums,
        )

    def _plan(self, job: Job, places: int) -> list[Launch]:
        network = self._net.network
        losses = self.results.hold(places)
        launches, last = self._forward(job, len(network.layers))
        compare = tiled.compare(self._source, network.objective, self._labelled, SHAPES.block)
        launches.append(self._a_thread_each(compare, self.slice_rows, last, job, losses))
        if self._mode == Mode.ANSWERING:
            return launches
        launches += [self._backward(index) for index in range(len(self._layers) - 1, 0, -1)]
        launches += [launch for index in range(len(self._layers)) for launch in self._gradient_of(index, job)]
        return launches if self._applies or self._halves else launches + self._whole_gradient(last, losses)

    def step(self, coefficients: NDArray[Any]) -> float:
        """Returns the penalty, which is the loss of a batch of one row that has none of its own."""
        self._slices.fill(slice_table(1, 1, 1, 1))
        self._coefficients.fill(coefficients)
        self._card.write(self._cursor, np.zeros(2, np.int64))
        self._card.launch_all(self._whole_gradient(self._layers[-1], self.results.fill(np.zeros(1))))
        return float(self._card.read(self.results.array, 0, 1)[0])

    def _backward(self, index: int) -> Launch:
        if isinstance(layer := self._blocks[index].layer, Pooling):
            kernel = images.unpool(self._real, layer.averages, SHAPES.block)
            return self._by_pixel(kernel, index, self.slice_rows * self._layers[index].inputs)
        return self._by_line(norms.backward, index) if index in self._norms else self._product(BACKWARD, index, None)

    def _gradient_of(self, index: int, job: Job) -> list[Launch]:
        if index in self._norms:
            return [self._a_warp_each(norms.gradient(self._real, SHAPES.warp), index, self._norms[index].channels)]
        if isinstance((block := self._blocks[index]).layer, Convolution):
            add_up = images.add_parts(self._real, SHAPES.block)
            size = math.prod(block.matrix)
            return [self._product(UPDATE, index, None), self._by_pixel(add_up, index, size, self._parameters())]
        if self._sparse and not index:
            blocks = 1 << (2 * self._card.processors).bit_length() - 1
            arguments = self._stage(self._layers[0]), self._parameters(), job
            return [Launch(kernels.sparse_gradient(self._source, SHAPES.block), blocks, arguments)]
        return [] if block.window else [self._product(UPDATE, index, self._net.descent.rule)]

    def _whole_gradient(self, last: Layer, losses: Any) -> list[Launch]:
        descent = self._net.descent
        stage = self._stage(last)
        launches = []
        if descent.needs_whole_gradient:
            launches.append(
                Launch(
                    whole.measure(self._real, SHAPES.block),
                    self._measuring_blocks,
                    (stage, self._parameters(), self._whole),
                )
            )
            launches.append(Launch(whole.tally(self._real, SHAPES.warp), 1, (stage, self._whole, losses)))
        if self._mode == Mode.LEARNING:
            step = whole.step(self._real, descent.rule, SHAPES.block)
            launches.append(self._striding(step, self._whole.size, last, self._parameters(), self._whole))
        return launches


class Answering(Chain):
    def __init__(self, net: Net, source: Source, rows: int, kind: str, depth: int) -> None:
        super().__init__(net, source, rows, Mode.ANSWERING)
        self._kind = kind
        self._depth = depth
        units = net.network.widths[depth]
        self.width = 1 if kind == "best" else max(units, 2) if kind == "probabilities" else units

    def runs_over(self, slices: int) -> Iterator[tuple[int, int]]:
        """Its results hold one slice."""
        return pairwise(range(slices + 1))

    def span(self, start: int, stop: int) -> tuple[int, int]:
        return 0, (stop - start) * self.width

    def _plan(self, job: Job, places: int) -> list[Launch]:
        launches, last = self._forward(job, self._depth)
        write = tiled.answer(self._real, self._kind, self._net.network.objective.link, SHAPES.block)
        return [
            *launches,
            self._a_thread_each(
                write, self.slice_rows, last, job.alarm, self.results.hold(self.slice_rows * self.width)
            ),
        ]


def _identity(value: Any) -> Any:
    """Equal for launches that a graph would record the same."""
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    return value if isinstance(value, int | np.floating) else id(value)
