"""What both ways of computing a convolution share: moving images to scratch and back, and any fused pool."""

from functools import cached_property
from itertools import pairwise

from backjit.cpu.calls import Call, Callee
from backjit.cpu.kernels.convolution import lines, patches
from backjit.cpu.kernels.convolution.blocks import Blocks, block_count
from backjit.cpu.lowering.base import Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import BLOCK_PIXELS
from backjit.cpu.planning import ABSENT
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded, parts
from backjit.graph.nodes import Node
from backjit.graph.step import Step
from backjit.layers import MaxPool2D
from backjit.layers.convolution import Convolution
from backjit.layers.windows import Window
from backjit.utils.limits import require_memory


def fused_pools(step: Step) -> dict[int, Node]:
    """By the number of the convolution that does their work."""
    return {
        node.number: later
        for node, later in pairwise(step.forward)
        if isinstance(node.layer, Convolution) and node.layer.nonlinearity.never_falls and node.layer.axes == 2
        if later.layer == MaxPool2D(2) and later.input == node.output
    }


class ScratchLayout:
    """Lays matrices one after another in a thread's scratch. Their addresses count from its start."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._numbers = 0

    def matrix(self, rows: int, pitch: int) -> Matrix:
        """Vectors may reach a little past its end."""
        workspace = self._workspace
        start = self._numbers
        self._numbers += padded(rows * pitch, workspace.lanes) + 3 * workspace.lanes
        workspace.need_scratch(self._numbers)
        return Matrix(start * workspace.dtype.itemsize, pitch)


class ConvolutionLowering(Lowering[Convolution]):
    def window_in(self, plan: StepPlan) -> Window:
        """Without any last row or column that a fused pool would drop."""
        window = self.layer.window(self.node.input.shape)
        if self.pool_in(plan) is None:
            return window
        return window._replace(out_height=window.out_height // 2 * 2, out_width=window.out_width // 2 * 2)

    def pool_in(self, plan: StepPlan) -> Node | None:
        return fused_pools(plan.step).get(self.node.number)

    def input_reader(self, window: Window) -> Callee:
        reading = lines.Reading(self.before.values, ABSENT, window.height, window.width, window.channels, window.left)
        return self.workspace.callee(Call(lines.read(self.real, False), reading))

    def delta_reader(self, plan: StepPlan, left: int = 0) -> Callee:
        outputs = self._outputs(plan)
        reading = lines.Reading(outputs.deltas, outputs.winners, outputs.height, outputs.width, outputs.channels, left)
        return self.workspace.callee(Call(lines.read(self.real, self.pool_in(plan) is not None), reading))

    def output_writer(self, plan: StepPlan) -> Callee:
        write = lines.write_activated if self.pool_in(plan) is None else lines.write_pooled
        return self.workspace.callee(Call(write(self.real, self.layer.nonlinearity.formula), self._outputs(plan)))

    def delta_multiplier(self, window: Window) -> Callee:
        pitch = padded(window.channels, self.workspace.lanes)
        writing = lines.Writing(*self.before, ABSENT, window.height, window.width, window.channels, pitch, 0)
        return self.workspace.callee(Call(lines.multiply_deltas(self.real), writing))

    def turning(self, window: Window, bfloat16: bool) -> tuple[Call, Matrix]:
        """A call that turns the weights to (filters, depth), and where it leaves them."""
        lanes = self.workspace.lanes
        turned = self.workspace.buffer(window.depth + lanes, rows=padded(window.filters, lanes))
        arguments = patches.Turn(self.parameter("weight"), turned, window.depth, window.filters)
        return Call(patches.turn_weights(self.real, bfloat16), arguments), turned

    def blocks(self, plan: StepPlan, size: int) -> Blocks:
        """For a gradient that takes this many numbers in each."""
        fewest_images = parts(BLOCK_PIXELS, self.window_in(plan).pixels)
        count = block_count(fewest_images, plan.batch_size)
        require_memory(count * size * self.workspace.dtype.itemsize, f"the gradient of {self.layer!r}")
        return Blocks(self.workspace.buffer(size, rows=count), fewest_images)

    def _outputs(self, plan: StepPlan) -> lines.Writing:
        window = self.window_in(plan)
        pool = self.pool_in(plan)
        wants_slopes = self.workspace.wants_slopes and self.node.output.needs_gradient
        return lines.Writing(
            *self.workspace.tensors[(pool or self.node).output.buffer],
            winners=self._winners if pool and wants_slopes else ABSENT,
            height=window.out_height,
            width=window.out_width,
            channels=window.filters,
            pixel_pitch=padded(window.filters, self.workspace.lanes),
            wants_slopes=wants_slopes,
        )

    @cached_property
    def _winners(self) -> Matrix:
        return self.buffer(self.node.output.size // 4 + self.workspace.lanes)
