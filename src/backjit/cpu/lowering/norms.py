"""Layer normalisation, and batch normalisation of rows and of images."""

from backjit.cpu.calls import Call
from backjit.cpu.kernels import channel_norm, norms
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.planning import ABSENT
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded
from backjit.graph.nodes import Node
from backjit.graph.step import Mode
from backjit.layers import BatchNorm, LayerNorm


class _RowNormLowering(Lowering[BatchNorm | LayerNorm]):
    def _describe(self, inverses: Matrix, running: Matrix, momentum: float) -> None:
        workspace = self.workspace
        width = self.node.input.size
        self._norm = norms.Norm(
            inputs=self.before.values,
            standardised=self.buffer(width) if workspace.wants_slopes else ABSENT,
            outputs=self.after.values,
            deltas=self.after.deltas,
            earlier_deltas=self.before.deltas,
            weights=self.parameter("scale"),
            gradient=ABSENT,
            running=running,
            inverses=inverses,
            mask=workspace.mask(width),
            settings=workspace.constants([self.layer.eps, momentum]),
            width=width,
            mode=Mode.PREDICT,
            wants_slopes=workspace.wants_slopes,
        )

    def _arguments(self, plan: StepPlan) -> norms.Norm:
        return self._norm._replace(mode=plan.step.mode_of(self.node), gradient=self.gradient_of("scale", plan))

    def gradient(self, plan: StepPlan) -> None:
        plan.add_gradient(Call(norms.gradient(self.real), self._arguments(plan)))


@LOWERINGS.register(LayerNorm)
class LayerNormLowering(_RowNormLowering):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._describe(inverses=self.buffer(workspace.lanes), running=ABSENT, momentum=0)

    def forward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(norms.layer_forward(self.real), self._arguments(plan)))

    def backward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(norms.layer_backward(self.real), self._arguments(plan)))


class ColumnNormLowering(_RowNormLowering):
    """Batch norm on plain rows. Its tasks share out the columns."""

    layer: BatchNorm

    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._describe(workspace.buffer(node.input.size, rows=1), self.parameter("mean"), self.layer.momentum)

    def forward(self, plan: StepPlan) -> None:
        plan.apart(Call(norms.batch_forward(self.real), self._arguments(plan)))

    def backward(self, plan: StepPlan) -> None:
        plan.apart(Call(norms.batch_backward(self.real), self._arguments(plan)))


class ChannelNormLowering(Lowering[BatchNorm]):
    """Batch norm on images. Tasks measure their own images, wait for each other, and then pool the measures."""

    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        channels = node.input.shape[-1]
        padded_channels = padded(channels, workspace.lanes)
        workspace.need_scratch(channel_norm.STATISTICS * padded_channels)
        self._norm = channel_norm.ChannelNorm(
            *self.before,
            *self.after,
            weights=self.parameter("scale"),
            gradient=ABSENT,
            running=self.parameter("mean"),
            moments=workspace.buffer(2 * padded_channels),
            sums=workspace.buffer(2 * padded_channels),
            mask=workspace.mask(channels),
            settings=workspace.constants([self.layer.eps, self.layer.momentum]),
            pixels=node.input.size // channels,
            channels=channels,
            mode=Mode.PREDICT,
            wants_slopes=workspace.wants_slopes,
            passes_back=node.input.needs_gradient,
        )

    def forward(self, plan: StepPlan) -> None:
        norm = self._norm._replace(mode=plan.step.mode_of(self.node))
        if norm.mode != Mode.PREDICT:
            plan.by_rows(Call(channel_norm.measure(self.real), norm))
            plan.apart()
        plan.by_rows(Call(channel_norm.forward(self.real), norm))

    def backward(self, plan: StepPlan) -> None:
        norm = self._norm._replace(mode=plan.step.mode_of(self.node), gradient=self.gradient_of("scale", plan))
        if norm.mode != Mode.PREDICT:
            plan.by_rows(Call(channel_norm.measure_deltas(self.real), norm))
            plan.apart()
        plan.by_rows(Call(channel_norm.backward(self.real), norm))

    def gradient(self, plan: StepPlan) -> None:
        """The backward ops leave it, so they are needed even where the input wants no deltas."""
        if not self.node.input.needs_gradient:
            self.backward(plan)


@LOWERINGS.register(BatchNorm)
def lower_batch_norm(workspace: Workspace, node: Node) -> ChannelNormLowering | ColumnNormLowering:
    return ChannelNormLowering(workspace, node) if len(node.input.shape) > 1 else ColumnNormLowering(workspace, node)
