"""From a step of the graph to a plan of calls. Each node's lowering adds its own; this adds the loss and the update."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Call
from backjit.cpu.kernels import branches, full_gradient, loss
from backjit.cpu.kernels.timelines import lay_out
from backjit.cpu.lowering import LOWERINGS, Lowering
from backjit.cpu.lowering.dense import DenseLowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import IMAGE_TASK_ROWS, MOST_IMAGE_TASKS
from backjit.cpu.memory import address, as_matrix
from backjit.cpu.planning import ABSENT
from backjit.cpu.program import Plan
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import parts
from backjit.graph.engines import NETWORK_TOTALS, Output
from backjit.graph.nodes import Node, Tensor
from backjit.graph.parameters import merged
from backjit.graph.step import Step, jacobian_step, prediction_step

SHARED_WEIGHTS = 1 << 14
"""At a batch size of 1, threads share a first layer that has at least this many weights."""
MULTIPLIES_PER_MOVE = 8
"""What moving a number of the optimiser's state costs."""


class NetworkPlanner:
    """Makes plans for batches of up to `batch_size` rows. They share the workspace, so only one may run at a time."""

    def __init__(self, workspace: Workspace, batch_size: int) -> None:
        self._workspace = workspace
        self._network = workspace.network
        self._batch_size = batch_size
        working = [node for node in self._network.graph.nodes if node.layer.traits.storage != "view"]
        self._lowerings = {node.number: LOWERINGS[node.layer](workspace, node) for node in working}
        steps = [workspace.rows_in(node.input.timeline) / workspace.slice_rows for node in working]
        self._multiplies = [round(node.multiplies * count) for node, count in zip(working, steps, strict=True)]
        if workspace.source.sparse:
            self._multiplies[0] = 0
        self._moves = MULTIPLIES_PER_MOVE * workspace.descent.rule.states * workspace.parameters.trained_size

    @cached_property
    def gradient(self) -> NDArray[Any]:
        """Where plans store it, laid out like the parameters."""
        gradient = self._workspace.parameters.new_array()
        self._workspace.buffers.append(gradient)
        return gradient

    def predicting(self, output: Output, layers: int) -> Plan:
        graph = self._network.graph
        plan = StepPlan(self._workspace, prediction_step(graph, layers), self._batch_size, gradient=0)
        self._add_forward(plan)
        last = graph.nodes_up_to(layers)[-1].output
        values = self._workspace.tensors[last.buffer].values
        write = self._workspace.write(output, values, last.size, self._network.objective.link)
        self._add_by_rows(plan, last, write, reads_targets=True)
        return self._finish(plan.phases(), sum(self._multiplies))

    def learning(self, step: Step, labelled: bool) -> Plan:
        """Tasks share out rows for the forward and backward passes, then weights for the gradient and the update."""
        workspace = self._workspace
        if step.is_plain and self._batch_size == 1 and not workspace.source.sparse:
            return self._finish(self._single_row(step, labelled), self._moves)
        sums_in_memory = self._batch_size > workspace.slice_rows or workspace.source.sparse or workspace.layouts
        stores = step.stores_gradient or (step.gradients and sums_in_memory)
        plan = StepPlan(self._workspace, step, self._batch_size, address(self.gradient) if stores else 0)
        compare, tally = self._loss_calls(labelled)

        self._add_forward(plan)
        self._add_by_rows(plan, self._network.tensors[-1], compare, reads_targets=True)
        plan.add_gradient(tally)
        for node in step.backward:
            self._lowering_at(node, plan).backward(plan)
        for node in step.gradients:
            self._lowering_at(node, plan).gradient(plan)
        plan.end_gradients()
        self._add_update(plan)

        multiplies = sum(self._multiplies)
        if step.gradients:  # three products for each layer, but the first has no backward one
            slice_rows = min(self._batch_size, workspace.slice_rows)
            multiplies = 3 * multiplies - self._multiplies[0] + self._moves // slice_rows
        return self._finish(plan.phases(), multiplies)

    def differentiating(self) -> Plan:
        """For `Network.for_jacobian`. Its results are the deltas of each row, or each step, of the input."""
        workspace = self._workspace
        graph = self._network.graph
        plan = StepPlan(workspace, jacobian_step(graph), self._batch_size, gradient=0)
        self._add_forward(plan)
        self._add_by_rows(plan, graph.nodes[-1].output, self._loss_calls(labelled=True)[0], reads_targets=True)
        for node in plan.step.backward:
            self._lowering_at(node, plan).backward(plan)
        write = workspace.write("values", workspace.tensors[0].deltas, graph.input.size, "identity")
        self._add_by_rows(plan, graph.input, write, reads_data=True)
        return self._finish(plan.phases(), 2 * sum(self._multiplies))

    def lone_row(self) -> Plan:
        """The layers alone, on the first row of the buffers, in whatever order of sums is quickest."""
        step = prediction_step(self._network.graph, len(self._network.layers))
        plan = StepPlan(self._workspace, step, self._batch_size, gradient=0)
        for node in step.forward:
            lowering = self._lowering_at(node, plan)
            if isinstance(lowering, DenseLowering):
                plan.by_rows(lowering.lone_row())
            else:
                lowering.forward(plan)
        return self._finish(plan.phases(), sum(self._multiplies))

    def updating(self, step: Step) -> Plan:
        """The second half of a split step, for a job of one row."""
        plan = StepPlan(self._workspace, step, self._batch_size, address(self.gradient))
        self._add_update(plan)
        return self._workspace.plan(plan.phases(), self._moves)

    def _add_forward(self, plan: StepPlan) -> None:
        if self._workspace.gathers:
            plan.timeline = self._network.graph.input.timeline
            plan.on_images = bool(self._network.image_shape)
            plan.by_rows(self._gather(), reads_data=True)
        if (first := self._network.graph.input).needs_gradient:  # a fork onto itself starts the slopes at 1
            buffers = self._workspace.tensors[0]
            junction = branches.Junction(*buffers, *buffers, *buffers, first.size, wants_slopes=True)
            plan.by_rows(Call(branches.fork_forward(self._workspace.real), junction))
        for node in plan.step.forward:
            self._lowering_at(node, plan).forward(plan)

    def _add_by_rows(self, plan: StepPlan, tensor: Tensor, call: Call, **reads: bool) -> None:
        """A call of the planner's own, on the rows of this tensor."""
        plan.timeline = tensor.timeline
        plan.on_images = False
        plan.by_rows(call, **reads)

    def _lowering_at(self, node: Node, plan: StepPlan) -> Lowering[Any]:
        plan.timeline = node.input.timeline
        plan.on_images = len(node.input.shape) > 1
        return self._lowerings[node.number]

    def _gather(self) -> Call:
        return self._workspace.gather(self._workspace.tensors[0].values)

    def _loss_calls(self, labelled: bool) -> tuple[Call, Call]:
        """One that gives each row's loss and deltas, and one that adds the losses to the epoch's."""
        workspace = self._workspace
        scores = self._network.graph.nodes[-1].output
        marks = workspace.buffer(workspace.rows_in(scores.timeline), rows=NETWORK_TOTALS)
        objective, number = self._network.objective.apart_from_number()
        bits = int(np.float64(number).view(np.int64))
        values, deltas = workspace.tensors[scores.buffer]
        if not workspace.wants_slopes:
            deltas = workspace.buffer_in(scores.timeline, scores.size)
        arguments = loss.Compare(values, deltas, marks, scores.size, bits)
        compare = Call(loss.compare(workspace.real, objective, labelled), arguments)
        return compare, Call(loss.tally(workspace.real), loss.Tally(marks))

    def _add_update(self, plan: StepPlan) -> None:
        """All that is done with the stored gradient: penalties, clipping and the optimiser's rule."""
        step = plan.step
        if not step.adjusts_gradient and not step.unfused:
            return
        workspace = self._workspace
        descent = workspace.descent
        parameters = workspace.parameters
        arguments = full_gradient.FullGradient(
            weights=as_matrix(parameters.optimizer_state),
            gradient=Matrix(plan.gradient, 0),
            penalised=self._penalty_mask() if descent.penalises else ABSENT,
            settings=workspace.constants([descent.l1, descent.l2, descent.clip_norm or 0]),
            sums=address(workspace.array((parts(parameters.trained_size, full_gradient.BLOCK), 2), np.float64)),
            state_stride=parameters.state_stride,
            start=0,
            stop=parameters.trained_size,
            penalises=descent.penalises,
            clips=descent.clip_norm is not None,
            l2_per_row=descent.l2_per_row,
            loss_divisor=descent.loss_divisor,
        )
        if step.adjusts_gradient:
            plan.apart(Call(full_gradient.measure(workspace.real), arguments))
        calls = [Call(full_gradient.tally(workspace.real), arguments)] if descent.penalises else []
        for start, stop in merged(map(parameters.span, step.unfused)):
            op = full_gradient.step(workspace.real, descent.rule)
            calls.append(Call(op, arguments._replace(start=start, stop=stop)))
        plan.apart(*calls)

    def _penalty_mask(self) -> Matrix:
        mask = self._workspace.parameters.new_array()
        self._workspace.parameters.pack(mask, self._network.penalty_mask())
        self._workspace.buffers.append(mask)
        return Matrix(address(mask), 0)

    def _single_row(self, step: Step, labelled: bool) -> list[list[Call]]:
        """Each update is fused with the next row's forward pass, so that a weight is loaded once a step."""
        layers = [cast(DenseLowering, self._lowerings[node.number]) for node in step.forward]
        shared = self._multiplies[0] >= SHARED_WEIGHTS
        first = layers[0].advance(shared=shared)
        rest = [layer.advance() for layer in layers[1:]]
        rest += self._loss_calls(labelled)
        rest += [layer.retreat() for layer in reversed(layers)]
        rest += [layer.advance(flushes=True) for layer in layers]
        return [[self._gather()], [first], rest] if shared else [[self._gather(), first, *rest]]

    def _finish(self, phases: list[list[Call]], multiplies: int) -> Plan:
        laying_out = [Call(lay_out(self._workspace.real), layout) for layout in self._workspace.layouts]
        plan = self._workspace.plan([laying_out, *phases], multiplies)
        if not self._network.has_images:
            return plan
        return plan._replace(task_rows=max(IMAGE_TASK_ROWS, parts(plan.slice_rows, MOST_IMAGE_TASKS)))
