"""Embeddings, windows along steps, and the moves between a row and its steps."""

from backjit.cpu.calls import Call
from backjit.cpu.kernels import embedding, step_pooling, step_windows
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.graph.nodes import Node
from backjit.graph.timelines import ROWS
from backjit.layers import Embedding
from backjit.layers.steps import JoinSteps, PoolSteps, SlideSteps, SplitSteps


@LOWERINGS.register(Embedding)
class EmbeddingLowering(Lowering[Embedding]):
    def forward(self, plan: StepPlan) -> None:
        layer = self.as_sparse_layer(plan, self.layer.tokens, self.layer.units)
        plan.by_rows(Call(embedding.forward(self.real), layer), reads_data=True)

    def gradient(self, plan: StepPlan) -> None:
        layer = self.sparse_gradient(plan, self.layer.tokens, self.layer.units)
        plan.add_gradient(Call(embedding.scatter(self.real), layer), reads_data=True)
        if layer.applies:
            plan.add_gradient(self.sparse_step(layer, postpones=False))


@LOWERINGS.register(SlideSteps)
class SlideLowering(Lowering[SlideSteps]):
    def forward(self, plan: StepPlan) -> None:
        plan.by_sequences(Call(step_windows.slide_forward(self.real, self.layer.gives), self._arguments()))

    def backward(self, plan: StepPlan) -> None:
        self.workspace.need_scratch(self.node.input.size)
        plan.by_sequences(Call(step_windows.slide_backward(self.real, self.layer.gives), self._arguments()))

    def _arguments(self) -> step_windows.Slide:
        layouts = self.workspace.layouts
        return step_windows.Slide(
            *self.before,
            *self.after,
            offsets=layouts[self.node.input.timeline].offsets,
            window_offsets=layouts[self.node.output.timeline].offsets,
            channels=self.node.input.size,
            size=self.layer.window.size,
            stride=self.layer.window.stride,
            dilation=self.layer.window.dilation,
            is_causal=self.layer.window.padding == "causal",
            wants_slopes=self.workspace.wants_slopes,
        )


@LOWERINGS.register(PoolSteps)
class PoolStepsLowering(Lowering[PoolSteps]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._pool = step_pooling.PoolSteps(
            *self.before,
            *self.after,
            winners=workspace.buffer(node.output.size),
            mask=workspace.mask(node.output.size),
            offsets=workspace.layouts[node.input.timeline].offsets,
            channels=node.output.size,
            wants_slopes=workspace.wants_slopes,
        )

    def forward(self, plan: StepPlan) -> None:
        plan.by_sequences(Call(step_pooling.forward(self.real, self.layer.averages), self._pool))

    def backward(self, plan: StepPlan) -> None:
        plan.by_sequences(Call(step_pooling.backward(self.real, self.layer.averages), self._pool))


@LOWERINGS.register(SplitSteps, JoinSteps)
class RegroupLowering(Lowering[SplitSteps | JoinSteps]):
    """Every sequence has one length here, so a task finds its rows' steps with no table."""

    def forward(self, plan: StepPlan) -> None:
        self._add(plan, forward=True)

    def backward(self, plan: StepPlan) -> None:
        self._add(plan, forward=False)

    def _add(self, plan: StepPlan, forward: bool) -> None:
        splits = self.node.output.has_steps
        rows, steps = (self.before, self.after) if splits else (self.after, self.before)
        channels, size = sorted([self.node.input.size, self.node.output.size])
        arguments = step_windows.Regroup(*rows, *steps, size // channels, channels, splits, self.workspace.wants_slopes)
        plan.timeline = ROWS
        plan.on_images = False
        plan.by_rows(Call(step_windows.regroup(self.real, forward), arguments))
