"""Convolution."""

from backjit.cpu.calls import Call
from backjit.cpu.kernels import convolution
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import BAND_PIXELS, BLOCK_PIXELS, MOST_BLOCKS, TILE_VECTORS
from backjit.cpu.memory import pitch_for
from backjit.cpu.sizes import parts
from backjit.graph.nodes import Node
from backjit.layers.convolution import Convolution
from backjit.utils.limits import require_memory


@LOWERINGS.register(Convolution)
class ConvolutionLowering(Lowering[Convolution]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._window = self.layer.window(node.input.shape)
        self._filters = convolution.Filters(
            *self.before, *self.after, self.parameter("weight"), self._window, workspace.wants_slopes
        )

    def forward(self, plan: StepPlan) -> None:
        plan.by_rows(Call(convolution.forward(self.real, self.layer.nonlinearity.formula), self._filters))

    def backward(self, plan: StepPlan) -> None:
        window = self._window
        turned_rows = window.rows * window.columns * window.filters + 1
        self.workspace.need_scratch(turned_rows * TILE_VECTORS * self.workspace.lanes)
        plan.by_rows(Call(convolution.backward(self.real), self._filters))

    def gradient(self, plan: StepPlan) -> None:
        """It is summed in blocks of images, which are then added in order."""
        workspace = self.workspace
        window = self._window
        start, stop = workspace.parameters.span(self.node)
        size = stop - start
        fewest_images = parts(BLOCK_PIXELS, window.pixels)
        blocks = min(MOST_BLOCKS, parts(plan.batch_size, fewest_images))
        patch_pitch = pitch_for(window.depth + workspace.lanes, workspace.dtype)
        require_memory(blocks * size * workspace.dtype.itemsize, f"the gradient of {self.layer!r}")
        workspace.need_scratch((BAND_PIXELS + 1) * (patch_pitch + TILE_VECTORS * workspace.lanes))
        gradient = self.gradient_of("weight", plan)
        arguments = convolution.Gradient(
            inputs=self.before.values,
            deltas=self.after.deltas,
            ones=workspace.constants([1])._replace(pitch=0),
            mask=workspace.mask(window.filters),
            partial=workspace.buffer(size, rows=blocks),
            gradient=gradient,
            window=window,
            height=gradient.pitch,
            size=size,
            fewest_images=fewest_images,
            patch_pitch=patch_pitch,
        )
        plan.add_gradient(Call(convolution.sum_blocks(self.real), arguments))
        plan.reduction_calls.append(Call(convolution.add_blocks(self.real), arguments))
