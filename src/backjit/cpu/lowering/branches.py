"""Forks and sums."""

from backjit.cpu.calls import Call
from backjit.cpu.kernels import branches
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Buffers, Workspace
from backjit.graph.nodes import Tensor
from backjit.layers.branches import Fork, Sum


def _junction(workspace: Workspace, trunk: Buffers, tensors: tuple[Tensor, ...]) -> branches.Junction:
    first, second = (workspace.tensors[tensor.buffer] for tensor in tensors)
    copies = not first.values == second.values == trunk.values
    return branches.Junction(*trunk, *first, *second, tensors[0].size, workspace.wants_slopes, copies)


@LOWERINGS.register(Fork)
class ForkLowering(Lowering[Fork]):
    def forward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(branches.fork_forward(self.real), _junction(self.workspace, self.before, self.node.outputs)))

    def backward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(branches.fork_backward(self.real), _junction(self.workspace, self.before, self.node.outputs)))


@LOWERINGS.register(Sum)
class SumLowering(Lowering[Sum]):
    def forward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(branches.sum_forward(self.real), _junction(self.workspace, self.after, self.node.inputs)))

    def backward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(branches.sum_backward(self.real), _junction(self.workspace, self.after, self.node.inputs)))
