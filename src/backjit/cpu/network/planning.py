"""Which ops a network needs, in what order, on which buffers."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Call
from backjit.cpu.machine import (
    IMAGE_TASK_ROWS,
    MOST_IMAGE_TASKS,
    lanes_of,
)
from backjit.cpu.memory import address, as_matrix, parts
from backjit.cpu.network.images import ImagePlanner
from backjit.cpu.network.parameters import Parameters
from backjit.cpu.network.products import DensePlanner
from backjit.cpu.network.stages import Buffers, Phases, Stage
from backjit.cpu.ops import elementwise, loss, norms, single_row, sparse, whole
from backjit.cpu.planning import ABSENT, Planner, Source
from backjit.cpu.program import Plan
from backjit.cpu.vectors import Matrix
from backjit.descent import Descent
from backjit.layers import Activation, BatchNorm, Convolution, Dense, Dropout, Flatten, LayerNorm, Reshape
from backjit.network import Mode, Network
from backjit.randomness import layer_key

SHARED_WEIGHTS = 1 << 14
"""At a batch size of 1, threads share a first layer that has at least this many weights."""


class NetworkPlanner(Planner):
    def __init__(
        self,
        network: Network,
        descent: Descent,
        parameters: Parameters,
        source: Source,
        slice_rows: int,
        wants_slopes: bool,
        precision: str | None = None,
    ) -> None:
        widths = (0 if source.sparse else network.inputs, *network.widths[1:])
        super().__init__(parameters.dtype, source, slice_rows, widths, parameters.planes)
        self.most_units = max([widths[-1], *(layer.units for layer in network.layers if isinstance(layer, Dense))])
        self.network = network
        self.descent = descent
        self.parameters = parameters
        self.wants_slopes = wants_slopes
        slack = lanes_of(self.dtype) * network.has_images  # vectors reach past a pixel
        self.first = Buffers(self.buffer(widths[0] + slack), ABSENT)
        self.stages = list[Stage]()
        for place, block in enumerate(network.blocks):
            width = widths[block.number + 1] + slack
            after = Buffers(self.buffer(width), self.buffer(width) if wants_slopes else ABSENT)
            self.stages.append(Stage(block, place, self.stages[-1].after if place else self.first, after))
        self.products = [block.multiplies * bool(widths[block.number]) for block in network.blocks]
        self._dense = DensePlanner(self, network, parameters, wants_slopes, precision)
        self._images = ImagePlanner(self, parameters, wants_slopes)
        self.gradient: NDArray[Any] | None = None
        self._norms: dict[int, norms.Norm] = {}

    def plan(self, phases: list[list[Call]], multiplies: int) -> Plan:
        plan = super().plan(phases, multiplies)
        task_rows = max(IMAGE_TASK_ROWS, parts(self.slice_rows, MOST_IMAGE_TASKS))
        return plan._replace(task_rows=task_rows) if self.network.has_images else plan

    def answering(self, kind: str, depth: int) -> Plan:
        phases, last = self._forward(Mode.ANSWERING, depth)
        phases.by_rows(self.write(kind, last.values, self.widths[depth], self.network.objective.link))
        return self.plan(phases, sum(self.products))

    def measuring(self, labelled: bool) -> Plan:
        """The loss, without penalties, as prediction would have it."""
        phases, _ = self._forward(Mode.ANSWERING, len(self.network.layers))
        compare, tally = self._judge(labelled)
        phases.by_rows(compare)
        phases.apart(tally)
        return self.plan(phases, sum(self.products))

    def learning(self, labelled: bool, mode: Mode, batch_size: int, halves: bool = False) -> Plan:
        """Rows are shared out for forward and backward, then weights for gradient and update. Probing takes no step.

        In `halves` it stops at the gradient, and `stepping` does the rest.
        """
        descent = self.descent
        learns = mode == Mode.LEARNING
        only_dense = not self.network.has(BatchNorm | LayerNorm | Convolution)
        fused = learns and not (descent.needs_whole_gradient or halves)
        moves = 8 * descent.rule.states * self.parameters.stepped  # moving a number costs about as much as 8 multiplies
        if (
            fused
            and batch_size == 1
            and all(isinstance(layer, Dense) for layer in self.network.layers)
            and not self.source.sparse
        ):
            return self.plan(self._single_row(labelled), moves)
        if not (fused and only_dense) or batch_size > self.slice_rows or self.source.sparse:
            self.buffers.append(gradient := self.parameters.new_plane())
            self.gradient = gradient
        phases, _ = self._forward(mode, len(self.network.layers))
        compare, tally = self._judge(labelled)
        phases.by_rows(compare)
        updates = [tally]
        sums = list[Call]()
        for stage in reversed(self.stages):
            if stage.has_images:
                self._images.backward(phases, stage, mode, self._gradient_of(stage))
                if isinstance(stage.block.layer, Convolution):
                    update, add_up = self._images.gradient(stage, self._gradient_of(stage), batch_size)
                    updates = [*updates, update]
                    sums = [*sums, add_up]
                continue
            if stage.place:
                apart = isinstance(stage.block.layer, BatchNorm)
                (phases.apart if apart else phases.by_rows)(self._backward(stage, mode))
            updates[1:1] = self._update(stage, mode, fused)
        phases.apart(*updates)
        phases.apart(*sums)
        if not halves:
            self._whole_gradient(phases, learns, fused)
        return self.plan(phases, 3 * sum(self.products) - self.products[0] + moves // min(batch_size, self.slice_rows))

    def stepping(self) -> Plan:
        """For a job of one row."""
        self._whole_gradient(phases := Phases(), learns=True, fused=False)
        return self.plan(phases, 8 * self.descent.rule.states * self.parameters.stepped)

    def _forward(self, mode: Mode, depth: int) -> tuple[Phases, Buffers]:
        phases = Phases([[] if self.source.sparse else [self.gather(self.first.values)]])
        buffers = self.first
        stages = iter(self.stages)
        for number, layer in enumerate(self.network.layers[:depth]):
            in_place = elementwise.InPlace(*buffers, self.widths[number], buffers.deltas != ABSENT)
            if isinstance(layer, Activation):
                phases.by_rows(Call(elementwise.activate(self.real, layer.nonlinearity.formula), in_place))
            elif isinstance(layer, Dropout):
                if mode == Mode.LEARNING:
                    key = layer_key(self.descent.seed, number)
                    phases.by_rows(
                        Call(elementwise.drop(self.real), in_place._replace(key=key, threshold=layer.threshold))
                    )
            elif not isinstance(layer, Reshape | Flatten):
                buffers = (stage := next(stages)).after
                if stage.has_images:
                    self._images.forward(phases, stage, mode)
                elif isinstance(layer, Dense):
                    phases.by_rows(self._dense_forward(stage, layer, mode))
                elif isinstance(layer, BatchNorm):
                    phases.apart(Call(norms.batch_forward(self.real), self._norm(stage, mode)))
                else:
                    phases.by_rows(Call(norms.layer_forward(self.real), self._norm(stage, mode)))
        return phases, buffers

    def _dense_forward(self, stage: Stage, layer: Dense, mode: Mode) -> Call:
        if self.source.sparse and not stage.place:
            op = sparse.forward(self.real, self.source.dtype.type, layer.nonlinearity.formula)
            return Call(op, self._sparse(stage, layer))
        return self._dense.forward(stage, self.stages[stage.place - 1] if stage.place else None, mode)

    def _judge(self, labelled: bool) -> tuple[Call, Call]:
        last = self.stages[-1].after
        losses = self.buffer(self.slice_rows, rows=1)
        compare = Call(
            loss.compare(self.real, self.network.objective, labelled), loss.Compare(*last, losses, self.widths[-1])
        )
        return compare, Call(loss.tally(self.real), loss.Tally(losses))

    def _backward(self, stage: Stage, mode: Mode) -> Call:
        if not isinstance(layer := stage.block.layer, Dense):
            op = norms.batch_backward if isinstance(layer, BatchNorm) else norms.layer_backward
            return Call(op(self.real), self._norm(stage, mode))
        return self._dense.backward(stage, mode)

    def _update(self, stage: Stage, mode: Mode, applies: bool) -> list[Call]:
        if not isinstance(layer := stage.block.layer, Dense):
            return [Call(norms.gradient(self.real), self._norm(stage, mode))]
        if self.source.sparse and not stage.place:
            touched = address(self.array((stage.block.inputs,), np.uint8))
            arguments = self._sparse(stage, layer)._replace(touched=touched, applies=applies)
            ops = [sparse.scatter(self.real, self.source.dtype.type)]
            return [
                Call(op, arguments) for op in ops + ([sparse.step(self.real, self.descent.rule)] if applies else [])
            ]
        return [self._dense.update(stage, self._gradient_of(stage), self.descent.rule, mode, applies)]

    def _whole_gradient(self, phases: Phases, learns: bool, fused: bool) -> None:
        """If dense layers have stepped already, only the other layers are left."""
        descent = self.descent
        parameters = self.parameters
        pairs = zip(self.network.blocks, parameters.packings, strict=True)
        spans = [(own.start, own.stop) for block, own in pairs if block.shapes and not isinstance(block.layer, Dense)]
        if fused and not spans:
            return
        arguments = whole.Whole(
            weights=as_matrix(parameters.planes),
            gradient=Matrix(address(self.gradient), 0),
            penalised=self._penalised() if descent.penalises else ABSENT,
            settings=self.constants([descent.l1, descent.l2, descent.clip_norm or 0]),
            sums=address(self.array((parts(parameters.stepped, whole.BLOCK), 2), np.float64)),
            plane=parameters.planes.shape[1],
            start=0,
            stop=parameters.stepped,
            penalises=descent.penalises,
            clips=descent.clip_norm is not None,
            l2_per_row=descent.l2_per_row,
            loss_divisor=descent.loss_divisor,
        )
        last = [Call(whole.tally(self.real), arguments)] if descent.penalises else []
        if descent.needs_whole_gradient:
            phases.apart(Call(whole.measure(self.real), arguments))
        if learns:
            step = whole.step(self.real, descent.rule)
            last += [
                Call(step, arguments._replace(start=a, stop=b))
                for a, b in (spans if fused else [(0, parameters.stepped)])
            ]
        phases.apart(*last)

    def _single_row(self, labelled: bool) -> list[list[Call]]:
        advances = list[Call]()
        retreats = list[Call]()
        shared = self.products[0] >= SHARED_WEIGHTS
        for block, place, before, after in self.stages:
            layer = cast(Dense, block.layer)
            weights = self.parameters.matrices[place]
            advance = single_row.Advance(
                inputs=before.values,
                weights=weights,
                outputs=after.values,
                deltas=after.deltas,
                plane=self.parameters.planes.shape[1],
                depth=block.inputs,
                units=layer.units,
                shared=shared and not place,
                flushes=False,
                row_bytes=0 if place else self.row_bytes,
            )
            retreat = single_row.Retreat(
                after.deltas, weights, before.deltas, before.values, block.inputs, layer.units, place > 0
            )
            advances.append(Call(single_row.advance(self.real, layer.nonlinearity.formula, self.descent.rule), advance))
            retreats.insert(0, Call(single_row.retreat(self.real), retreat))
        flushes = [Call(op, cast(Any, arguments)._replace(flushes=True, shared=False)) for op, arguments in advances]
        phases = [
            [self.gather(self.first.values)],
            advances[:1],
            [*advances[1:], *self._judge(labelled), *retreats, *flushes],
        ]
        return phases if shared else [[call for phase in phases for call in phase]]

    def _sparse(self, stage: Stage, layer: Dense) -> sparse.SparseLayer:
        return sparse.SparseLayer(
            weights=self.parameters.matrices[0],
            outputs=stage.after.values,
            deltas=stage.after.deltas,
            gradient=self._gradient_of(stage),
            touched=0,
            applies=False,
            plane=self.parameters.planes.shape[1],
            depth=stage.block.inputs,
            units=layer.units,
            wants_slopes=self.wants_slopes,
        )

    def _norm(self, stage: Stage, mode: Mode) -> norms.Norm:
        layer = stage.block.layer
        width = stage.block.inputs
        lanes = lanes_of(self.dtype)
        weights = self.parameters.matrices[stage.place]
        if stage.place not in self._norms:
            self._norms[stage.place] = norms.Norm(
                inputs=stage.before.values,
                standardised=self.buffer(width) if self.wants_slopes else ABSENT,
                outputs=stage.after.values,
                deltas=stage.after.deltas,
                earlier_deltas=stage.before.deltas,
                weights=weights,
                gradient=ABSENT,
                running=self.parameters.running(stage.place),
                inverses=self.buffer(width, rows=1) if isinstance(layer, BatchNorm) else self.buffer(lanes),
                mask=self.constants([1] * width + [0] * lanes),
                settings=self.constants([cast(LayerNorm, layer).eps, getattr(layer, "momentum", 0)]),
                width=width,
                mode=mode,
                wants_slopes=self.wants_slopes,
            )
        return self._norms[stage.place]._replace(mode=mode, gradient=self._gradient_of(stage))

    def _gradient_of(self, stage: Stage) -> Matrix:
        return self.parameters.packings[stage.place].matrix(address(self.gradient), self.dtype.itemsize)

    def _penalised(self) -> Matrix:
        self.buffers.append(mask := self.parameters.new_plane())
        self.parameters.pack(mask, self.network.penalised())
        return Matrix(address(mask), 0)
