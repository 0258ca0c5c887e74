"""Programs that are a chain of launches for each slice, replayed as a graph. Each node's lowering gives its own."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.buffers import Buffer, blocks_for
from backjit.cuda.card import Array, Launch
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels import branches, full_gradient, scores, timelines
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import Stage, gather
from backjit.cuda.lowering import LOWERINGS
from backjit.cuda.lowering.base import Arrays, Room, Workspace
from backjit.cuda.programs import Net, Program
from backjit.cuda.tuning import TUNING
from backjit.graph.engines import LOSS, NETWORK_TOTALS, Output
from backjit.graph.nodes import Tensor
from backjit.graph.parameters import merged
from backjit.graph.slices import slice_table
from backjit.graph.step import Mode, Step, prediction_step

FIRST_SLICE = np.zeros(2, np.int64)


def room_for(net: Net, source: Source, most_rows: int, mode: Mode) -> Room:
    """For batches of up to this many rows."""
    if mode != Mode.PREDICT and net.network.needs_whole_batch:
        return Room(most_rows)
    row_bytes = net.layout.buffers(1, sparse=source.columns is not None)[1] * net.optimizer_state.dtype.itemsize
    return Room(max(1, min(most_rows, TUNING.slice_rows, TUNING.slice_bytes // row_bytes)))


class Chain(Program):
    """The first slice makes its launches one by one, which compiles them. A graph replays the rest."""

    def __init__(self, net: Net, source: Source, step: Step, room: Room) -> None:
        super().__init__(net)
        card = net.card
        dtype = net.optimizer_state.dtype
        self._source = source
        self._step = step
        self.slice_rows = room.rows
        self._workspace = Workspace(net, source, step, room)
        self._lowerings = {node.number: LOWERINGS[node.layer](self._workspace, node) for node in step.forward}
        self.gradient = card.upload(np.zeros(net.layout.state_stride if step.gradients or step.unfused else 1, dtype))
        buffers = card.empty(self._workspace.size, dtype)
        cursor = card.empty(2, np.int64)
        self._arrays = Arrays(buffers, self.gradient, cursor, self._slices, self._coefficients, Buffer(card, dtype))
        self._bound: tuple[Any, ...] = ()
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
        self._rewind()
        results = self.results.hold(self.span(0, places)[1])
        given = *job.inputs, *job[1:], self._slices.array, self._coefficients.array, results
        if len(given) != len(self._bound) or not all(map(_is_same, given, self._bound)):
            self._launches = self._plan(job)
            self._replay = None
            self._is_new = True
            self._bound = given

    def _rewind(self) -> None:
        self._card.write(self._arrays.cursor, FIRST_SLICE)

    def _plan(self, job: Job) -> list[Launch]:
        raise NotImplementedError

    def _forward(self, job: Job, has_targets: bool) -> list[Launch]:
        workspace = self._workspace
        graph = self._net.network.graph
        stage = self._stage(graph.input)
        reads_in_place = self._source.columns is not None or graph.nodes[0].layer.traits.is_lookup
        launches = [self._gather(stage, job, 0 if reads_in_place or graph.input.has_steps else self.slice_rows)]
        for number, (timeline, steps) in enumerate(zip(graph.timelines, workspace.steps, strict=True)):
            targets = int(has_targets and number == graph.nodes[-1].output.timeline)
            arguments = stage, job, timeline, steps, workspace.steps[timeline.parent].offsets, targets
            launches.append(Launch(timelines.lay_out(self._source, TUNING.block), 1, arguments))
        if graph.input.has_steps and not reads_in_place:
            number = graph.input.timeline
            of_steps = job._replace(order=workspace.steps[number].sources)
            own = workspace.stage(self._arrays, stage.layer, number)
            launches.append(self._gather(own, of_steps, workspace.rows_in(number)))
        if graph.input.needs_gradient:  # a fork onto itself starts the slopes at 1
            own = workspace.stage(self._arrays, stage.layer, graph.input.timeline)
            blocks = blocks_for(self._card, workspace.rows_in(graph.input.timeline) * graph.input.size)
            launches.append(
                Launch(branches.junction(self._source.real, "fork", True, TUNING.block), blocks, (own, own.layer))
            )
        for node in self._step.forward:
            launches += self._lowerings[node.number].forward(self._arrays._replace(job=job))
        return launches

    def _gather(self, stage: Stage, job: Job, rows: int) -> Launch:
        """With no rows to gather, it still moves the cursor."""
        stage = stage if rows else stage._replace(layer=stage.layer._replace(inputs=0))
        blocks = blocks_for(self._card, rows * stage.layer.inputs)
        return Launch(gather(self._source, TUNING.block), blocks, (stage, job))

    def _stage(self, tensor: Tensor) -> Stage:
        return self._arrays.stage(self._workspace.addresses(tensor, tensor))

    def _a_warp_each_row(self, kernel: Kernel, tensor: Tensor, *arguments: Any) -> Launch:
        stage = self._workspace.stage(self._arrays, self._workspace.addresses(tensor, tensor), tensor.timeline)
        return Launch(kernel, self._workspace.rows_in(tensor.timeline), (stage, *arguments))

    def _end_steps(self, tensor: Tensor, step_marks: Array | None) -> Launch:
        marks = self.results.array
        offsets = self._workspace.steps[tensor.timeline].offsets
        has_marks = step_marks is not None
        arguments = self._stage(tensor), offsets, step_marks if has_marks else marks, marks, int(has_marks)
        blocks = blocks_for(self._card, self.slice_rows * NETWORK_TOTALS)
        return Launch(timelines.end_steps(self._source.real, TUNING.block), blocks, arguments)


class Learning(Chain):
    """A step with its loss; or the second half of a split step, which `finish_step` runs."""

    def __init__(self, net: Net, source: Source, labelled: bool, step: Step, room: Room) -> None:
        super().__init__(net, source, step, room)
        self._labelled = labelled
        self._scores = net.network.graph.nodes[-1].output
        if step.adjusts_gradient:
            self._measuring_blocks = min(blocks_for(net.card, net.layout.trained_size), net.card.processors)
            self._full_gradient = self._describe_full_gradient()

    def finish_step(self, coefficients: NDArray[Any]) -> float:
        """Returns the penalty, which is the loss of a batch of one row that has none of its own."""
        self._slices.fill(slice_table(1, 1, 1, 1))
        self._coefficients.fill(coefficients)
        self._rewind()
        self._card.launch_all(self._update(self._step, self.results.fill(np.zeros(NETWORK_TOTALS))))
        return float(self._card.read(self.results.array, 0, NETWORK_TOTALS)[LOSS])

    def _plan(self, job: Job) -> list[Launch]:
        arrays = self._arrays._replace(job=job)
        launches = self._forward(job, has_targets=True) + self._compare(job)
        for node in self._step.backward:
            launches += self._lowerings[node.number].backward(arrays)
        for node in self._step.gradients:
            launches += self._lowerings[node.number].gradient(arrays)
        return launches + self._update(self._step, self.results.array)

    def _compare(self, job: Job) -> list[Launch]:
        real = self._source.real
        last = self._scores
        loss, number = self._net.network.objective.apart_from_number()
        compare = scores.compare(self._source, loss, self._labelled, TUNING.warp)
        if not last.has_steps:
            return [self._a_warp_each_row(compare, last, job, real(number), self.results.array)]
        step_marks = self._card.empty(self._workspace.rows_in(last.timeline) * NETWORK_TOTALS, real)
        of_steps = job._replace(order=self._workspace.steps[last.timeline].places)
        return [
            self._a_warp_each_row(compare, last, of_steps, real(number), step_marks),
            self._end_steps(last, step_marks),
        ]

    def _update(self, step: Step, marks: Array) -> list[Launch]:
        """All that is done with the stored gradient: penalties, clipping and the optimiser's rule."""
        real = self._source.real
        stage = self._stage(self._scores)
        parameters = self._arrays.parameters(self._net)
        launches = []
        factor = self.gradient  # any array will do where the gradient is not clipped
        if step.adjusts_gradient:
            full = self._full_gradient
            factor = full.sums
            measure = full_gradient.measure(real, TUNING.block)
            launches.append(Launch(measure, self._measuring_blocks, (stage, parameters, full)))
            launches.append(Launch(full_gradient.tally(real, TUNING.warp), 1, (stage, full, marks)))
        for start, stop in merged(map(self._net.layout.span, step.unfused)):
            kernel = full_gradient.step(real, self._net.descent.rule, step.adjusts_gradient, TUNING.block)
            blocks = blocks_for(self._card, stop - start)
            launches.append(Launch(kernel, blocks, (stage, parameters, factor, start, stop)))
        return launches

    def _describe_full_gradient(self) -> full_gradient.FullGradient:
        net = self._net
        real = self._source.real
        dtype = net.optimizer_state.dtype
        return full_gradient.FullGradient(
            size=net.layout.trained_size,
            penalised=net.card.upload(net.layout.pack(net.network.penalty_mask(), dtype)),
            l1=real(net.descent.l1),
            l2=real(net.descent.l2),
            l2_per_row=int(net.descent.l2_per_row),
            loss_divisor=net.descent.loss_divisor,
            clip_norm=real(net.descent.clip_norm or 0),
            sums=net.card.upload(np.ones(1 + 2 * self._measuring_blocks * TUNING.block, dtype)),
        )


