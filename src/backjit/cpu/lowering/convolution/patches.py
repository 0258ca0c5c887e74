"""Any convolution, as products on its patches: in tiles, in tiles of bfloat16, or in strips that skip zeros."""

import numpy as np
from numpy.typing import NDArray

from backjit.cpu import machine
from backjit.cpu.calls import Call
from backjit.cpu.kernels.convolution import patches, skipping
from backjit.cpu.lowering.convolution.base import ConvolutionLowering, ScratchLayout
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.machine import BAND_PIXELS, STRIP_DEPTH, STRIP_VECTORS, TILE_ROWS
from backjit.cpu.memory import address, pitch_for
from backjit.cpu.planning import ABSENT
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded, parts
from backjit.layers.windows import Window


class PatchLowering(ConvolutionLowering):
    def forward(self, plan: StepPlan) -> None:
        window = self.window_in(plan)
        workspace = self.workspace
        scratch = ScratchLayout(workspace)
        pitch = padded(window.filters, workspace.lanes)
        bfloat16 = plan.allows_bfloat16(window.depth, window.filters)
        height = TILE_ROWS + parts(window.depth, 2)
        arguments = patches.Forward(
            read_inputs=self.input_reader(window),
            write_outputs=self.output_writer(plan),
            patches=self._patches(window, scratch),
            weights=self.parameter("weight"),
            paired_weights=workspace.buffer(height, rows=pitch, pitch=height) if bfloat16 else ABSENT,
            filters=window.filters,
            out_height=window.out_height,
            sums=scratch.matrix(window.pixels + TILE_ROWS, pitch),
            spare=self._spare(window, scratch),
        )
        if bfloat16:
            plan.prepare(Call(patches.pair_weights(self.real), arguments))
        plan.by_rows(Call(patches.forward(self.real, bfloat16), arguments))

    def backward(self, plan: StepPlan) -> None:
        window = self.window_in(plan)
        scratch = ScratchLayout(self.workspace)
        skips_zeros = self._skips_zeros(plan)
        bfloat16 = not skips_zeros and plan.allows_bfloat16(window.depth, window.filters)
        turning, turned = self.turning(window, bfloat16)
        pixel_pitch = padded(window.channels, self.workspace.lanes)
        own = self._patches(window, scratch, pixel_pitch)
        arguments = patches.Backward(
            read_deltas=self.delta_reader(plan),
            multiply_deltas=self.delta_multiplier(window),
            patches=own,
            turned=turned,
            filters=window.filters,
            out_height=window.out_height,
            height=window.height,
            inside=window.top * own.padded.pitch + window.left * pixel_pitch,
            deltas=self._deltas(window, scratch),
            spare=self._spare(window, scratch),
        )
        plan.prepare(turning)
        op = skipping.backward(self.real) if skips_zeros else patches.backward(self.real, bfloat16)
        plan.by_rows(Call(op, arguments))

    def gradient(self, plan: StepPlan) -> None:
        window = self.window_in(plan)
        workspace = self.workspace
        scratch = ScratchLayout(workspace)
        rows = padded(window.depth + 1, max(TILE_ROWS, workspace.lanes))
        pitch = padded(window.filters, workspace.lanes)
        if self._skips_zeros(plan):
            rows, pitch = pitch, pitch_for(rows, workspace.dtype)
            summing = skipping.sum_blocks(self.real)
            adding = skipping.add_blocks(self.real)
        else:
            summing = patches.sum_blocks(self.real, plan.allows_bfloat16(window.depth, window.filters))
            adding = patches.add_blocks(self.real)
        arguments = patches.Gradient(
            read_inputs=self.input_reader(window),
            read_deltas=self.delta_reader(plan),
            patches=self._patches(window, scratch),
            blocks=self.blocks(plan, rows * pitch),
            block_pitch=pitch,
            gradient=self.gradient_of("weight", plan),
            mask=workspace.mask(window.filters),
            filters=window.filters,
            out_height=window.out_height,
            deltas=self._deltas(window, scratch),
            spare=self._spare(window, scratch),
        )
        plan.add_gradient(Call(summing, arguments))
        plan.reduction_calls.append(Call(adding, arguments))

    def _skips_zeros(self, plan: StepPlan) -> bool:
        window = self.window_in(plan)
        vectors = min(STRIP_VECTORS, parts(window.depth, self.workspace.lanes))
        is_wide = vectors >= machine.NARROWEST_STRIP and window.filters >= machine.FEWEST_FILTERS_TO_SKIP
        return is_wide and self.pool_in(plan) is not None

    def _patches(self, window: Window, scratch: ScratchLayout, pixel_pitch: int = 0) -> patches.Patches:
        """By default pixels have no gaps, and a run is as much of a patch as lies together."""
        lanes = self.workspace.lanes
        pixels_in_run = window.columns if window.column_dilation == 1 and not pixel_pitch else 1
        pixel_pitch = pixel_pitch or window.channels
        lines = max(window.top + window.height, (window.out_height - 1) * window.down + window.span[0])
        columns = max(window.left + window.width, (window.out_width - 1) * window.across + window.span[1])
        image = scratch.matrix(lines, padded(columns * pixel_pitch, lanes))
        corners = np.add.outer(
            np.arange(window.out_height) * window.down * image.pitch,
            np.arange(window.out_width) * window.across * pixel_pitch,
        )
        run_starts = np.add.outer(
            np.arange(window.rows) * window.row_dilation * image.pitch,
            np.arange(0, window.columns, pixels_in_run) * window.column_dilation * pixel_pitch,
        )
        band = padded(parts(window.pixels, parts(window.pixels, BAND_PIXELS)), TILE_ROWS)
        return patches.Patches(
            padded=image,
            lines=lines,
            top=window.top,
            corners=self._table(corners),
            pixels=window.pixels,
            run_starts=self._table(run_starts),
            runs=run_starts.size,
            run_length=pixels_in_run * window.channels,
            matrix=scratch.matrix(band, pitch_for(window.depth + lanes, self.workspace.dtype)),
            band=band,
        )

    def _deltas(self, window: Window, scratch: ScratchLayout) -> Matrix:
        """Tiles, transposes and strips read past the last pixel."""
        return scratch.matrix(window.pixels + STRIP_DEPTH, window.filters)

    def _spare(self, window: Window, scratch: ScratchLayout) -> Matrix:
        """Room for a line of either image, or for a band of either operand in another form."""
        line = max(window.width * window.channels, window.out_width * window.filters)
        lanes = self.workspace.lanes
        return scratch.matrix(1, max(line, STRIP_DEPTH * (max(window.depth, window.filters) + 4 * lanes)))

    def _table(self, places: NDArray[np.int64]) -> int:
        table = self.workspace.array(places.shape, np.int64)
        table[...] = places
        return address(table)
