"""The CPU's engine for a Boltzmann machine. It is a network's, with another plan for learning."""

from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.randomness import layer_key
from backjit.cpu.boltzmann.sampling import CpuSampling
from backjit.cpu.calls import Call
from backjit.cpu.kernels import boltzmann, boltzmann_products, dense, loss, skipping
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.machine import TILE_ROWS, TILE_VECTORS
from backjit.cpu.memory import address
from backjit.cpu.network.engine import CpuNetwork
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan
from backjit.cpu.simd.vectors import Matrix
from backjit.graph.boltzmann import DATA, Machine
from backjit.graph.engines import NETWORK_TOTALS
from backjit.graph.step import Step


class MachinePlanner(NetworkPlanner):
    def learning(self, step: Step, labelled: bool) -> Plan:
        """Each row of a batch has a chain. A step with no gradients only measures the loss."""
        workspace = self._workspace
        machine = self._machine
        sampling = self._sampling
        learns = bool(step.gradients)
        plan = StepPlan(workspace, step, self._batch_size, address(self.gradient) if learns else 0)
        marks = workspace.buffer(workspace.slice_rows, rows=NETWORK_TOTALS)
        parts_of_batch = workspace.buffer(workspace.slice_rows, rows=1)

        sampling.by_rows(self._gather())
        if learns:
            sampling.run_chains(machine.gibbs, workspace.descent.seed)
        else:
            sampling.up(DATA)
        contrast = boltzmann.Contrast(
            visible=sampling.visible,
            hidden=sampling.hidden,
            weights=sampling.weights,
            biases=sampling.biases,
            mask=sampling.hidden_mask,
            marks=marks,
            parts_of_batch=parts_of_batch,
            inputs=machine.inputs,
            units=machine.units,
            key=layer_key(workspace.descent.seed, 0),
            picks=machine.gibbs.picks(learns),
            has_dreams=learns,
        )
        sampling.by_rows(Call(boltzmann.contrast(workspace.real, machine.gibbs.units), contrast))
        for phase in sampling.take_phases():
            plan.apart(*phase)
        plan.add_gradient(Call(loss.tally(workspace.real), loss.Tally(marks)))
        if learns:
            plan.add_gradient(*self._gradient_calls(plan, parts_of_batch))
        plan.end_gradients()
        self._add_update(plan)
        products = 3 + 2 * machine.gibbs.steps if learns else 1
        return workspace.plan(plan.phases(), products * machine.inputs * machine.units)

    @property
    def _machine(self) -> Machine:
        return cast(Machine, self._network)

    @cached_property
    def _sampling(self) -> CpuSampling:
        return CpuSampling(self._workspace, self._machine)

    def _gather(self) -> Call:
        workspace = self._workspace
        target = self._sampling.side(self._sampling.visible, DATA)
        if not workspace.source.sparse:
            return workspace.gather(target)
        op = boltzmann.spread(workspace.real, workspace.source.dtype.type)
        return Call(op, boltzmann.Spread(target, self._machine.inputs))

    def _gradient_calls(self, plan: StepPlan, parts_of_batch: Matrix) -> tuple[Call, Call]:
        workspace = self._workspace
        machine = self._machine
        visible = self._sampling.visible
        hidden_node, gibbs_node = machine.graph.nodes
        lowering = self._lowerings[hidden_node.number]
        update = lowering.as_update(plan, "weight", visible, self._sampling.hidden, machine.inputs, machine.units)
        update = update._replace(rows_each=2, row_bytes=workspace.row_bytes)
        workspace.need_scratch((2 * workspace.slice_rows + TILE_ROWS) * TILE_VECTORS * workspace.lanes)
        gradient = workspace.parameters.matrix(gibbs_node, "visible_bias", plan.gradient)
        of_biases = boltzmann.VisibleGradient(visible, parts_of_batch, gradient, machine.inputs)
        of_weights = Call(dense.update(workspace.real, workspace.descent.rule, False), update)
        if machine.gibbs.visible == "binary" and self._sampling.may_skip(machine.units):
            op = boltzmann_products.update(workspace.real, workspace.descent.rule)
            of_weights = Call(op, skipping.Update(update, of_weights.op.address))
        return of_weights, Call(boltzmann.visible_gradient(workspace.real), of_biases)


class CpuMachine(CpuNetwork):
    _planner_type = MachinePlanner

    def _moves_only(self, columns: NDArray[np.int64]) -> bool:
        """A dream may have any column."""
        return False

    def _most_rows(self, at_least: int, source: Source) -> int:
        """Even sparse rows have dense dreams."""
        return super()._most_rows(at_least, source._replace(sparse=False))