class Differentiating(Learning):
    """For `Network.for_jacobian`. After each slice, the caller reads the deltas of the input."""

    def runs_over(self, slices: int) -> Iterator[tuple[int, int]]:
        return pairwise(range(slices + 1))

    def input_deltas(self, rows: int) -> NDArray[Any]:
        _, start, pitch = self._workspace.tensors[0]
        with self._card:
            flat = self._card.read(self._arrays.buffers, start, start + rows * pitch)
        return flat.reshape(rows, pitch)[:, : self._net.network.graph.input.size]


class Predicting(Chain):
    def __init__(self, net: Net, source: Source, room: Room, output: Output, layers: int) -> None:
        super().__init__(net, source, prediction_step(net.network.graph, layers), room)
        self._output = output
        self._last = net.network.tensors[layers]
        size = net.network.widths[layers]
        self.width = {"best": 1, "probabilities": max(size, 2), "values": size}[output]
        self._gives_steps = bool(room.steps) and self._last.has_steps
        self.results.hold(
            (self._workspace.rows_in(self._last.timeline) if self._gives_steps else room.rows) * self.width
        )

    def runs_over(self, slices: int) -> Iterator[tuple[int, int]]:
        """Its results hold one slice."""
        return pairwise(range(slices + 1))

    def span(self, start: int, stop: int) -> tuple[int, int]:
        return 0, self.results.array.size if self._gives_steps else min(stop - start, self.slice_rows) * self.width

    def _plan(self, job: Job) -> list[Launch]:
        link = self._net.network.objective.link
        write = scores.write_predictions(self._source.real, self._output, link, TUNING.warp)
        launches = self._forward(job, has_targets=False)
        launches.append(self._a_warp_each_row(write, self._last, job.alarm, self.results.array))
        return [*launches, self._end_steps(self._last, None)] if self._last.has_steps else launches


def _is_same(one: Any, other: Any) -> bool:
    """Whether a graph that recorded one argument serves for the other."""
    return one is other or (type(one) is int and one == other)
