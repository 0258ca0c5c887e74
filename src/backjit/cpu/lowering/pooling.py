"""Pooling."""

from backjit.cpu.calls import Call
from backjit.cpu.kernels import pooling
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.convolution import fused_pools
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.planning import ABSENT
from backjit.graph.nodes import Node
from backjit.layers.pooling import GlobalPooling, Pooling


@LOWERINGS.register(Pooling, GlobalPooling)
class PoolingLowering(Lowering[Pooling | GlobalPooling]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        window = self.layer.window(node.input.shape)
        winners = ABSENT
        if workspace.wants_slopes and not self.layer.averages:
            winners = workspace.buffer(node.output.size + workspace.lanes)
        mask = workspace.mask(window.channels)
        self._pool = pooling.Pool(*self.before, *self.after, winners, mask, window, workspace.wants_slopes)

    def forward(self, plan: StepPlan) -> None:
        if self.node not in fused_pools(plan.step).values():
            plan.by_rows(Call(pooling.forward(self.real, self.layer.averages), self._pool))

    def backward(self, plan: StepPlan) -> None:
        if self.node not in fused_pools(plan.step).values():
            self.workspace.need_scratch(self.node.input.size + 2 * self.workspace.lanes)
            plan.by_rows(Call(pooling.backward(self.real, self.layer.averages), self._pool))
