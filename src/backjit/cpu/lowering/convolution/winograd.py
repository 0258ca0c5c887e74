"""A convolution with filters of 3 × 3, by Winograd's transform."""

from backjit.cpu import machine
from backjit.cpu.calls import Call, Callee
from backjit.cpu.kernels.convolution import winograd
from backjit.cpu.kernels.convolution.winograd import POINTS, REACH, SIDE, Ribbons, Side
from backjit.cpu.lowering.convolution.base import ConvolutionLowering, ScratchLayout
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.machine import GROUP_SQUARES, TILE_ROWS
from backjit.cpu.memory import pitch_for
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded, parts
from backjit.graph.step import Mode
from backjit.layers.windows import Window
from backjit.utils.limits import require_memory


def suits_winograd(window: Window, lanes: int) -> bool:
    """Whether the transforms, and the squares that hang over the edge, cost less than the multiplies that it saves."""
    if (window.rows, window.columns, *window.span, window.down, window.across) != (3, 3, 3, 3, 1, 1):
        return False
    squares = parts(window.out_height, SIDE) * parts(window.out_width, SIDE)
    products = window.channels * parts(window.filters, lanes)
    transforms = parts(window.channels, lanes) + parts(window.filters, lanes)
    return squares * (POINTS * products + machine.TRANSFORM_COST * transforms) < window.pixels * 9 * products


class WinogradLowering(ConvolutionLowering):
    def forward(self, plan: StepPlan) -> None:
        window = self.window_in(plan)
        filters = self._filters(plan, self.parameter("weight"), window)
        plan.prepare(Call(winograd.transform_filters(self.real, False), filters))
        self._convolve(plan, window, filters.points, self.input_reader(window), self.output_writer(plan))

    def backward(self, plan: StepPlan) -> None:
        window = self.window_in(plan)
        reverse = window._replace(
            height=window.out_height,
            width=window.out_width,
            channels=window.filters,
            top=2 - window.top,
            left=2 - window.left,
            out_height=window.height,
            out_width=window.width,
            filters=window.channels,
        )
        turning, turned = self.turning(window, bfloat16=False)
        filters = self._filters(plan, turned, reverse)
        plan.prepare(turning, Call(winograd.transform_filters(self.real, True), filters))
        self._convolve(
            plan, reverse, filters.points, self.delta_reader(plan, reverse.left), self.delta_multiplier(window)
        )

    def gradient(self, plan: StepPlan) -> None:
        window = self.window_in(plan)
        workspace = self.workspace
        scratch = ScratchLayout(workspace)
        ribbons = _ribbons_of(window)
        deltas = self._side(scratch, ribbons, self.delta_reader(plan), window.filters, top=0)
        point_pitch = pitch_for(padded(window.channels, TILE_ROWS) * deltas.pitch, workspace.dtype)
        arguments = winograd.Gradient(
            inputs=self._side(scratch, ribbons, self.input_reader(window), window.channels, window.top),
            deltas=deltas,
            ribbons=ribbons,
            blocks=self.blocks(plan, (POINTS + 1) * point_pitch),
            point_pitch=point_pitch,
            gradient=self.gradient_of("weight", plan),
            ones=workspace.constants([1])._replace(pitch=0),
            mask=workspace.mask(window.filters),
        )
        plan.add_gradient(Call(winograd.sum_blocks(self.real), arguments))
        plan.reduction_calls.append(Call(winograd.add_blocks(self.real), arguments))

    def _filters(self, plan: StepPlan, source: Matrix, window: Window) -> winograd.Filters:
        workspace = self.workspace
        size = window.channels * padded(window.filters, workspace.lanes)
        require_memory(POINTS * size * workspace.dtype.itemsize, f"the transformed filters of {self.layer!r}")
        may_change = plan.step.mode == Mode.TRAIN and self.node.is_trained
        points = workspace.buffer(size, rows=POINTS + 1)
        return winograd.Filters(source, points, window.channels, window.filters, may_change)

    def _convolve(self, plan: StepPlan, window: Window, filters: Matrix, reader: Callee, writer: Callee) -> None:
        scratch = ScratchLayout(self.workspace)
        ribbons = _ribbons_of(window)
        arguments = winograd.Convolve(
            inputs=self._side(scratch, ribbons, reader, window.channels, window.top),
            outputs=self._side(scratch, ribbons, writer, window.filters, top=0),
            ribbons=ribbons,
            filters=filters,
            out_height=window.out_height,
            spare=scratch.matrix(1, window.out_width * window.filters),
        )
        plan.by_rows(Call(winograd.convolve(self.real), arguments))

    def _side(self, scratch: ScratchLayout, ribbons: Ribbons, mover: Callee, channels: int, top: int) -> Side:
        dtype = self.workspace.dtype
        pitch = padded(channels, self.workspace.lanes)
        columns = SIDE * ribbons.squares + REACH - SIDE + 1  # a fused pool may have dropped one
        lines = scratch.matrix(REACH, pitch_for(columns * pitch, dtype))
        squares = padded(ribbons.in_a_group * ribbons.squares, TILE_ROWS)
        points = scratch.matrix(POINTS, pitch_for(squares * pitch + TILE_ROWS, dtype))
        return Side(mover, channels, top, lines, points, pitch)


def _ribbons_of(window: Window) -> Ribbons:
    """A group has the number of ribbons, near the usual one, that fills its tiles best."""
    squares = parts(window.out_width, SIDE)
    most = max(1, GROUP_SQUARES // squares)
    counts = range(most, most // 2, -1)
    in_a_group = max(counts, key=lambda count: count * squares / padded(count * squares, TILE_ROWS))
    return Ribbons(parts(window.out_height, SIDE), squares, in_a_group)
